//! Abstract Unix sockets, which need no file and vanish with their process. Anybody on the node can take or reach any
//! name, so nothing here waits for the other end, and its user is always checked.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};

/// Its `accept` does not wait.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// `None` unless `user` listens there and has room in its queue.
pub fn connect(name: &str, user: u32) -> Option<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let stream = UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?);
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes()).ok()?).ok()?;
    (peer(&stream)?.0 == user && stream.set_nonblocking(false).is_ok()).then_some(stream)
}

/// The user and the process at the other end.
pub fn peer(stream: &UnixStream) -> Option<(u32, u32)> {
    socket::getsockopt(stream, sockopt::PeerCredentials).ok().map(|peer| (peer.uid(), peer.pid() as u32))
}

/// Writes a line of JSON. The other end may have gone, and that raises no SIGPIPE.
pub fn send(mut stream: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    let sent = socket::send(stream.as_raw_fd(), line.as_bytes(), MsgFlags::MSG_NOSIGNAL)?;
    stream.write_all(&line.as_bytes()[sent..])
}
