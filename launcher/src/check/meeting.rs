//! How a node's ranks meet: rank 0 listens on an abstract Unix socket, which needs no file and vanishes with it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cpu_config::Identity;
#[cfg(target_os = "linux")]
use nix::unistd::geteuid;

use super::Report;
use crate::output::joined;
use crate::{FAILED, Result};

const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);
const LONGEST_REPORT: u64 = 1 << 20;
const ADVICE: &str = "run `launch check` on every rank, in one network namespace";

#[cfg(target_os = "linux")]
fn address(identity: &Identity) -> Result<SocketAddr> {
    use std::os::linux::net::SocketAddrExt;

    Ok(SocketAddr::from_abstract_name(format!("cpu-config-check/{}/{}", geteuid(), identity.group))?)
}

/// Anybody on the node can reach an abstract socket.
#[cfg(target_os = "linux")]
fn is_ours(stream: &UnixStream) -> bool {
    use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

#[cfg(not(target_os = "linux"))]
fn address(_: &Identity) -> Result<SocketAddr> {
    Err("ranks can meet only on Linux".into())
}

#[cfg(not(target_os = "linux"))]
fn is_ours(_: &UnixStream) -> bool {
    false
}

/// Rank 0 hands all the reports to `conclude`, and every rank gets the status that it returns.
pub(super) fn attend(
    identity: &Identity,
    own: Report,
    conclude: impl FnOnce(Vec<Report>) -> Result<i32>,
) -> Result<i32> {
    if identity.size == 1 {
        return conclude(vec![own]);
    }
    if identity.rank > 0 {
        return visit(&address(identity)?, &own);
    }
    let (mut reports, mut guests) = (vec![own], Vec::new());
    let status = host(identity, &mut reports, &mut guests).and_then(|()| conclude(reports));
    for mut guest in guests {
        // A rank that has gone needs no answer.
        let _ = guest.write_all(&[*status.as_ref().unwrap_or(&FAILED) as u8]);
    }
    status
}

fn host(identity: &Identity, reports: &mut Vec<Report>, guests: &mut Vec<UnixStream>) -> Result<()> {
    let listener = UnixListener::bind_addr(&address(identity)?)
        .map_err(|error| format!("cannot wait for the other ranks: {error}"))?;
    listener.set_nonblocking(true)?;
    let deadline = Instant::now() + PATIENCE;
    while reports.len() < identity.size {
        if Instant::now() > deadline {
            let absent = (0..identity.size).filter(|&rank| reports.iter().all(|report| report.local_rank != rank));
            return Err(format!(
                "ranks {} did not report within {} s; {ADVICE}",
                joined(absent, ","),
                PATIENCE.as_secs()
            )
            .into());
        }
        match listener.accept() {
            Ok((guest, _)) if is_ours(&guest) => {
                let mut line = String::new();
                guest.set_read_timeout(Some(PATIENCE))?;
                BufReader::new((&guest).take(LONGEST_REPORT)).read_line(&mut line)?;
                reports.push(serde_json::from_str(&line)?);
                guests.push(guest);
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                return Err(format!("cannot hear from the other ranks: {error}").into());
            }
            _ => sleep(PAUSE),
        }
    }
    reports.sort_by_key(|report| report.local_rank);
    Ok(())
}

fn visit(address: &SocketAddr, own: &Report) -> Result<i32> {
    let deadline = Instant::now() + PATIENCE;
    let mut stream = loop {
        match UnixStream::connect_addr(address) {
            Ok(stream) if is_ours(&stream) => break stream,
            _ if Instant::now() > deadline => {
                return Err(format!("rank 0 did not answer within {} s; {ADVICE}", PATIENCE.as_secs()).into());
            }
            _ => sleep(PAUSE),
        }
    };
    let mut status = [0];
    stream.set_read_timeout(Some(2 * PATIENCE))?;
    stream.write_all((serde_json::to_string(own)? + "\n").as_bytes())?;
    stream.read_exact(&mut status).map_err(|error| format!("rank 0 gave no verdict: {error}"))?;
    Ok(status[0].into())
}
