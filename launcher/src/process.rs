//! What /proc says of another process.

use nix::unistd::Pid;

pub struct Process {
    pub parent: Pid,
    /// Whether a signal or a debugger has stopped it.
    pub is_stopped: bool,
}

impl Process {
    /// `None` if it has ended or is hidden, or if there is no /proc.
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name in brackets can hold anything; the state and the parent follow it.
        let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
        let is_stopped = matches!(fields.next()?, "T" | "t");
        Some(Self { parent: Pid::from_raw(fields.next()?.parse().ok()?), is_stopped })
    }
}
