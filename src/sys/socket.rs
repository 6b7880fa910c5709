//! Abstract Unix sockets, which need no file and vanish with their process. Anybody on the node can take or reach any
//! name, so nothing here waits without a timeout, and the other end's user is always checked.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr, sockopt,
};

/// The listener's `accept` does not wait.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// `None` unless `user` listens there and has room in its queue within `timeout`, which may be zero. Each write has that
/// timeout too.
pub fn connect(name: &str, user: u32, timeout: Duration) -> Option<UnixStream> {
    let stream =
        UnixStream::from(socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).ok()?);
    if timeout.is_zero() { stream.set_nonblocking(true) } else { stream.set_write_timeout(Some(timeout)) }.ok()?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes()).ok()?).ok()?;
    (peer(&stream)?.0 == user && stream.set_nonblocking(false).is_ok()).then_some(stream)
}

/// The user and the process at the other end.
pub fn peer(stream: &UnixStream) -> Option<(u32, u32)> {
    socket::getsockopt(stream, sockopt::PeerCredentials).ok().map(|peer| (peer.uid(), peer.pid() as u32))
}

/// Writes a line of JSON. The other end may have gone, and that raises no SIGPIPE.
pub fn send(stream: &UnixStream, message: &impl serde::Serialize) -> io::Result<()> {
    send_with(stream, message, &[])
}

/// Sends a message with copies of some descriptors. A receiver that only reads the line closes those.
pub fn send_with(
    stream: &UnixStream,
    message: &impl serde::Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    let numbers: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (mut rest, mut rights) =
        (line.as_bytes(), (!numbers.is_empty()).then_some(ControlMessage::ScmRights(&numbers)));
    while !rest.is_empty() {
        let (bytes, control) = ([IoSlice::new(rest)], rights.take());
        let sent = socket::sendmsg::<()>(stream.as_raw_fd(), &bytes, control.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
        rest = &rest[sent..];
    }
    Ok(())
}

/// Waits for a message, and returns the two descriptors that come with it. The message stays to be read.
pub fn peek_descriptors(stream: &UnixStream) -> Option<[OwnedFd; 2]> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 2]));
    let (mut bytes, flags) = ([IoSliceMut::new(&mut byte)], MsgFlags::MSG_PEEK | MsgFlags::MSG_CMSG_CLOEXEC);
    let message = socket::recvmsg::<()>(stream.as_raw_fd(), &mut bytes, Some(&mut space), flags).ok()?;
    let ControlMessageOwned::ScmRights(numbers) = message.cmsgs().ok()?.next()? else { return None };
    // SAFETY: the kernel has just made these for us.
    let owned: Vec<OwnedFd> = numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect();
    owned.try_into().ok()
}
