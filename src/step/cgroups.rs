//! The way out of a job's cgroups. slurmstepd is in some of them, and Slurm kills and waits for every process there.

use std::path::PathBuf;

use itertools::Itertools;

use crate::host::Host;

const CONTROLLERS: [&str; 5] = ["freezer", "memory", "cpuset", "devices", "cpuacct"];

/// The files `cgroup.procs` that a child of the slurmstepd `host` must join. There are none where Slurm uses no cgroups.
pub(super) fn outside_job(host: &Host, job_id: u32) -> Vec<PathBuf> {
    let outside = |controller: &str| {
        let own = host.cgroup(controller)?;
        if !own.is_v2 {
            // The root is the one group of a hierarchy that is sure to have CPUs and to outlast the job.
            own.up_to(|name| name == format!("job_{job_id}"))?;
            return Some(own.folder.split('/').take(4).join("/"));
        }
        // Slurm keeps `system` for the slurmstepds that are in no job. A job's group need not be named by its id.
        let [scope, _, step, "slurm"] = own.folder.rsplitn(4, '/').collect_vec().into_iter().rev().collect_array()?
        else {
            return None;
        };
        step.starts_with("step_").then(|| format!("{scope}/system"))
    };
    CONTROLLERS
        .into_iter()
        .filter_map(outside)
        .unique()
        .map(|folder| host.files.full(&folder).join("cgroup.procs"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::files::Files;
    use crate::testing::{environ, tree};

    #[test]
    fn only_the_jobs_own_groups_are_left() {
        for (cgroups, expected) in [
            ("0::/a.scope/s8G5M22WGXB100/step_batch/slurm", "a.scope/system/cgroup.procs"),
            ("2:memory:/slurm/uid_1/job_7/step_0\n1:devices:/system.slice", "memory/cgroup.procs"),
            // A private Slurm may run inside another's job.
            ("0::/a.scope/job_7/step_0/user/task_0", ""),
            ("2:memory:/slurm/uid_1/job_70/step_0", ""),
            ("0::/system.slice/slurmd.service", ""),
        ] {
            let files = Files::in_memory(tree(&[("proc/self/cgroup", cgroups)]));
            let found = outside_job(&Host { files, ..Host::detached(environ(&[])) }, 7);
            assert_eq!(
                found.iter().map(|path| path.strip_prefix("sys/fs/cgroup").unwrap().display()).join(" "),
                expected
            );
        }
    }
}
