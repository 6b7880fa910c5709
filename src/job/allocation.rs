//! The CPUs and memory that the job holds on this node, of which a rank's own mask is often only a part.

use std::fs;

use super::{Environ, Identity, slurm};
use crate::discover::files::{Files, field};
use crate::ids::{CpuSet, NumaSet};
use crate::sys;

/// Scripts between the launcher and us make a chain of ancestors, but not a long one.
const MOST_ANCESTORS: usize = 16;

/// The nearest ancestor that was not itself started as a rank, and so is the launcher.
pub(super) fn ancestor_without(variable: &str) -> Option<i32> {
    let prefix = format!("{variable}=");
    let mut pid = nix::unistd::getppid().as_raw();
    for _ in 0..MOST_ANCESTORS {
        // Process 1 has adopted us, or is a container's. A root daemon's variables cannot be read, but it is no rank.
        let environ = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        if pid <= 0 || !environ.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix.as_bytes())) {
            return Some(pid).filter(|&pid| pid > 1 || !environ.is_empty());
        }
        pid = field(&Files::under("/").text(&format!("proc/{pid}/status"))?, "PPid")?.parse().ok()?;
    }
    None
}

/// The folder of this process's cpuset, and whether it belongs to cgroup v2.
fn cpuset_folder(files: &Files) -> Option<(String, bool)> {
    let text = files.text("proc/self/cgroup")?;
    let groups = || text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    match groups().find(|(controllers, _)| controllers.split(',').any(|name| name == "cpuset")) {
        Some((_, path)) => Some((format!("sys/fs/cgroup/cpuset{path}"), false)),
        None => groups()
            .find(|(controllers, _)| controllers.is_empty())
            .map(|(_, path)| (format!("sys/fs/cgroup{path}"), true)),
    }
}

fn cpus_in(files: &Files, path: &str) -> Option<CpuSet> {
    files.list(path).ok().flatten().filter(|cpus: &CpuSet| !cpus.is_empty())
}

/// The step's CPUs under task/cgroup, seen from slurmstepd or from a task. In v2 slurmstepd sits in `step_N/slurm`,
/// which has the whole job's CPUs; the step's are in its sibling.
pub(crate) fn step_cpuset(files: &Files, step: &str) -> Option<CpuSet> {
    let (folder, unified) = cpuset_folder(files)?;
    let name = format!("/step_{step}/");
    let end = format!("{folder}/").rfind(&name)? + name.len() - 1;
    cpus_in(files, &format!("{}{}/cpuset.cpus", &folder[..end], if unified { "/user" } else { "" }))
}

fn own_cpuset(files: &Files) -> Option<CpuSet> {
    let (folder, unified) = cpuset_folder(files)?;
    cpus_in(files, &format!("{folder}/cpuset.cpus{}", if unified { ".effective" } else { "" }))
}

pub(crate) fn allowed_memory(files: &Files) -> Option<NumaSet> {
    field(&files.text("proc/self/status")?, "Mems_allowed_list")?.parse().ok()
}

/// What the launcher's ranks have between them on this node. `None` if each is shut into a cpuset of its own.
pub(crate) fn shared_by_ranks(identity: &Identity, environ: &Environ, own: &CpuSet) -> Option<CpuSet> {
    let files = Files::under("/");
    if identity.is_under("slurm") {
        let cpuset =
            environ.get("SLURM_STEP_ID").or(environ.get("SLURM_STEPID")).and_then(|step| step_cpuset(&files, &step));
        let masks = || slurm::masks(environ, identity.size).map(|masks| masks.iter().collect());
        return Some(cpuset.or_else(masks).unwrap_or_else(|| own.clone()));
    }
    let binds = identity.launcher.is_some_and(|launcher| launcher.binds);
    match identity.launcher_pid.filter(|_| binds).and_then(|pid| sys::affinity(Some(pid)).ok()) {
        Some(wide) if wide != *own && own.is_subset(&wide) => match own_cpuset(&files) {
            Some(cpuset) if cpuset == *own && identity.is_under("jsrun") => None,
            Some(cpuset) => Some(wide.intersection(&cpuset)),
            None => Some(wide),
        },
        _ => Some(own.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cpus, tree};

    #[test]
    fn the_steps_cpuset_under_both_cgroup_versions() {
        let step = |cgroup: &str, file: &str| {
            step_cpuset(&Files::in_memory(tree(&[("proc/self/cgroup", cgroup), (file, "2-3")])), "1")
        };
        let v2 = "sys/fs/cgroup/system.slice/n1_slurmstepd.scope/job_7/step_1/user/cpuset.cpus";
        assert_eq!(step("0::/system.slice/n1_slurmstepd.scope/job_7/step_1/slurm", v2), Some(cpus("2-3")));
        assert_eq!(step("0::/system.slice/n1_slurmstepd.scope/job_7/step_1/user/task_0", v2), Some(cpus("2-3")));
        assert_eq!(step("0::/system.slice/n1_slurmstepd.scope/job_7/step_10/slurm", v2), None);
        let v1 = "sys/fs/cgroup/cpuset/slurm/uid_0/job_7/step_1/cpuset.cpus";
        assert_eq!(step("4:memory:/other\n3:cpuset:/slurm/uid_0/job_7/step_1\n0::/", v1), Some(cpus("2-3")));
    }
}
