//! A private Slurm from tests/cluster for each test that is running, so that tests overlap their waiting.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use cpu_config::discover::Topology;
use cpu_config::ids::CpuSet;
use cpu_config::node::Node;

use crate::report::{Report, reports};
use crate::running::{LOOPBACK, Outcome, eventually, finish, repository, shell};

/// The folder of the programs that tests/build has built.
pub fn programs() -> PathBuf {
    std::env::var_os("TEST_PROGRAMS").expect("start these tests with tests/run").into()
}

pub static NODE: LazyLock<Node> = LazyLock::new(|| Topology::live().read().unwrap().node);

/// A running Slurm.
struct Daemons {
    folder: PathBuf,
    /// tests/cluster, which stops Slurm once its input ends.
    script: Child,
}

impl Daemons {
    fn start(settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(repository().join("tests/cluster"));
        command.args(["sh", "-c", "echo $CLUSTER; exec cat"]).envs(settings.iter().copied());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let folder =
            BufReader::new(script.stdout.take().unwrap()).lines().next().expect("Slurm did not start").unwrap();
        Self { folder: folder.into(), script }
    }
}

impl Drop for Daemons {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}

/// Those with the usual settings that no test is using. They stop when this program ends.
static IDLE: Mutex<Vec<Daemons>> = Mutex::new(Vec::new());

pub struct Cluster {
    pub folder: PathBuf,
    pub scratch: tempfile::TempDir,
    daemons: Option<Daemons>,
    is_shared: bool,
}

impl Drop for Cluster {
    /// A test that has failed may have left anything behind, so its cluster is stopped.
    fn drop(&mut self) {
        if self.is_shared && !std::thread::panicking() {
            self.run("scancel --quiet --user=$(id -u),daemon; drained").ok();
            self.assert_idle();
            IDLE.lock().unwrap().extend(self.daemons.take());
        }
    }
}

impl Cluster {
    /// One with the usual settings and an empty queue. Tests take turns on these.
    pub fn new() -> Self {
        let idle = IDLE.lock().unwrap().pop();
        Self::on(idle.unwrap_or_else(|| Daemons::start(&[])), true)
    }

    /// One of its own, with some of the settings that tests/cluster takes from its environment.
    pub fn with(settings: &[(&str, &str)]) -> Self {
        Self::on(Daemons::start(settings), false)
    }

    fn on(daemons: Daemons, is_shared: bool) -> Self {
        let (folder, scratch) = (daemons.folder.clone(), tempfile::tempdir().unwrap());
        let cluster = Self { folder, scratch, daemons: Some(daemons), is_shared };
        cluster.site("");
        cluster.load("required", "cpu_config.so", "");
        cluster
    }

    /// The id that the next job will get.
    pub fn next_job(&self) -> u32 {
        self.run("scontrol show config | grep -oP '^NEXT_JOB_ID += \\K[0-9]+'").ok().stdout.trim().parse().unwrap()
    }

    pub fn site(&self, text: &str) {
        let path = self.folder.join("config.toml");
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }

    /// Loads one of our builds of the plugin, after its neighbour.
    pub fn load(&self, keyword: &str, library: &str, arguments: &str) {
        let (programs, folder) = (programs(), self.folder.display());
        let programs = programs.display();
        let lines = format!(
            "required {programs}/neighbour.so\n{keyword} {programs}/{library} config={folder}/config.toml {arguments}\n"
        );
        fs::write(self.folder.join("plugstack.conf"), lines).unwrap();
    }

    /// `$CORE` is the `-c` that gives a task one core, and `$TWO` asks for two such tasks on one node.
    pub fn run(&self, script: &str) -> Outcome {
        let core = format!("-c{}", NODE.cores[0].len());
        let python = std::env::var_os("TEST_PYTHON").map(|folder| PathBuf::from(folder).join("bin"));
        let path: Vec<PathBuf> = [programs()].into_iter().chain(python).collect();
        let mut command = shell(&path, self.scratch.path(), "timeout 900 bash -c \"$SCRIPT\"");
        command
            .env("SCRIPT", script)
            .env("SLURM_CONF", self.folder.join("slurm.conf"))
            .env("TWO", format!("-N1 -n2 {core}"))
            .env("CORE", core);
        finish(command.envs(LOOPBACK))
    }

    /// What starts a command as a user other than root. It is empty if the tests already run as one.
    pub fn ordinary_user(&self) -> &'static str {
        if self.run("id -u").stdout == "0\n" { "setpriv --reuid=daemon --regid=daemon --clear-groups" } else { "" }
    }

    #[track_caller]
    pub fn reports(&self, script: &str) -> Vec<Report> {
        reports(&self.run(script).ok().stdout)
    }

    /// Runs `script` as a batch job, with its output and errors together.
    pub fn batch(&self, flags: &str, script: &str) -> Outcome {
        fs::write(self.scratch.path().join("job"), format!("#!/bin/bash\n{script}\necho $? >status\n")).unwrap();
        let outcome = self.run(&format!("rm -f status; sbatch --quiet -o output {flags} job && soon test -s status && cat output && exit $(cat status)"));
        Outcome { stderr: outcome.stdout.clone() + &outcome.stderr, ..outcome }
    }

    #[track_caller]
    pub fn assert_idle(&self) {
        eventually(|| self.run("sinfo -h -p main -o '%D %t'").stdout == "2 idle\n");
    }
}

/// The ranks of each node hold whole cores that no other holds, and are told to run a thread on each.
#[track_caller]
pub fn assert_placed(reports: &[Report], ranks: usize) {
    assert_eq!(reports.len(), ranks, "{reports:#?}");
    for (rank, report) in reports.iter().enumerate() {
        let cores: Vec<&CpuSet> = NODE.cores.iter().filter(|core| core.intersects(&report.cpus())).collect();
        assert_eq!(report.cpus(), cores.iter().copied().collect(), "{report:#?}");
        assert_eq!(report.get("CPU_CONFIG_CPUS"), report.cpus().to_string(), "{report:#?}");
        assert_eq!(report.get("OMP_NUM_THREADS"), cores.len().to_string(), "{report:#?}");
        let mut neighbours =
            reports[..rank].iter().filter(|other| other.get("SLURMD_NODENAME") == report.get("SLURMD_NODENAME"));
        assert!(neighbours.all(|other| !other.cpus().intersects(&report.cpus())), "{reports:#?}");
    }
}

#[track_caller]
pub fn assert_unplaced(reports: &[Report], ranks: usize) {
    assert_eq!(reports.len(), ranks, "{reports:#?}");
    let is_untouched =
        |report: &Report| ["OMP_NUM_THREADS", "SLURM_CPU_CONFIG_SRUN"].map(|name| report.get(name)) == ["-", "-"];
    assert!(reports.iter().all(|report| !report.is_placed() && is_untouched(report)), "{reports:#?}");
}
