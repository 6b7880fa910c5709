//! A private Slurm from tests/cluster for each test, so that tests overlap their waiting and one failure spoils no other.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Condvar, LazyLock, Mutex};

use cpu_config::discover::Topology;
use cpu_config::ids::CpuSet;
use cpu_config::node::Node;

use crate::report::{Report, reports};
use crate::running::{Outcome, eventually, finish, repository, shell};

fn setting(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set; start these tests with tests/run")).into()
}

/// The folder of the programs that tests/run has built.
pub fn programs() -> PathBuf {
    setting("TEST_PROGRAMS")
}

pub static NODE: LazyLock<Node> = LazyLock::new(|| Topology::live().read().unwrap().node);

/// How many clusters run at once. More would only make Slurm's messages time out on a small machine.
const SEATS: usize = 6;
static FREE_SEATS: Mutex<usize> = Mutex::new(SEATS);
static SEAT_FREED: Condvar = Condvar::new();

pub struct Seats(usize);

impl Seats {
    /// No other test runs a cluster while these are held.
    pub fn all() -> Self {
        Self::take(SEATS)
    }

    fn take(count: usize) -> Self {
        *SEAT_FREED.wait_while(FREE_SEATS.lock().unwrap(), |free| *free < count).unwrap() -= count;
        Self(count)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        *FREE_SEATS.lock().unwrap() += self.0;
        SEAT_FREED.notify_all();
    }
}

pub struct Cluster {
    pub folder: PathBuf,
    pub scratch: tempfile::TempDir,
    /// tests/cluster, which stops Slurm once its input ends.
    script: Child,
    _seats: Seats,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}

impl Cluster {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// With some of the settings that tests/cluster takes from its environment.
    pub fn with(settings: &[(&str, &str)]) -> Self {
        Self::start(Seats::take(1), settings)
    }

    /// For a test that measures what threads do: no other cluster runs meanwhile.
    pub fn alone() -> Self {
        Self::start(Seats::all(), &[])
    }

    fn start(seats: Seats, settings: &[(&str, &str)]) -> Self {
        let mut command = Command::new(repository().join("tests/cluster"));
        command.args(["sh", "-c", "echo $CLUSTER; exec cat"]).envs(settings.iter().copied());
        let mut script = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let folder =
            BufReader::new(script.stdout.take().unwrap()).lines().next().expect("Slurm did not start").unwrap();
        let cluster = Self { folder: folder.into(), scratch: tempfile::tempdir().unwrap(), script, _seats: seats };
        cluster.load("required", "cpu_config.so", "");
        cluster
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
        let mut command = shell(
            &[programs(), setting("TEST_PYTHON").join("bin")],
            self.scratch.path(),
            "timeout 900 bash -c \"$SCRIPT\"",
        );
        command
            .env("SCRIPT", script)
            .env("SLURM_CONF", self.folder.join("slurm.conf"))
            .env("TWO", format!("-N1 -n2 {core}"))
            .env("CORE", core);
        // Open MPI and Gloo stay on loopback, and JAX looks for no cloud.
        command.envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ]);
        finish(command.envs([("OMPI_MCA_btl", "self,vader"), ("HYDRA_IFACE", "lo"), ("GLOO_SOCKET_IFNAME", "lo")]))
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
