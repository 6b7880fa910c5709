//! This process's cgroups, in either version.

use super::Host;
use crate::ids::CpuSet;

const ROOT: &str = "sys/fs/cgroup";

/// Where a controller's files for this process are.
pub struct Cgroup {
    pub folder: String,
    pub is_v2: bool,
}

impl Cgroup {
    /// The folder of the innermost group, this one included, whose name is `wanted`.
    pub fn up_to(&self, wanted: impl Fn(&str) -> bool) -> Option<&str> {
        self.folders().find(|folder| folder.rsplit('/').next().is_some_and(&wanted))
    }

    /// The group's own folder, and then those above it.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.folder.trim_end_matches('/')), |folder| Some(folder.rsplit_once('/')?.0))
            .take_while(|folder| folder.starts_with(ROOT))
    }
}

impl Host {
    pub fn cgroup(&self, controller: &str) -> Option<Cgroup> {
        self.cgroup_of("self", controller)
    }

    pub fn cgroup_of(&self, process: impl std::fmt::Display, controller: &str) -> Option<Cgroup> {
        let text = self.files.text(&format!("proc/{process}/cgroup"))?;
        let groups = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        if let Some((all, path)) =
            groups().find(|(controllers, _)| controllers.split(',').any(|name| name == controller))
        {
            let mount = if self.files.exists(&format!("{ROOT}/{all}")) { all } else { controller };
            return Some(Cgroup { folder: format!("{ROOT}/{mount}{path}"), is_v2: false });
        }
        let (_, path) = groups().find(|(controllers, _)| controllers.is_empty())?;
        Some(Cgroup { folder: format!("{ROOT}{path}"), is_v2: true })
    }

    /// The CPUs in a cpuset's file, unless it names none.
    pub fn cpus_in(&self, path: &str) -> Option<CpuSet> {
        self.files.list(path).ok().flatten().filter(|cpus: &CpuSet| !cpus.is_empty())
    }

    /// The smallest quota from this process's group up, in thousandths of a CPU.
    pub fn cpu_quota(&self) -> Option<usize> {
        let cgroup = self.cgroup("cpu")?;
        cgroup.folders().filter_map(|folder| self.quota_in(folder, cgroup.is_v2)).min()
    }

    /// The quota of one group, if it has one.
    pub fn quota_in(&self, folder: &str, is_v2: bool) -> Option<usize> {
        let read = |name: &str| self.files.line(&format!("{folder}/{name}"));
        let (time, period): (usize, usize) = if is_v2 {
            let line = read("cpu.max")?;
            let (time, period) = line.split_once(' ')?;
            (time.parse().ok()?, period.parse().ok()?)
        } else {
            (read("cpu.cfs_quota_us")?.parse().ok()?, read("cpu.cfs_period_us")?.parse().ok()?)
        };
        time.saturating_mul(1000).checked_div(period)
    }

    pub fn cpuset(&self) -> Option<CpuSet> {
        let Cgroup { folder, is_v2 } = self.cgroup("cpuset")?;
        self.cpus_in(&format!("{folder}/cpuset.cpus{}", if is_v2 { ".effective" } else { "" }))
    }
}
