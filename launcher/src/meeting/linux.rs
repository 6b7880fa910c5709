//! A meeting on Linux.
//!
//! Rank 0 listens on an abstract Unix socket, which needs no file and vanishes with it. Anybody on the node can bind or
//! reach such a name. So it ends in a random number, the others look it up in /proc/net/unix, and both sides check the
//! other's user id.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cpu_config::launchers::Identity;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Meeting;
use crate::Result;
use crate::output::joined;

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);
const MOST_NAMED_RUNS: usize = 6;
const LONGEST_MESSAGE: u64 = 16 << 20;

fn is_ours(stream: &UnixStream) -> bool {
    socket::getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let line = serde_json::to_string(message)? + "\n";
    // The other side may have gone, and SIGPIPE would end us.
    let sent = socket::send(stream.as_raw_fd(), line.as_bytes(), socket::MsgFlags::MSG_NOSIGNAL)?;
    stream.write_all(&line.as_bytes()[sent..])
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, patience: Duration) -> io::Result<T> {
    let mut line = String::new();
    stream.set_read_timeout(Some(patience))?;
    BufReader::new(stream.take(LONGEST_MESSAGE)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Does not wait for a listener whose queue is full, which a stranger's could be for ever.
fn connect(name: &str) -> io::Result<UnixStream> {
    let socket =
        socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false).map(|()| stream)
}

/// "rank 1", "ranks 1-3,7", or the count and the first few runs of a longer list.
fn named(ranks: Vec<usize>) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let list = joined(runs.clone().take(MOST_NAMED_RUNS), ",");
    match (ranks.len(), runs.count() > MOST_NAMED_RUNS) {
        (1, _) => format!("rank {list}"),
        (_, false) => format!("ranks {list}"),
        (count, true) => format!("{count} ranks ({list},...)"),
    }
}

impl Meeting<'_> {
    pub(super) fn hold<T, A>(&self, said: T, conclude: impl FnOnce(Vec<T>) -> Result<A>) -> Result<A>
    where
        T: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        if self.identity.rank > 0 {
            return self.visit(&said);
        }
        let mut guests = Vec::new();
        let answer = self.host(said, &mut guests).and_then(conclude).map_err(|error| error.to_string());
        for guest in guests {
            // A rank that has gone needs no answer.
            let _ = send(&guest, &answer);
        }
        Ok(answer?)
    }

    fn prefix(&self) -> String {
        let Identity { group, size, .. } = self.identity;
        let group = group.replace(|c: char| !c.is_ascii_graphic(), "_");
        format!("cpu-config-{}/{}/{group:.40}/{size}/", self.purpose, geteuid())
    }

    fn host<T: DeserializeOwned>(&self, own: T, guests: &mut Vec<UnixStream>) -> Result<Vec<T>> {
        let name = format!("{}{:x}", self.prefix(), RandomState::new().hash_one(0));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
            .map_err(|error| format!("cannot wait for the other ranks: {error}"))?;
        listener.set_nonblocking(true)?;
        let (size, deadline) = (self.identity.size, Instant::now() + PATIENCE);
        let mut said = BTreeMap::from([(0, own)]);
        while said.len() < size {
            if Instant::now() > deadline {
                let absent = named((0..size).filter(|rank| !said.contains_key(rank)).collect());
                return Err(format!("{absent} did not arrive within {} s; {}", PATIENCE.as_secs(), self.advice).into());
            }
            match listener.accept() {
                // A second rank of one number belongs to another meeting, and finds that once we hang up.
                Ok((guest, _)) => {
                    if is_ours(&guest)
                        && let Ok((rank, message)) = receive::<(usize, T)>(&guest, PATIENCE)
                        && rank < size
                        && !said.contains_key(&rank)
                    {
                        said.insert(rank, message);
                        guests.push(guest);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => sleep(PAUSE),
                Err(error) => return Err(format!("cannot hear from the other ranks: {error}").into()),
            }
        }
        Ok(said.into_values().collect())
    }

    fn visit<A: DeserializeOwned>(&self, said: &impl Serialize) -> Result<A> {
        let (prefix, deadline) = (self.prefix(), Instant::now() + PATIENCE);
        let ask = |name: &str| {
            let stream = connect(name).ok().filter(is_ours)?;
            send(&stream, &(self.identity.rank, said)).ok()?;
            receive::<std::result::Result<A, String>>(&stream, 2 * PATIENCE).ok()
        };
        while Instant::now() < deadline {
            let table = std::fs::read("/proc/net/unix")
                .map_err(|error| format!("cannot look for rank 0 in /proc/net/unix: {error}"))?;
            let table = String::from_utf8_lossy(&table);
            let mut names: Vec<&str> = table.lines().filter_map(|line| Some(line.split_once(" @")?.1)).collect();
            names.retain(|name| name.starts_with(&prefix));
            names.sort();
            names.dedup();
            if let Some(answer) = names.into_iter().find_map(ask) {
                return Ok(answer?);
            }
            sleep(PAUSE);
        }
        Err(format!("rank 0 did not answer within {} s; {}", PATIENCE.as_secs(), self.advice).into())
    }
}

#[cfg(test)]
mod tests {
    use super::named;

    #[test]
    fn any_number_of_absent_ranks_fits_on_a_line() {
        assert_eq!([named(vec![1]), named((1..5000).collect())], ["rank 1", "ranks 1-4999"]);
        assert_eq!(named((1..5000).step_by(2).collect()), "2500 ranks (1,3,5,7,9,11,...)");
    }
}
