//! Which rank has failed or hangs. Each job has four ranks on two nodes, and is broken at a rank that was drawn when it ran.

use cpu_config::faults::Fault;
use cpu_config_monitor::report::{Finding, NodeReport};
use cpu_config_monitor::verdict::JobVerdict;

use crate::recording::Recording;

/// PyTorch listens on every address.
const CLUSTER: &str = "loopback-only cluster";
const PYTORCH: &str = "srun --cpu-config=pytorch /usr/bin/python3 $TEST_PROGRAMS/broken.py $way $rank";
const MPIRUN: &str = "BREAK=\"$way $rank\" mpirun.openmpi --mca btl tcp,self ranks-openmpi 6 1";
/// Over shared memory, MPICH does not notice that a rank has died.
const SRUN_MPI: &str = "UCX_TLS=posix,self BREAK=\"$way $rank\" srun --mpi=pmi2 ranks-mpich 6 1";
const TORCHRUN: &str = "srun -n2 -c2 --cpu-config=pytorch /usr/bin/python3 -m torch.distributed.run --nproc_per_node=2 \
    -r 2 -t 2 --log_dir logs $TEST_PROGRAMS/broken.py $way $rank";
const CANCEL_ONCE_STALLED: &str =
    "soon \"sleep 2; launch summary --job $job 2>&1 | grep -q 'for the last'\"; sleep 8; scancel $job";

struct Broken {
    recording: Recording,
    rank: usize,
}

impl Broken {
    fn by(way: &str, (launcher, line): (&str, &str), meanwhile: &str) -> Self {
        let script = format!("way={way} rank=$((RANDOM % 4)); echo broken $rank\n{line}");
        let flags = "-N2 -n4 --cpu-config=watch";
        let recording = Recording::of_batch(&format!("{launcher}-{way}"), CLUSTER, flags, &script, meanwhile);
        let rank = recording.output.lines().find_map(|line| line.strip_prefix("broken ")).unwrap().parse().unwrap();
        Self { recording, rank }
    }

    fn name(&self) -> String {
        format!("rank {} on n{}", self.rank, self.rank / 2 + 1)
    }

    fn reports(&self) -> Vec<NodeReport> {
        self.recording.replays.iter().map(|replay| replay.report.clone()).collect()
    }

    /// The verdict, which blames the broken rank and no other.
    #[track_caller]
    fn blamed_for(&self, kind: Fault) -> String {
        let text = self.recording.verdict();
        let blamed: Vec<_> = causes(&self.reports()).into_iter().map(|found| (found.kind, found.ranks)).collect();
        assert_eq!(blamed, [(kind, vec![self.rank])], "{text}");
        assert!(text.contains(&self.name()), "{text}");
        text
    }
}

fn causes(reports: &[NodeReport]) -> Vec<Finding> {
    let mut findings = JobVerdict::of(&reports[0], &reports[1..]).findings;
    findings.retain(|found| [Fault::FailedRank, Fault::Stalled, Fault::Imbalance].contains(&found.kind));
    findings
}

#[test]
fn a_pytorch_rank_that_throws_is_named_among_those_that_follow() {
    let text = Broken::by("throws", ("pytorch", PYTORCH), ":").blamed_for(Fault::FailedRank);
    assert!(text.contains("was the first to fail") && text.contains("with status 1; the other 3 followed"), "{text}");
    assert!(!text.contains("No faults"), "{text}");
}

#[test]
fn a_pytorch_rank_that_is_killed_is_named_with_its_memory() {
    let text = Broken::by("killed", ("pytorch", PYTORCH), ":").blamed_for(Fault::FailedRank);
    assert!(text.contains("with SIGKILL, having held up to"), "{text}");
}

#[test]
fn a_rank_that_fails_under_torchrun_is_named() {
    Broken::by("killed", ("torchrun", TORCHRUN), ":").blamed_for(Fault::FailedRank);
}

#[test]
fn a_pytorch_rank_that_sleeps_is_named_with_its_line_and_that_of_the_others() {
    let text = Broken::by("sleeps", ("pytorch", PYTORCH), CANCEL_ONCE_STALLED).blamed_for(Fault::Stalled);
    assert!(text.contains("slept at broken.py:36") && text.contains("at broken.py:39 in all_reduce()"), "{text}");
}

#[test]
fn a_pytorch_rank_that_spins_is_named() {
    let text = Broken::by("spins", ("pytorch", PYTORCH), CANCEL_ONCE_STALLED).blamed_for(Fault::Stalled);
    assert!(text.contains("computed at broken.py:"), "{text}");
}

#[test]
fn a_pytorch_rank_with_a_wrong_port_is_named() {
    Broken::by("port", ("pytorch", PYTORCH), CANCEL_ONCE_STALLED).blamed_for(Fault::Stalled);
}

#[test]
fn a_pytorch_rank_that_lags_is_named() {
    Broken::by("lags", ("pytorch", PYTORCH), ":").blamed_for(Fault::Imbalance);
}

#[test]
fn an_mpi_rank_that_exits_is_named_under_mpirun() {
    Broken::by("exits", ("mpirun", MPIRUN), ":").blamed_for(Fault::FailedRank);
}

#[test]
fn a_killed_mpi_rank_shows_while_the_others_still_wait() {
    let meanwhile =
        "soon \"sleep 1; launch summary --job $job 2>&1 | grep -q 'first to fail'\"; sleep 40; scancel $job";
    let broken = Broken::by("killed", ("srun", SRUN_MPI), meanwhile);
    let text = broken.blamed_for(Fault::FailedRank);
    assert!(text.contains("the other 3 then waited for"), "{text}");

    let mut interim = broken.recording.replays.iter().flat_map(|replay| &replay.interim);
    let first = interim.find(|report| !report.failures.is_empty()).unwrap();
    assert!(first.end_ms() < first.failures[0].last_ms + 5000, "{first:?}");
    assert_eq!(causes(std::slice::from_ref(first))[0].ranks, [broken.rank]);
}

#[test]
fn a_rank_is_named_though_slurm_ends_the_others_at_once() {
    let line = "srun --kill-on-bad-exit bash -c \"sleep 2; ((SLURM_PROCID == $rank)) && exit 5; sleep 30\"";
    Broken::by("exits", ("kill-on-bad-exit", line), ":").blamed_for(Fault::FailedRank);
}

#[test]
fn no_rank_of_a_job_that_is_cancelled_is_blamed_however_it_ends() {
    let line = "srun bash -c \"((SLURM_PROCID == $rank)) && trap 'exit 1' TERM; touch ready; sleep 30 & wait\"";
    let job = Broken::by("traps", ("cancelled", line), "soon test -e ready; sleep 2; scancel $job");
    assert!(causes(&job.reports()).is_empty(), "{}", job.recording.verdict());
}

#[test]
fn an_mpi_rank_that_sleeps_is_named_with_the_command_that_shows_where() {
    let text = Broken::by("sleeps", ("mpirun", MPIRUN), CANCEL_ONCE_STALLED).blamed_for(Fault::Stalled);
    assert!(text.contains("3 other ranks of ranks-openmpi waited in MPI") && text.contains("gdb -batch"), "{text}");
}

#[test]
fn an_mpi_rank_that_spins_is_named() {
    Broken::by("spins", ("mpirun", MPIRUN), CANCEL_ONCE_STALLED).blamed_for(Fault::Stalled);
}

#[test]
fn a_rank_that_reads_its_input_alone_for_a_short_while_is_no_fault() {
    for launcher in [("pytorch", PYTORCH), ("mpirun", MPIRUN)] {
        let job = Broken::by("reads", launcher, ":");
        assert!(causes(&job.reports()).is_empty() && job.reports()[0].status == Some(0), "{}", job.recording.verdict());
    }
}

#[test]
fn a_script_that_sleeps_until_its_time_is_up_is_not_told_to_ask_for_more() {
    let text = Recording::of_batch("idle-until-limit", CLUSTER, "-t1 --cpu-config=watch", "sleep 1000", ":").verdict();
    assert!(text.contains("only slept") && text.contains("a longer limit will not help"), "{text}");
}

#[test]
fn mpi_ranks_that_never_met_are_told_the_flag_and_those_that_met_are_not() {
    let verdict = |name: &str, flag: &str| {
        let script = format!("UCX_NET_DEVICES=lo srun {flag} ranks-mpich 4 1");
        Recording::of_batch(name, CLUSTER, "-N1 -n2 --cpu-config=watch", &script, ":").verdict()
    };
    let (apart, together) = (verdict("singletons", ""), verdict("singletons-mended", "--mpi=pmi2"));
    assert!(apart.contains("--mpi") && !together.contains("--mpi"), "{apart}\n{together}");
}

#[test]
fn where_the_kernel_tells_no_status_the_first_rank_to_vanish_is_named() {
    let broken = Broken::by("exits", ("mpirun", MPIRUN), ":");
    let mut reports = broken.reports();
    for launch in reports.iter_mut().flat_map(|report| &mut report.failures) {
        for end in &mut launch.first {
            end.status = None;
        }
    }
    let [found] = <[Finding; 1]>::try_from(causes(&reports)).unwrap();
    assert!(found.problem().starts_with(&format!("{} was the first to end", broken.name())), "{found:?}");

    for launch in reports.iter_mut().flat_map(|report| &mut report.failures) {
        launch.has_launcher_failed = false;
    }
    assert!(
        causes(&reports).iter().all(|found| found.kind != Fault::FailedRank),
        "ranks that only end have not failed"
    );
}

#[test]
fn the_one_rank_that_hangs_is_named_in_a_few_lines_among_ten_thousand_nodes() {
    let broken = Broken::by("sleeps", ("pytorch", PYTORCH), CANCEL_ONCE_STALLED);
    let mut reports = broken.reports();
    let healthy =
        reports.iter().find(|report| report.teams.iter().any(|team| team.groups[0].count == 2)).unwrap().clone();
    for node in 3..=10_000 {
        let mut copy = healthy.clone();
        copy.job.as_mut().unwrap().node = Some(format!("n{node}"));
        copy.job.as_mut().unwrap().is_batch = false;
        for team in &mut copy.teams {
            (team.node, team.groups[0].ranks) = (format!("n{node}"), vec![2 * node - 2, 2 * node - 1]);
        }
        reports.push(copy);
    }
    for team in reports.iter_mut().flat_map(|report| &mut report.teams).filter(|team| team.world == 4) {
        team.world = 20_000;
    }
    let [found] = <[Finding; 1]>::try_from(causes(&reports)).unwrap();
    assert_eq!(found.ranks, [broken.rank]);
    assert!(found.problem().contains("19999 other ranks") && found.problem().len() < 240, "{found:?}");
}
