//! How processes of one user find each other on a node.
//!
//! A host listens on an abstract Unix socket. Its name ends in a random number, so that no other user can take it first,
//! and clients look it up in /proc/net/unix.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use cpu_config::programs::launch::HANDSHAKE;
use cpu_config::sys::socket;
use cpu_config::wording::stable_hash;
use itertools::Itertools;
use nix::unistd::geteuid;

/// A stranger who keeps connecting must not keep a host from its other work.
const MOST_AT_ONCE: usize = 256;

/// The start that the socket names of one rendezvous have in common.
pub struct Rendezvous(String);

impl Rendezvous {
    /// Processes meet if they give the same `purpose` and `key`.
    pub fn new(purpose: &str, key: &str) -> Self {
        Self(format!("cpu-config-{purpose}/{}/{:x}/", geteuid(), stable_hash(&format!("{HANDSHAKE} {key}"))))
    }

    pub fn host(&self) -> io::Result<UnixListener> {
        socket::listen(&format!("{}{:x}", self.0, RandomState::new().hash_one(0)))
    }

    /// Becomes a host unless another has done so in this way, or a stranger holds that one name.
    #[cfg(target_os = "linux")]
    pub fn host_if_first(&self) -> Option<UnixListener> {
        socket::listen(&self.0).ok()
    }

    /// A connection to each host in turn.
    pub fn hosts(&self) -> impl Iterator<Item = UnixStream> + use<> {
        socket_names(&self.0).into_iter().filter_map(|name| socket::connect(&name, geteuid().as_raw(), Duration::ZERO))
    }
}

/// The names of the node's abstract sockets that start so, whoever has them.
pub fn socket_names(prefix: &str) -> Vec<String> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    names.filter(|name| name.starts_with(prefix)).map(str::to_owned).sorted().dedup().collect()
}

/// The next client that is waiting and is this user's or root's, with its process id.
pub fn next_client(listener: &UnixListener) -> io::Result<Option<(UnixStream, u32)>> {
    for stream in listener.incoming().take(MOST_AT_ONCE) {
        match stream {
            Ok(stream) => match socket::peer(&stream) {
                Some((user, pid)) if [0, geteuid().as_raw()].contains(&user) => return Ok(Some((stream, pid))),
                _ => {}
            },
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// All the clients that are waiting.
pub fn clients(listener: &UnixListener) -> io::Result<Vec<(UnixStream, u32)>> {
    let Some(first) = next_client(listener)? else { return Ok(Vec::new()) };
    let others = std::iter::from_fn(|| next_client(listener).ok()?).take(MOST_AT_ONCE);
    Ok([first].into_iter().chain(others).collect())
}
