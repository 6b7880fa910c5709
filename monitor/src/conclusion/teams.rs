//! A node's ranks, as the teams of its report.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use itertools::Itertools;

use super::needs::is_daemon;
use crate::evidence::AuditedRank;
use crate::evidence::pace::LAST_WORDS_MS;
use crate::findings::advice::{self, Advice};
use crate::findings::happened::{Run, TOLERATED};
use crate::report::{
    Handicap, Measure, RankGroup, RankState, SHORTEST_MS, Shares, Span, Team, TeamRank, Unsampled, Usage,
};

/// A report keeps so many of a team's busiest ranks by each measure.
const MOST_BUSY: usize = 4;

type Member<'a> = (&'a AuditedRank, &'a Usage);

/// `started_ms` is when the watching began. A lone rank is a team only if it has stalled.
pub fn of(run: &Run<'_>, started_ms: u64, lacks_hits: bool) -> Vec<Team> {
    let is_member = |(rank, _): &Member<'_>| {
        let is_telling = rank.setup().among_several().is_some() || stall(rank).is_some() && !rank.setup().is_slot();
        is_telling && !rank.evidence.has_inner_ranks && !is_daemon(rank.program.as_deref())
    };
    let launches = run.ranks.iter().copied().filter(is_member).into_group_map_by(|(rank, _)| rank.launch);
    let mut teams = Vec::new();
    for launch in launches.into_values() {
        let (first, _) = launch[0];
        let world = first.setup().among_several().map_or(1, |world| world.size);
        let step = first.setup().step.filter(|&(_, tasks)| tasks == world).map(|(step, _)| step);
        for ((program, role), members) in launch.iter().copied().into_group_map_by(|(rank, _)| likeness(rank)) {
            let spans = members.iter().map(|(rank, _)| rank.evidence.span_ms);
            let span = spans.reduce(Span::hull).unwrap_or_default();
            let lacks_mpi = !members.iter().any(|(rank, _)| rank.evidence.pace.calls_mpi);
            let is_singleton =
                |(rank, _): &Member<'_>| rank.evidence.pace.lacks_pmi && rank.setup().lacks_process_manager;
            let team = Team {
                node: run.machine.name.into(),
                program,
                role,
                ranks: members.len(),
                world,
                step,
                whole: (launch.len() == world).then_some(first.pid),
                span_ms: span.later_by(started_ms),
                is_running: members.iter().any(|(rank, _)| rank.evidence.is_running),
                are_singletons: world > 1 && step.is_some() && members.iter().all(is_singleton),
                groups: groups(&members, span.end_ms, started_ms),
                unknown: if lacks_mpi { None } else { unknown(&members, lacks_hits) },
                lacks_mpi,
                ..Team::default()
            };
            teams.push(if team.unknown.is_none() { with_figures(team, run, &members) } else { team });
        }
    }
    teams.retain(|team| team.length_ms() >= SHORTEST_MS || team.are_singletons);
    Team::longest(teams)
}

fn likeness(rank: &AuditedRank) -> (String, Option<String>) {
    let program = rank.setup().with_script(rank.program.as_deref().unwrap_or_default());
    (program, rank.setup().placement.as_ref().and_then(|placement| placement.role.clone()))
}

fn stall(rank: &AuditedRank) -> Option<Span> {
    rank.evidence.pace.stall.until(rank.evidence.span_ms.end_ms)
}

/// What the ranks were doing when the last of them ended, at `end_ms`.
fn groups(members: &[Member<'_>], end_ms: u64, started_ms: u64) -> Vec<RankGroup> {
    let state = |rank: &AuditedRank| match stall(rank) {
        _ if rank.evidence.span_ms.end_ms + LAST_WORDS_MS < end_ms => RankState::Ended,
        Some(_) => rank.evidence.pace.state,
        None if rank.evidence.pace.is_exchanging => RankState::Exchanging,
        None => RankState::Working,
    };
    let ranks = members.iter().map(|(rank, _)| *rank);
    let alike = ranks.into_group_map_by(|rank| (state(rank), rank.evidence.pace.frame.clone()));
    let group = |((state, frame), ranks): ((RankState, Option<String>), Vec<&AuditedRank>)| {
        let present = if state == RankState::Ended { &[] } else { &ranks[..] };
        let stalls = present.iter().filter_map(|rank| stall(rank));
        let main = ranks[0].evidence.main_process;
        RankGroup {
            state,
            frame,
            count: ranks.len(),
            ranks: ranks.iter().take(MOST_BUSY).map(|rank| rank.number()).collect(),
            pid: main.map_or(0, |main| main.pid),
            is_python: main.is_some_and(|main| main.is_python),
            stall_ms: stalls.reduce(Span::intersection).map(|stall| stall.later_by(started_ms)),
        }
    };
    alike.into_iter().map(group).sorted_by_key(|group| group.ranks[0]).collect()
}

fn unknown(members: &[Member<'_>], lacks_hits: bool) -> Option<Unsampled> {
    // A rank that has slept throughout was never sampled, and did not have to be.
    let is_unknown = |(_, usage): &Member<'_>| usage.mpi_ms.is_none() && usage.own_ms() * 10 > usage.watched_ms;
    if members.iter().any(|(rank, _)| rank.evidence.pace.hides_mpi) {
        Some(Unsampled::NoSymbols)
    } else if lacks_hits {
        Some(Unsampled::Refused)
    } else {
        members.iter().any(is_unknown).then_some(Unsampled::Otherwise)
    }
}

fn with_figures(team: Team, run: &Run<'_>, members: &[Member<'_>]) -> Team {
    let length_ms = team.length_ms().max(1) as f64;
    let share = |(rank, usage): &Member<'_>, measure: Measure| {
        let times = rank.evidence.pace.times;
        let busy_ms = match measure {
            Measure::OutsideMpi => usage.watched_ms as f64 - times.mpi_ms,
            Measure::Working => times.working_ms,
            // A task that has nothing to do with the others may end long before them.
            Measure::NotWaiting => length_ms - times.waiting_ms,
        };
        (busy_ms / length_ms) as f32
    };
    let extremes = Measure::ALL.into_iter().flat_map(|measure| {
        let sorted = members.iter().sorted_by(|a, b| share(b, measure).total_cmp(&share(a, measure))).collect_vec();
        sorted.iter().take(MOST_BUSY).chain(sorted.last()).copied().collect_vec()
    });
    let listed = |member @ &(rank, usage): &Member<'_>| TeamRank {
        rank: rank.number(),
        shares: Shares::new(|measure| share(member, measure)),
        disturbed: (usage.others_ms as f64 / usage.busy_threads.max(1) as f64 / length_ms) as f32,
        cores: cores(run.machine.node, member),
        handicap: handicap(run, member, members),
    };
    Team {
        shares: Shares::new(|measure| members.iter().map(|member| share(member, measure)).sum()),
        extremes: extremes.unique_by(|(rank, _)| rank.pid).map(listed).collect(),
        ..team
    }
}

fn cores(node: &Node, (rank, usage): &Member<'_>) -> usize {
    node.cores_of(&rank.observation.cpus).count().min(usage.busy_threads).max(1)
}

fn handicap(run: &Run<'_>, member @ &(rank, usage): &Member<'_>, members: &[Member<'_>]) -> Option<Handicap> {
    let (node, cpus) = (run.machine.node, &rank.observation.cpus);
    let own_cores: CpuSet = node.cores.iter().filter(|core| core.intersects(cpus)).collect();
    let others = || members.iter().filter(|(other, _)| other.pid != rank.pid).map(|(other, _)| &other.observation.cpus);
    // Two ranks on the hardware threads of one core slow each other without waiting.
    let has_sibling = others().any(|other| other.intersects(&own_cores) && !other.intersects(cpus));
    let slowest_kind = |cpus: &CpuSet| node.core_kinds.iter().rposition(|kind| kind.cpus.intersects(cpus));

    let (what, Advice { fix, change }) = if has_sibling || usage.percent(usage.shared_ms) >= TOLERATED {
        let held = node.cores_of(&rank.observation.allocation).count();
        ("a core that it shares with another rank", advice::for_sharing(rank, run.beside(rank).count(), held))
    } else if members.iter().any(|other| cores(node, other) > cores(node, member)) {
        ("fewer cores than others", advice::for_even_shares(rank))
    } else if others().any(|other| slowest_kind(other) < slowest_kind(cpus)) {
        ("slower cores than others", advice::for_one_kind(rank, node))
    } else {
        ("much of its memory on another NUMA node", run.remote_memory(rank, usage)?.advice)
    };
    Some(Handicap { what: what.into(), fix, change })
}
