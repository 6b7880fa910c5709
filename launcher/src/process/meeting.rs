//! How a node's ranks meet: each tells rank 0 something, and all get its answer.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cpu_config::launchers::Identity;
use cpu_config::sys::socket;
use cpu_config::wording::ranks;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::rendezvous::{self, Rendezvous};
use crate::Result;

const TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);
const LONGEST_MESSAGE: u64 = 16 << 20;

pub struct Meeting<'a> {
    pub identity: &'a Identity,
    /// A word that keeps meetings for different things apart.
    pub purpose: &'a str,
    /// What to do about ranks that stay away.
    pub advice: &'a str,
}

fn send(stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.set_write_timeout(Some(TIMEOUT))?;
    socket::send(stream, message)
}

pub fn receive<T: DeserializeOwned>(stream: &UnixStream, timeout: Duration) -> io::Result<T> {
    let mut line = String::new();
    stream.set_read_timeout(Some(timeout))?;
    BufReader::new(stream.take(LONGEST_MESSAGE)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

impl Meeting<'_> {
    /// Rank 0 hands what all have `said`, in rank order, to `conclude`. Every rank gets its result.
    pub fn attend<T, A>(&self, said: T, conclude: impl FnOnce(Vec<T>) -> Result<A>) -> Result<A>
    where
        T: Serialize + DeserializeOwned,
        A: Serialize + DeserializeOwned,
    {
        if self.identity.size == 1 {
            return conclude(vec![said]);
        }
        if self.identity.rank > 0 {
            return self.visit(&said);
        }
        let mut clients = Vec::new();
        let answer = self.host(said, &mut clients).and_then(conclude).map_err(|error| error.to_string());
        for client in clients {
            // A rank that has gone needs no answer.
            let _ = send(&client, &answer);
        }
        Ok(answer?)
    }

    fn rendezvous(&self) -> Rendezvous {
        Rendezvous::new(self.purpose, &format!("{} {}", self.identity.group, self.identity.size))
    }

    fn host<T: DeserializeOwned>(&self, own: T, clients: &mut Vec<UnixStream>) -> Result<Vec<T>> {
        let failed = |error: io::Error| format!("cannot hear from the other ranks: {error}");
        let listener = self.rendezvous().host().map_err(failed)?;
        let (size, deadline) = (self.identity.size, Instant::now() + TIMEOUT);
        let mut said = BTreeMap::from([(0, own)]);
        while said.len() < size {
            if Instant::now() > deadline {
                let absent = ranks(&Vec::from_iter((0..size).filter(|rank| !said.contains_key(rank))));
                return Err(format!("{absent} did not arrive within {} s; {}", TIMEOUT.as_secs(), self.advice).into());
            }
            sleep(PAUSE);
            for (client, _) in rendezvous::clients(&listener).map_err(failed)? {
                // A second rank of one number belongs to another meeting, and finds that once we hang up.
                if let Ok((rank, message)) = receive::<(usize, T)>(&client, TIMEOUT)
                    && rank < size
                    && !said.contains_key(&rank)
                {
                    said.insert(rank, message);
                    clients.push(client);
                }
            }
        }
        Ok(said.into_values().collect())
    }

    fn visit<A: DeserializeOwned>(&self, said: &impl Serialize) -> Result<A> {
        let deadline = Instant::now() + TIMEOUT;
        let ask = |host: UnixStream| {
            send(&host, &(self.identity.rank, said)).ok()?;
            receive::<std::result::Result<A, String>>(&host, 2 * TIMEOUT).ok()
        };
        while Instant::now() < deadline {
            if let Some(answer) = self.rendezvous().hosts().find_map(ask) {
                return Ok(answer?);
            }
            sleep(PAUSE);
        }
        Err(format!("rank 0 did not answer within {} s; {}", TIMEOUT.as_secs(), self.advice).into())
    }
}
