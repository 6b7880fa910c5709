//! Findings about MPI launches, over all their nodes.

use cpu_config::faults::Fault;
use cpu_config::wording::{self, duration, listed};
use itertools::Itertools;

use super::advice::Advice;
use crate::evidence::pace::LEAST_STALL_MS;
use crate::report::{Finding, Team, TeamRank, Unsampled};

/// Ranks are out of balance if even work would save this part of their time, and the next part of the job's.
const LEAST_SAVING: f32 = 0.15;
const LEAST_SAVING_OF_JOB: f32 = 0.1;

/// The teams of all nodes that were started together.
pub struct Launch<'a>(Vec<&'a Team>);

/// Nothing names a launch on all its nodes, but few have the same size and step at the same time.
pub fn launches<'a>(teams: impl Iterator<Item = &'a Team>) -> Vec<Launch<'a>> {
    let key = |team: &&'a Team| (team.world, team.step, team.whole.map(|pid| (&team.node, pid)));
    let mut launches: Vec<Launch<'a>> = Vec::new();
    for team in teams.sorted_by_key(|team| (key(team), team.span_ms)) {
        let is_fellow = |first: &'a Team| {
            let common_ms = first.span_ms[1].min(team.span_ms[1]).saturating_sub(team.span_ms[0]);
            key(&first) == key(&team) && common_ms >= first.length_ms().min(team.length_ms()) / 2
        };
        match launches.last_mut() {
            Some(launch) if is_fellow(launch.0[0]) => launch.0.push(team),
            _ => launches.push(Launch(vec![team])),
        }
    }
    // Two that ran side by side cannot be told apart.
    launches.retain(|launch| launch.ranks() <= launch.0[0].world);
    launches
}

fn percent(part: f32) -> String {
    format!("{:.0}%", part.clamp(0.0, 1.0) * 100.0)
}

impl Launch<'_> {
    fn ranks(&self) -> usize {
        self.0.iter().map(|team| team.ranks).fold(0, usize::saturating_add)
    }

    fn is_complete(&self) -> bool {
        self.ranks() == self.0[0].world && self.0.iter().all(|team| team.unknown.is_none())
    }

    pub fn length_ms(&self) -> u64 {
        self.0.iter().map(|team| team.length_ms()).max().unwrap_or(0)
    }

    fn programs(&self) -> String {
        listed(&self.0.iter().map(|team| team.program.clone()).unique().collect_vec())
    }

    pub fn stalled(&self) -> Option<Finding> {
        let stalls: Vec<[u64; 2]> = self.0.iter().map(|team| team.stall_ms).collect::<Option<_>>()?;
        let [start, end] = stalls.into_iter().reduce(|a, b| [a[0].max(b[0]), a[1].min(b[1])])?;
        let length_ms =
            end.checked_sub(start).filter(|&length_ms| length_ms >= LEAST_STALL_MS && self.is_complete())?;
        let problem = format!(
            "for the last {}, all {} ranks of {} were in MPI and none computed",
            duration(length_ms),
            self.ranks(),
            self.programs()
        );
        let fix = "that is most likely a deadlock, so look for a message that is never sent, or a collective call that \
            not all ranks make";
        Some(Advice::plain(fix).finding(Fault::Stalled, true, problem))
    }

    pub fn mostly_in_mpi(&self) -> Option<Finding> {
        let outside = self.0.iter().flat_map(|team| &team.extremes).map(|rank| rank.busy[0]).reduce(f32::max)?;
        let (ranks, first) = (self.ranks(), self.0[0]);
        let problem =
            format!("every rank of {} spent {} of its time or more in MPI", self.programs(), percent(1.0 - outside));
        let counts = [ranks, ranks / 2, ranks / 4].into_iter().filter(|&count| count > 0).join(",");
        let start = if first.step.is_some() { "srun -n {ranks}" } else { "mpirun -n {ranks} launch --" };
        let fix = format!(
            "fewer ranks may be nearly as fast, so try them on a short run: launch tune --ranks {counts} -- {start} {} ...",
            first.program
        );
        (outside < 0.5 && self.is_complete()).then(|| Advice::plain(fix).finding(Fault::IdleCores, false, problem))
    }

    pub fn unknown(&self) -> Option<Finding> {
        let (problem, fix) = self.0.iter().find_map(|team| match team.unknown? {
            Unsampled::Refused => Some(("this node does not allow sampling", "launch doctor says what to set")),
            Unsampled::NoSymbols => Some(("MPI is linked statically", "do not strip the program")),
            Unsampled::Otherwise => None,
        })?;
        Some(Advice::plain(fix).finding(Fault::Unseen, false, format!("the time in MPI is unknown, since {problem}")))
    }

    /// That of the team which would save the most, with the time that this is.
    pub fn imbalance(&self, job_ms: u64) -> Option<(u64, Finding)> {
        let known = self.0.iter().copied().filter(|team| team.unknown.is_none());
        let teams = known.into_group_map_by(|team| (&team.program, &team.role)).into_values().collect_vec();
        let spreads = teams.iter().flat_map(|parts| [0, 1].map(|measure| Spread::of(parts, measure))).flatten();
        let spread = spreads.max_by(|a, b| a.saving().total_cmp(&b.saving()))?;
        let saved_ms = spread.saving() * self.length_ms() as f32;
        (spread.saving() >= LEAST_SAVING && saved_ms >= job_ms as f32 * LEAST_SAVING_OF_JOB)
            .then(|| (saved_ms as u64, spread.finding(saved_ms as u64, job_ms)))
    }
}

/// How busy a team's ranks were by one measure.
struct Spread<'a> {
    measure: usize,
    mean: f32,
    /// The busiest first.
    ranks: Vec<(&'a Team, &'a TeamRank)>,
}

impl<'a> Spread<'a> {
    fn of(parts: &[&'a Team], measure: usize) -> Option<Self> {
        let ranks = parts.iter().flat_map(|&team| team.extremes.iter().map(move |rank| (team, rank)));
        let ranks = ranks.sorted_by(|a, b| b.1.busy[measure].total_cmp(&a.1.busy[measure])).collect_vec();
        let count = parts.iter().map(|team| team.ranks).fold(0, usize::saturating_add);
        let mean = parts.iter().map(|team| team.busy[measure]).sum::<f32>() / count as f32;
        (ranks.len() > 1).then_some(Self { measure, mean, ranks })
    }

    fn most(&self) -> f32 {
        self.ranks[0].1.busy[self.measure]
    }

    /// The slowest rank sets the pace. With even work, each would take as long as the average one.
    fn saving(&self) -> f32 {
        self.most() - self.mean
    }

    fn finding(&self, saved_ms: u64, job_ms: u64) -> Finding {
        let is_slow = |rank: &TeamRank| rank.busy[self.measure] > self.most() - self.saving() / 2.0;
        let slow = self.ranks.iter().filter(|(_, rank)| is_slow(rank)).collect_vec();
        let has_more = |team: &Team| {
            team.ranks > team.extremes.len() && team.extremes.iter().filter(|rank| !is_slow(rank)).count() <= 1
        };
        let mut names = wording::ranks(&slow.iter().map(|(_, rank)| rank.rank).sorted().collect_vec());
        if slow.iter().any(|(team, _)| has_more(team)) {
            names += " and others";
        }
        if !self.ranks.iter().map(|(team, _)| &team.node).all_equal() {
            names +=
                &format!(" (on {})", listed(&slow.iter().map(|(team, _)| team.node.clone()).unique().collect_vec()));
        }
        let (cause, advice, fault) = self.cause();
        let problem = format!(
            "the other ranks of {} waited for {names}, which worked for {} of the time while the average rank worked \
            for {}{cause}; in balance the job would save about {}, or {}",
            self.ranks[0].0.program,
            percent(self.most()),
            percent(self.mean),
            duration(saved_ms),
            percent(saved_ms as f32 / job_ms.max(1) as f32),
        );
        advice.finding(Fault::Imbalance, fault, problem).blaming(slow.iter().map(|(_, rank)| rank.rank))
    }

    /// What sets the slowest rank apart from the fastest, the advice for that, and whether it is the job's fault.
    fn cause(&self) -> (String, Advice, bool) {
        let ((slow_team, slow), (fast_team, fast)) = (self.ranks[0], self.ranks[self.ranks.len() - 1]);
        let has = |what: &str| format!(", and rank {} has {what}", slow.rank);
        let own =
            slow.handicap.as_ref().filter(|own| fast.handicap.as_ref().is_none_or(|other| other.what != own.what));
        let gap = self.most() - fast.busy[self.measure];
        // The part of that which other processes explain, by taking more from the one than from the other.
        let crowding = self.most() * (1.0 - (1.0 - slow.disturbed) / (1.0 - fast.disturbed));
        if slow.busy[1] * 2.0 < self.most() {
            let fix = "if it waits for its GPU or its input, divide that work more evenly; if it has reached MPI_Finalize, \
                the others wait for a call that it never makes";
            (format!(", though rank {} slept for most of that", slow.rank), Advice::plain(fix), true)
        } else if let Some(own) = own {
            (has(&own.what), Advice { fix: own.fix.clone(), change: own.change.clone() }, true)
        } else if crowding * 2.0 >= gap {
            let (rank, taken) = (slow.rank, percent(slow.disturbed));
            let what =
                format!(", and rank {rank} is on a crowded node, where others had its CPUs for {taken} of the time");
            (what, Advice::plain("that is no fault of the job, but --exclusive avoids it"), false)
        } else if slow.cores < fast.cores || slow.handicap.is_some() && slow_team.ranks > fast_team.ranks {
            let fix = "give every node the same count of ranks and cores, with --ntasks-per-node and --cpus-per-task";
            (has("fewer cores than those on other nodes"), Advice::plain(fix), true)
        } else {
            (String::new(), Advice::plain("divide the work more evenly among the ranks"), slow.disturbed * 2.0 < gap)
        }
    }
}
