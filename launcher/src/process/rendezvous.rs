//! How processes of one user find each other on a node.
//!
//! A host listens on an abstract Unix socket. Its name ends in a random number, so that no other user can take it first,
//! and clients look it up in /proc/net/unix.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};

use cpu_config::programs::launch::HANDSHAKE;
use cpu_config::sys::socket;
use cpu_config::wording::stable_hash;
use itertools::Itertools;
use nix::unistd::geteuid;

/// A stranger who keeps connecting must not keep a host from its other work.
const MOST_AT_ONCE: usize = 256;

/// What the names of its hosts start with.
pub struct Rendezvous(String);

impl Rendezvous {
    /// Those meet who give the same `purpose` and `key`.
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

    /// A line to each host in turn.
    pub fn hosts(&self) -> impl Iterator<Item = UnixStream> + use<> {
        let table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        let names = table.lines().filter_map(|line| Some(line.split_once(" @")?.1));
        let names = names.filter(|name| name.starts_with(&self.0)).map(str::to_owned).sorted().dedup();
        names.filter_map(|name| socket::connect(&name, geteuid().as_raw()))
    }
}

/// The clients that are waiting, as far as they are this user's or root's, each with its process id.
pub fn clients(listener: &UnixListener) -> io::Result<Vec<(UnixStream, u32)>> {
    let mut clients = Vec::new();
    for stream in listener.incoming().take(MOST_AT_ONCE) {
        match stream {
            Ok(stream) => {
                let peer = socket::peer(&stream).filter(|(user, _)| [0, geteuid().as_raw()].contains(user));
                clients.extend(peer.map(|(_, pid)| (stream, pid)));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock || !clients.is_empty() => break,
            Err(error) => return Err(error),
        }
    }
    Ok(clients)
}
