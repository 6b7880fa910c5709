//! `launch doctor`: is this node set up for cpu-config? Each finding comes with its fix.

mod hardware;
mod plugstack;

use cpu_config::{Site, SlurmConf, Topology};

use crate::Result;
use crate::output::{self, wrapped};

#[derive(Default)]
struct Findings {
    text: String,
    problems: bool,
}

impl Findings {
    fn fine(&mut self, what: impl AsRef<str>) {
        self.text += &wrapped("ok       ", what.as_ref());
    }

    fn advice(&mut self, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.text += &(wrapped("advice   ", what.as_ref()) + &wrapped("    fix: ", fix.as_ref()));
    }

    fn problem(&mut self, what: impl AsRef<str>, fix: impl AsRef<str>) {
        self.text += &(wrapped("PROBLEM  ", what.as_ref()) + &wrapped("    fix: ", fix.as_ref()));
        self.problems = true;
    }

    fn site(&mut self, whose: &str, mut site: Site) {
        match site.check() {
            Ok(()) => self.fine(format!("{whose} configuration can be used")),
            Err(error) => self.problem(
                format!("{whose} configuration cannot be used: {error}"),
                "correct it; until then tasks run unplaced",
            ),
        }
    }
}

/// `name` is this node's in slurm.conf.
pub fn run(name: Option<String>) -> Result<i32> {
    let mut findings = Findings::default();
    findings.site("the wrapper's", Site::for_wrapper(&std::env::vars_os().collect()));
    let node = Topology::live().read();
    match SlurmConf::read() {
        Ok(conf) => {
            plugstack::check(&conf, &mut findings);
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
    output::print(&findings.text)?;
    Ok(findings.problems.into())
}

fn task_plugins(conf: &SlurmConf, findings: &mut Findings) {
    let plugins = conf.get("TaskPlugin").unwrap_or("task/none");
    let cgroup_conf = SlurmConf::open(conf.path().with_file_name("cgroup.conf"));
    let constrains = cgroup_conf.is_ok_and(|conf| conf.is_on("ConstrainCores"));
    let fix = "set TaskPlugin=task/cgroup,task/affinity in slurm.conf and ConstrainCores=yes in cgroup.conf";
    if plugins.contains("cgroup") && constrains {
        findings.fine(format!("TaskPlugin={plugins} gives each step an exact cpuset"));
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
