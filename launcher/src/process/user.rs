//! Giving up root, for the watcher that slurmstepd starts.

use nix::sys::prctl::set_dumpable;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};

/// Takes the user's ids and no others, in such a way that the user can never trace this process. The first of `groups` is
/// the primary one.
///
/// slurmstepd cannot do this before its exec, since every exec lets the owner trace the process again.
pub fn become_user(user: u32, groups: &[u32]) -> nix::Result<()> {
    let (user, groups) = (Uid::from_raw(user), Vec::from_iter(groups.iter().copied().map(Gid::from_raw)));
    let (daemons, (&primary, others)) = (geteuid(), groups.split_first().ok_or(nix::Error::EINVAL)?);
    // A slurmd that is not root runs only its own user's jobs.
    if daemons.is_root() {
        setgroups(others)?;
        setresgid(primary, primary, primary)?;
    }
    // A new effective id resets the flag, so the saved id keeps the user out until the flag is cleared.
    setresuid(user, user, daemons)?;
    set_dumpable(false)?;
    setresuid(user, user, user)
}
