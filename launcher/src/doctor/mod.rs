//! `launch doctor`: is this node set up for cpu-config? Each finding comes with its fix.

mod findings;
mod hardware;
mod plugstack;

use cpu_config::discover::Topology;
use cpu_config::host::files::Files;
use cpu_config::launchers::slurm::SlurmConf;
use cpu_config::site::Site;
use cpu_config_monitor::observe::profile;

use self::findings::{Findings, Status};
use crate::{Result, output};

/// `name` is this node's name in slurm.conf.
pub fn run(name: Option<String>, json: bool) -> Result<i32> {
    let mut findings = Findings::default();
    let conf = SlurmConf::read();
    findings.site("the wrapper's", Site::for_wrapper(&std::env::vars_os().collect()), conf.as_ref().ok());
    let node = Topology::live().read().map(|inventory| inventory.node);
    let mut allows_mounts = false;
    match conf {
        Ok(conf) => {
            allows_mounts = plugstack::check(&conf, &mut findings);
            task_plugins(&conf, &mut findings);
            if let Ok(node) = &node {
                hardware::against_slurm(node, &conf, name, &mut findings)?;
            }
        }
        Err(error) => findings.advice(
            format!("Slurm was not checked: {error}"),
            "if this node runs Slurm, point SLURM_CONF at its slurm.conf",
        ),
    }
    match node {
        Ok(node) => hardware::against_cpuid(&node, &mut findings),
        Err(error) => findings.problem(error.to_string(), "make /sys readable; until then tasks run unplaced"),
    }
    views(allows_mounts, &mut findings);
    sampling(&mut findings);
    if json {
        output::print_json(&serde_json::json!({"schema": 1, "findings": findings.0}))?;
    } else {
        output::print(findings.text())?;
    }
    Ok(findings.0.iter().any(|finding| finding.status == Status::Problem).into())
}

/// Which ways of making `view=share` work here. The option is nobody's default, so none of this is a problem.
fn views(allows_mounts: bool, findings: &mut Findings) {
    if allows_mounts {
        findings.ok("the plugin makes view=share as root, without a user namespace");
    }
    match cpu_config::view::check_user_namespaces() {
        Ok(()) => findings.ok("an ordinary user can make view=share in a user namespace"),
        Err(error) if allows_mounts => findings.advice(
            format!("for an ordinary user, the wrapper {error}"),
            "ask for fit or pool with sbatch or srun, or allow user namespaces (sysctl user.max_user_namespaces)",
        ),
        Err(error) => findings.advice(
            format!("an ordinary user {error}"),
            "use the plugin without mounts = false, or allow user namespaces (sysctl user.max_user_namespaces)",
        ),
    }
}

/// Root may always sample, so the setting speaks for the other users.
fn sampling(findings: &mut Findings) {
    let level = Files::under("/").number::<i32>("proc/sys/kernel/perf_event_paranoid");
    let unknown = "so the time that a job spends in MPI, OpenMP and GPU runtimes is unknown";
    match level {
        Some(level @ 3..) => findings.advice(
            format!("kernel.perf_event_paranoid is {level}, {unknown}"),
            "set kernel.perf_event_paranoid=2 with sysctl, which lets users sample only their own processes",
        ),
        _ if !profile::is_allowed() => findings.advice(
            format!("perf_event_open is refused here, {unknown}"),
            "allow that system call in the seccomp profile or the security policy",
        ),
        _ => findings.ok("users can sample their own threads, so a verdict shows the time in MPI"),
    }
}

fn task_plugins(conf: &SlurmConf, findings: &mut Findings) {
    let plugins = conf.get("TaskPlugin").unwrap_or("task/none");
    let cgroup_conf = SlurmConf::open(conf.path().with_file_name("cgroup.conf"));
    let constrains = cgroup_conf.is_ok_and(|conf| conf.is_on("ConstrainCores"));
    let fix = "set TaskPlugin=task/cgroup,task/affinity in slurm.conf and ConstrainCores=yes in cgroup.conf";
    if plugins.contains("cgroup") && constrains {
        findings.ok(format!("TaskPlugin={plugins} gives each step an exact cpuset"));
    } else if plugins.contains("affinity") {
        findings.advice(
            format!("TaskPlugin={plugins} makes no cpuset, so the wrapper sees only the CPUs in Slurm's masks"),
            fix,
        );
    } else {
        findings.problem(
            format!("TaskPlugin={plugins} binds nothing, so the wrapper cannot tell a job's CPUs from its neighbours'"),
            fix,
        );
    }
}
