//! Findings about launches, over all their nodes.

use cpu_config::faults::Fault;
use cpu_config::wording::{duration, listed};
use itertools::Itertools;

use super::advice::Advice;
use crate::report::{Finding, Measure, Team, TeamRank, Unsampled, ranks_on};

/// Ranks are out of balance if even work would save this part of their time, and the next part of the job's.
const LEAST_SAVING: f32 = 0.15;
const LEAST_SAVING_OF_JOB: f32 = 0.1;
/// A rank that waits for more of its time than this does not set the pace. It may be its GPU that all wait for.
const MOST_WAITING_OF_SLOWEST: f32 = 0.2;

/// The teams of all nodes that were started together.
pub struct Launch<'a>(Vec<&'a Team>);

/// Nothing names a launch on all its nodes, but few have the same size and step at the same time.
pub fn launches<'a>(teams: impl Iterator<Item = &'a Team>) -> Vec<Launch<'a>> {
    let key = |team: &&'a Team| (team.world, team.step, team.whole.map(|pid| (&team.node, pid)));
    let mut launches: Vec<Launch<'a>> = Vec::new();
    for team in teams.sorted_by_key(|team| (key(team), team.span_ms)) {
        let is_fellow = |first: &'a Team| {
            let common_ms = first.span_ms.intersection(team.span_ms).length_ms();
            key(&first) == key(&team) && common_ms >= first.length_ms().min(team.length_ms()) / 2
        };
        match launches.last_mut() {
            Some(launch) if is_fellow(launch.0[0]) => launch.0.push(team),
            _ => launches.push(Launch(vec![team])),
        }
    }
    // Two launches that ran side by side cannot be told apart.
    launches.retain(|launch| launch.ranks() <= launch.0[0].world);
    launches
}

fn percent(part: f32) -> String {
    format!("{:.0}%", part.clamp(0.0, 1.0) * 100.0)
}

impl<'a> Launch<'a> {
    pub fn teams(&self) -> impl Iterator<Item = &'a Team> {
        self.0.iter().copied()
    }

    fn calls_mpi(&self) -> bool {
        self.0.iter().any(|team| !team.lacks_mpi)
    }

    pub fn ranks(&self) -> usize {
        self.0.iter().map(|team| team.ranks).fold(0, usize::saturating_add)
    }

    pub fn is_complete(&self) -> bool {
        self.ranks() == self.0[0].world && self.0.iter().all(|team| team.unknown.is_none())
    }

    pub fn length_ms(&self) -> u64 {
        self.0.iter().map(|team| team.length_ms()).max().unwrap_or(0)
    }

    pub fn programs(&self) -> String {
        listed(&self.0.iter().map(|team| team.program.clone()).unique().collect_vec())
    }

    pub fn singletons(&self) -> Option<Finding> {
        let team = self.0.iter().find(|team| team.are_singletons)?;
        let problem = format!(
            "srun started {} as {} separate MPI programs of one rank each, since it gave them no way to find each other",
            team.program, team.world
        );
        let fix = "give srun --mpi=pmix for Open MPI, or --mpi=pmi2 for MPICH and Intel MPI; srun --mpi=list shows what the site has";
        Some(Advice::plain(fix).finding(Fault::MpiSingletons, true, problem))
    }

    pub fn mostly_in_mpi(&self) -> Option<Finding> {
        let outside = self
            .0
            .iter()
            .flat_map(|team| &team.extremes)
            .map(|rank| rank.shares.by(Measure::OutsideMpi))
            .reduce(f32::max)?;
        let (ranks, first) = (self.ranks(), self.0[0]);
        let problem =
            format!("every rank of {} spent {} of its time or more in MPI", self.programs(), percent(1.0 - outside));
        let counts = [ranks, ranks / 2, ranks / 4].into_iter().filter(|&count| count > 0).join(",");
        let start = if first.step.is_some() { "srun -n {ranks}" } else { "mpirun -n {ranks} launch --" };
        let fix = format!(
            "fewer ranks may be nearly as fast, so try them on a short run: launch tune --ranks {counts} -- {start} {} ...",
            first.program
        );
        (outside < 0.5 && self.is_complete() && self.calls_mpi())
            .then(|| Advice::plain(fix).finding(Fault::IdleCores, false, problem))
    }

    pub fn unknown(&self) -> Option<Finding> {
        let (problem, fix) = self.0.iter().find_map(|team| match team.unknown? {
            Unsampled::Refused => Some(("this node does not allow sampling", "launch doctor says what to set")),
            Unsampled::NoSymbols => Some(("MPI is linked statically", "do not strip the program")),
            Unsampled::Otherwise => None,
        })?;
        Some(Advice::plain(fix).finding(Fault::Unseen, false, format!("the time in MPI is unknown, since {problem}")))
    }

    /// The imbalance of the team that would save the most, with the time that it would save.
    pub fn imbalance(&self, job_ms: u64) -> Option<(u64, Finding)> {
        // Ranks that hang wait for a long time too, and not for the slowest.
        if self.0.iter().flat_map(|team| &team.groups).any(|group| group.stall_ms.is_some()) {
            return None;
        }
        let known = self.0.iter().copied().filter(|team| team.unknown.is_none());
        let teams = known.into_group_map_by(|team| (&team.program, &team.role)).into_values().collect_vec();
        // Without MPI, a rank that does little work may have been given little.
        let measures = if self.calls_mpi() { &Measure::ALL[..] } else { &[Measure::NotWaiting] };
        let spreads =
            teams.iter().cartesian_product(measures).filter_map(|(parts, &measure)| Spread::of(parts, measure));
        let spread = spreads.max_by(|a, b| a.saving().total_cmp(&b.saving()))?;
        let saved_ms = spread.saving() * self.length_ms() as f32;
        (spread.saving() >= LEAST_SAVING && saved_ms >= job_ms as f32 * LEAST_SAVING_OF_JOB)
            .then(|| (saved_ms as u64, spread.finding(saved_ms as u64, job_ms)))
    }
}

/// How busy a team's ranks were by one measure.
struct Spread<'a> {
    measure: Measure,
    mean: f32,
    /// The busiest first.
    ranks: Vec<(&'a Team, &'a TeamRank)>,
}

impl<'a> Spread<'a> {
    fn of(parts: &[&'a Team], measure: Measure) -> Option<Self> {
        let ranks = parts.iter().flat_map(|&team| team.extremes.iter().map(move |rank| (team, rank)));
        let ranks = ranks.sorted_by(|a, b| b.1.shares.by(measure).total_cmp(&a.1.shares.by(measure))).collect_vec();
        let count = parts.iter().map(|team| team.ranks).fold(0, usize::saturating_add);
        let mean = parts.iter().map(|team| team.shares.by(measure)).sum::<f32>() / count as f32;
        let sets_pace =
            measure != Measure::NotWaiting || ranks.first()?.1.shares.by(measure) >= 1.0 - MOST_WAITING_OF_SLOWEST;
        (ranks.len() > 1 && sets_pace).then_some(Self { measure, mean, ranks })
    }

    fn most(&self) -> f32 {
        self.ranks[0].1.shares.by(self.measure)
    }

    /// The slowest rank sets the pace. With even work, each would take as long as the average one.
    fn saving(&self) -> f32 {
        self.most() - self.mean
    }

    fn finding(&self, saved_ms: u64, job_ms: u64) -> Finding {
        let is_slow = |rank: &TeamRank| rank.shares.by(self.measure) > self.most() - self.saving() / 2.0;
        let slow = self.ranks.iter().filter(|(_, rank)| is_slow(rank)).collect_vec();
        let has_more = |team: &Team| {
            team.ranks > team.extremes.len() && team.extremes.iter().filter(|rank| !is_slow(rank)).count() <= 1
        };
        let nodes = slow.iter().map(|(team, _)| team.node.clone()).unique().collect_vec();
        let mut names = ranks_on(&slow.iter().map(|(_, rank)| rank.rank).sorted().collect_vec(), &nodes);
        if slow.iter().any(|(team, _)| has_more(team)) {
            names += " and others";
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
        let gap = self.most() - fast.shares.by(self.measure);
        // The part of the gap that other processes explain, by taking more from the slow rank than from the fast one.
        let crowding = self.most() * (1.0 - (1.0 - slow.disturbed) / (1.0 - fast.disturbed));
        if slow.shares.by(Measure::Working) * 2.0 < self.most() {
            let mut fix = "if it waits for its GPU or its input, divide that work more evenly".to_owned();
            if !slow_team.lacks_mpi {
                fix += "; if it has reached MPI_Finalize, the others wait for a call that it never makes";
            }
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
