//! Findings about what ranks did, as opposed to what they were allowed. Each gives its size.

use cpu_config::faults::Fault;
use cpu_config::ids::NumaId;
use cpu_config::node::Memory;
use cpu_config::wording::count;
use itertools::Itertools;

use super::advice::{self, Advice};
use super::{Machine, Standard};
use crate::evidence::{AuditedRank, Crowd, Gap};
use crate::observation::Position;
use crate::report::{Finding, Usage};

/// Below this percentage of lost time, a job is healthy.
pub const TOLERATED: u64 = 10;
const TOLERATED_FAR_PAGES: u64 = 25;
/// Less than this is the interpreter and the libraries, not the job's data.
const LEAST_KIBIBYTES: u64 = 16 << 10;
/// With less work than this, a program may just not have got to its GPU, and a rounding error is a large share.
pub const LEAST_MS: u64 = 200;
/// In a shorter run, an idle GPU is only a note.
pub const SHORTEST_FOR_FAULT_MS: u64 = 60_000;
/// Ranks with the same advice share a finding, and a kind has at most this many.
const MOST_OF_A_KIND: usize = 3;

pub struct Run<'a> {
    pub machine: &'a Machine<'a>,
    pub ranks: Vec<(&'a AuditedRank, &'a Usage)>,
}

/// One rank's part in a finding.
pub struct Case {
    /// The greatest of a finding's cases is the one that is described.
    pub size: u64,
    pub what: String,
    pub advice: Advice,
}

/// `launch check` looks at running processes too briefly to judge their devices or their idleness.
pub fn findings(machine: &Machine<'_>, ranks: &[AuditedRank], gaps: &[Gap], standard: Standard) -> Vec<Finding> {
    let run = Run::new(machine, ranks);
    let mut found = [
        run.gather(Fault::EscapedThreads, true, Run::escaped_threads),
        run.gather(Fault::PiledThreads, true, Run::piled_threads),
        run.gather(Fault::Oversubscribed, true, Run::oversubscribed),
        run.gather(Fault::Throttled, true, Run::throttled),
        run.gather(Fault::RemoteMemory, true, Run::remote_memory),
    ]
    .concat();
    if standard == Standard::Happened {
        found.extend(run.gather(Fault::SharedCores, true, Run::shared_cores));
        // A job that has lost time by its own fault needs no word on its neighbours or on idle cores.
        if found.is_empty() {
            found.extend(run.gather(Fault::Oversubscribed, false, Run::waited_for_others));
            // A GPU that waits for its data is not to be answered with fewer cores.
            let uses_gpus = run.ranks.iter().any(|(rank, _)| !rank.evidence.gpus_in_use.is_empty());
            if found.is_empty() && gaps.is_empty() && !uses_gpus {
                found.extend(run.idle_cores());
            }
        }
        found.extend(run.gather(Fault::FarGpu, true, Run::far_gpu));
        let is_long = run.ranks.iter().any(|(_, usage)| usage.watched_ms >= SHORTEST_FOR_FAULT_MS);
        found.extend(run.gather(Fault::IdleGpu, is_long, Run::idle_gpu));
        found.extend(run.gather(Fault::IdleGpu, false, Run::waiting_gpu));
        found.extend(run.gather(Fault::FarNic, true, Run::far_nic));
        if gaps.is_empty() {
            found.extend(run.gather(Fault::UnusedGpu, true, Run::unused_gpu));
        }
    }
    found.extend(gaps.iter().filter_map(unseen));
    found
}

fn unseen(gap: &Gap) -> Option<Finding> {
    let (problem, fix) = match gap {
        // A script's steps may have run on other nodes, so only the job's verdict can tell.
        Gap::Tasks { is_in_script: true, .. } => return None,
        Gap::Tasks { program, .. } => (
            format!("the tasks that {program} started were not seen, so the figures leave them out"),
            format!("put launch watch after {program}'s flags"),
        ),
        Gap::Children { program } => (
            format!("{program} ignores SIGCHLD, so the kernel did not count its children's time, and some is missing"),
            "a program that waits for its children gets exact figures".into(),
        ),
        Gap::Waiting => (
            "this kernel does not count the time that threads wait, so crowded CPUs cannot be found".into(),
            "launch check judges the masks instead".into(),
        ),
    };
    Some(Advice::plain(fix).finding(Fault::Unseen, false, problem))
}

/// The percentage of a rank's time that `lost_ms` is, if it is too much.
fn loss(usage: &Usage, lost_ms: u64) -> Option<u64> {
    Some(usage.percent(lost_ms)).filter(|&percent| percent >= TOLERATED && usage.wanted_ms() >= LEAST_MS)
}

/// "4 busy threads of solver", "4 busy processes of python3 with 2 threads each".
fn described(Crowd { program, processes, threads, .. }: &Crowd) -> String {
    match (processes, threads) {
        (1, _) => format!("{threads} busy threads of {program}"),
        (_, 1) => format!("{processes} busy processes of {program}"),
        _ => format!("{processes} busy processes of {program} with up to {threads} threads each"),
    }
}

pub fn program(rank: &AuditedRank) -> &str {
    rank.program.as_deref().unwrap_or("the program")
}

impl<'a> Run<'a> {
    pub fn new(machine: &'a Machine<'a>, ranks: &'a [AuditedRank]) -> Self {
        Self { machine, ranks: ranks.iter().filter_map(|rank| Some((rank, rank.usage.as_ref()?))).collect() }
    }

    fn gather(
        &self,
        kind: Fault,
        fault: bool,
        case: impl Fn(&Self, &AuditedRank, &Usage) -> Option<Case>,
    ) -> Vec<Finding> {
        let cases = self.ranks.iter().filter_map(|(rank, usage)| Some((rank.number(), case(self, rank, usage)?)));
        let finding = |cases: Vec<(usize, Case)>| {
            let numbers: Vec<usize> = cases.iter().map(|(number, _)| *number).collect();
            let Case { size, what, advice } = cases.into_iter().map(|(_, case)| case).max_by_key(|case| case.size)?;
            Some((size, advice.finding(kind, fault, what).about(numbers, self.machine.name)))
        };
        let findings = cases.into_group_map_by(|(_, case)| case.advice.clone()).into_values().filter_map(finding);
        let worst_first = findings.sorted_by_key(|(size, finding)| (u64::MAX - size, finding.ranks.clone()));
        worst_first.map(|(_, finding)| finding).take(MOST_OF_A_KIND).collect()
    }

    /// The ranks that ran while `rank` did, itself included.
    pub fn beside(&self, rank: &AuditedRank) -> impl Iterator<Item = (&'a AuditedRank, &'a Usage)> {
        let span = rank.evidence.span_ms;
        self.ranks.iter().copied().filter(move |(other, _)| other.evidence.span_ms.overlaps(span))
    }

    /// The rank's position, if some ranks of its launch were out of sight.
    pub fn unseen_fellows(&self, rank: &AuditedRank) -> Option<Position> {
        let launched = self.ranks.iter().filter(|(other, _)| other.launch == rank.launch).count();
        rank.setup().position.filter(|position| rank.evidence.is_root && position.size > launched)
    }

    fn escaped_threads(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let size = (usage.escaped_ms * 100).checked_div(usage.own_ms())?.min(100);
        if size < TOLERATED {
            return None;
        }
        let crowd = rank.evidence.escaped.as_ref()?;
        let what = format!(
            "{} bound threads to CPUs {}, outside the rank's {}, for {size}% of the rank's CPU time",
            crowd.program, crowd.cpus, rank.observation.cpus
        );
        Some(Case { size, what, advice: advice::for_escape(rank, crowd) })
    }

    fn piled_threads(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let (size, crowd) = (loss(usage, usage.piled_ms)?, rank.evidence.piled.as_ref()?);
        let what = format!(
            "{} were piled on a few of the CPUs that they could have had, and lost {size}% of their time waiting",
            described(crowd)
        );
        Some(Case { size, what, advice: advice::for_pile(rank, crowd, &self.machine.node.isolated) })
    }

    fn oversubscribed(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let (size, crowd) = (loss(usage, usage.oversubscribed_ms)?, rank.evidence.oversubscribed.as_ref()?);
        let cpus = rank.observation.cpus.len().max(crowd.cpus.len());
        let what =
            format!("{} shared {}, and lost {size}% of their time waiting", described(crowd), count(cpus, "CPU"));
        let threads: usize = self.beside(rank).map(|(_, usage)| usage.busy_threads).sum();
        let advice = advice::for_launchers_binding(rank, threads)
            .unwrap_or_else(|| advice::for_fewer_threads(rank, crowd, cpus, self.machine.node));
        Some(Case { size, what, advice })
    }

    /// How many ranks share cores with `rank`, itself included, and the time that it lost to them.
    fn sharing(&self, rank: &AuditedRank, usage: &Usage) -> (usize, u64) {
        let (cpus, allocation) = (&rank.observation.cpus, &rank.observation.allocation);
        match self.unseen_fellows(rank) {
            // The launch's other ranks are out of sight. If it has all their CPUs they share those, and they presumably
            // work alike.
            Some(position) if allocation.is_subset(cpus) => {
                let threads = (usage.busy_threads * position.size).max(1) as u64;
                let excess_ms = usage.wanted_ms() * threads.saturating_sub(cpus.len() as u64) / threads;
                (position.size, excess_ms.min(usage.others_ms + usage.shared_ms))
            }
            _ => (
                self.beside(rank).filter(|(other, _)| other.observation.cpus.intersects(cpus)).count(),
                usage.shared_ms,
            ),
        }
    }

    fn shared_cores(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let (sharers, lost_ms) = self.sharing(rank, usage);
        if sharers <= 1 {
            return None;
        }
        let size = loss(usage, lost_ms)?;
        let what = format!("{} shared cores with another rank, and lost {size}% of its time waiting", program(rank));
        let cores = self.machine.node.cores_of(&rank.observation.allocation).count();
        let advice = advice::for_sharing(rank, sharers, cores);
        let by_count = || advice::for_even_counts(rank, sharers, self.machine.node);
        let advice = if advice.change.is_none() { advice.or_else(by_count()) } else { advice };
        Some(Case { size, what, advice })
    }

    fn waited_for_others(&self, _: &AuditedRank, usage: &Usage) -> Option<Case> {
        if usage.others_ms < LEAST_MS {
            return None;
        }
        let size = loss(usage, usage.others_ms)?;
        let what = format!("other processes, or a quota, kept its threads waiting for {size}% of their time");
        Some(Case { size, what, advice: Advice::plain("that is no fault of the job") })
    }

    /// A quota that other processes use up is not the job's fault.
    fn throttled(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let wanted: u64 = self.beside(rank).map(|(_, usage)| usage.wanted_ms() * 1000 / usage.watched_ms.max(1)).sum();
        let (size, quota) = (usage.throttled_percent, rank.evidence.quota);
        (size >= TOLERATED && wanted * 2 > quota && usage.own_ms() > 0).then(|| Case {
            size,
            what: format!(
                "the cgroup's quota of {} CPUs stopped {} in {size}% of its periods",
                quota as f64 / 1e3,
                program(rank)
            ),
            advice: advice::for_quota(
                rank,
                quota as usize / 1000 / self.beside(rank).count().max(1),
                self.machine.node,
            ),
        })
    }

    pub fn remote_memory(&self, rank: &AuditedRank, usage: &Usage) -> Option<Case> {
        let hosts = || self.machine.node.numa_nodes.iter().filter(|numa| numa.memory == Memory::Host);
        // Where the rank's own nodes have no memory, another's is the best that there is.
        hosts().find(|numa| numa.cpus.intersects(&rank.observation.cpus))?;
        let is_far =
            |id: u32| hosts().any(|numa| numa.id == NumaId(id) && !numa.cpus.intersects(&rank.observation.cpus));
        let far: u64 = usage.kibibytes.iter().filter(|(id, _)| is_far(**id)).map(|(_, size)| size).sum();
        let total = Some(usage.kibibytes.values().sum::<u64>()).filter(|&total| total >= LEAST_KIBIBYTES)?;
        let size = Some(far * 100 / total).filter(|&size| size >= TOLERATED_FAR_PAGES)?;
        let what = format!("{size}% of {}'s memory was on another NUMA node than its CPUs", program(rank));
        Some(Case { size, what, advice: advice::for_memory(rank) })
    }

    /// Never a fault: a program may be serial, or wait for its GPU.
    fn idle_cores(&self) -> Option<Finding> {
        let cpus = self.ranks.iter().map(|(rank, _)| &rank.observation.cpus).collect();
        let held = self.machine.node.cores_of(&cpus).count() as u64;
        let elapsed_ms = self.ranks.iter().map(|(rank, _)| rank.evidence.span_ms.end_ms).max()?;
        if elapsed_ms < LEAST_MS {
            return None;
        }
        let running_ms: u64 = self.ranks.iter().map(|(_, usage)| usage.running_ms).sum();
        let wanted_ms = running_ms + self.ranks.iter().map(|(_, usage)| usage.waiting_ms).sum::<u64>();
        let tenths = (wanted_ms * 10 + elapsed_ms / 2) / elapsed_ms;
        (tenths / 10 + 1 < held && tenths * 2 < held * 10 - 2).then(|| {
            let busy = running_ms as f64 / elapsed_ms as f64;
            let problem = format!("on average {busy:.1} of the ranks' {held} cores were busy");
            Advice::plain("run more threads or ranks, or ask for fewer cores").finding(Fault::IdleCores, false, problem)
        })
    }
}
