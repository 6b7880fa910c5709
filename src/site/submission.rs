//! What rules can ask about a job, as opposed to its node's hardware.

use nix::unistd::{Group, User};

use crate::environ::Environ;
use crate::launchers::slurm;
use crate::options::choice;

choice!(JobKey { Partition = "partition", User = "user", Group = "group", Account = "account", Qos = "qos", Node = "node" });

#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// The partitions that the job may be running in.
    partitions: Vec<String>,
    account: Option<String>,
    qos: Option<String>,
    user: Option<u32>,
    groups: Vec<u32>,
    node: Option<String>,
}

impl Submission {
    /// The ids must be the kernel's or Slurm's. `environ` is the job's, and so the user's to set.
    pub fn new(environ: &Environ, job_id: Option<u32>, user: Option<u32>, groups: Vec<u32>) -> Self {
        let (account, qos) = slurm::account_and_qos(environ);
        Self { partitions: slurm::partitions(environ, job_id), account, qos, user, groups, node: slurm::node_name() }
    }

    pub fn of_this_process(environ: &Environ) -> Self {
        #[cfg(target_os = "linux")]
        let others = nix::unistd::getgroups().unwrap_or_default();
        #[cfg(not(target_os = "linux"))]
        let others = Vec::new();
        let groups = others.into_iter().chain([nix::unistd::getgid()]).map(|group| group.as_raw());
        Self::new(environ, None, Some(nix::unistd::getuid().as_raw()), groups.collect())
    }

    pub(super) fn has(&self, key: JobKey, names: &[String]) -> bool {
        let is_among = |own: &Option<String>| {
            own.as_ref().is_some_and(|own| names.iter().any(|name| name.eq_ignore_ascii_case(own)))
        };
        let mut ids = names.iter().filter_map(|name| id(key, name));
        match key {
            JobKey::Partition => !self.partitions.is_empty() && self.partitions.iter().all(|own| names.contains(own)),
            JobKey::Account => is_among(&self.account),
            JobKey::Qos => is_among(&self.qos),
            JobKey::User => ids.any(|id| Some(id) == self.user),
            JobKey::Group => ids.any(|id| self.groups.contains(&id)),
            JobKey::Node => {
                self.node.as_ref().is_some_and(|node| names.iter().any(|list| slurm::lists_host(list, node)))
            }
        }
    }
}

/// A user or a group, by its name or its number.
pub(super) fn id(key: JobKey, name: &str) -> Option<u32> {
    name.parse().ok().or_else(|| match key {
        JobKey::User => Some(User::from_name(name).ok()??.uid.as_raw()),
        _ => Some(Group::from_name(name).ok()??.gid.as_raw()),
    })
}
