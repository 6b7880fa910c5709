//! A node's MPI ranks, as the teams of its report.

use cpu_config::ids::CpuSet;
use cpu_config::node::Node;
use itertools::Itertools;

use crate::evidence::AuditedRank;
use crate::findings::advice::{self, Advice};
use crate::findings::happened::{Run, TOLERATED};
use crate::report::{Handicap, SHORTEST_MS, Team, TeamRank, Unsampled, Usage};

/// A report keeps so many of a team's busiest ranks by each measure.
const MOST_BUSY: usize = 4;

type Member<'a> = (&'a AuditedRank, &'a Usage);

/// `started_ms` is when the watching began, and `node` the node's name.
pub fn of(run: &Run<'_>, node: &str, started_ms: u64, lacks_hits: bool) -> Vec<Team> {
    let is_member = |(rank, _): &Member<'_>| {
        rank.evidence.pace.has_mpi && !rank.setup().is_slot() && rank.setup().world.is_some_and(|world| world.size > 1)
    };
    let launches = run.ranks.iter().copied().filter(is_member).into_group_map_by(|(rank, _)| rank.launch);
    let mut teams = Vec::new();
    for launch in launches.into_values() {
        let (first, _) = launch[0];
        let world = first.setup().world.map_or(0, |world| world.size);
        for ((program, role), members) in launch.iter().copied().into_group_map_by(|(rank, _)| likeness(rank)) {
            let spans = members.iter().map(|(rank, _)| rank.evidence.span_ms);
            let span = spans.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or_default();
            let stalls = members.iter().map(|(rank, _)| rank.evidence.pace.stall_until(rank.evidence.span_ms[1]));
            let stall = stalls.reduce(|a, b| a.zip(b).map(|(a, b)| [a[0].max(b[0]), a[1].min(b[1])])).flatten();
            let team = Team {
                node: node.into(),
                program,
                role,
                ranks: members.len(),
                world,
                step: first.setup().step.filter(|&(_, tasks)| tasks == world).map(|(step, _)| step),
                whole: (launch.len() == world).then_some(first.pid),
                span_ms: span.map(|at_ms| started_ms + at_ms),
                stall_ms: stall.map(|stall| stall.map(|at_ms| started_ms + at_ms)),
                unknown: unknown(&members, lacks_hits),
                ..Team::default()
            };
            teams.push(if team.unknown.is_none() { with_figures(team, run, &members) } else { team });
        }
    }
    teams.retain(|team| team.length_ms() >= SHORTEST_MS);
    Team::longest(teams)
}

fn likeness(rank: &AuditedRank) -> (String, Option<String>) {
    let words = rank.program.as_deref().into_iter().chain(rank.setup().script.as_deref()).dedup().join(" ");
    (words, rank.setup().placement.as_ref().and_then(|placement| placement.role.clone()))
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
    let busy = |(rank, usage): &Member<'_>| {
        let pace = rank.evidence.pace;
        [usage.watched_ms as f64 - pace.mpi_ms, pace.working_ms].map(|time_ms| (time_ms / length_ms) as f32)
    };
    let extremes = [0, 1].into_iter().flat_map(|measure| {
        let sorted = members.iter().sorted_by(|a, b| busy(b)[measure].total_cmp(&busy(a)[measure])).collect_vec();
        sorted.iter().take(MOST_BUSY).chain(sorted.last()).copied().collect_vec()
    });
    let listed = |member @ &(rank, usage): &Member<'_>| TeamRank {
        rank: rank.setup().world.map_or(0, |world| world.rank),
        busy: busy(member),
        disturbed: (usage.others_ms as f64 / usage.busy_threads.max(1) as f64 / length_ms) as f32,
        cores: cores(run.machine.node, member),
        handicap: handicap(run, member, members),
    };
    Team {
        busy: [0, 1].map(|measure| members.iter().map(|member| busy(member)[measure]).sum()),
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
