//! Ranks that have long done no work, and the rank that differs from its like.

use cpu_config::faults::Fault;
use cpu_config::wording::{count, duration};
use itertools::Itertools;

use super::advice::Advice;
use super::launches::Launch;
use super::outcome::Outcome;
use crate::evidence::pace::{LAST_WORDS_MS, LEAST_STALL_MS};
use crate::report::{Finding, RankGroup, RankState, Span, Team, ranks_on};

/// While a job runs, its ranks may wait this long for one that works, as it does to read the input or to save a model.
const LONGEST_SOLO_MS: u64 = 600_000;
const MOST_ODD_GROUPS: usize = 3;

/// The ranks of all nodes that were doing the same.
struct Group<'a> {
    state: RankState,
    frame: Option<&'a str>,
    parts: Vec<(&'a Team, &'a RankGroup)>,
}

impl Group<'_> {
    fn count(&self) -> usize {
        self.parts.iter().map(|(_, part)| part.count).fold(0, usize::saturating_add)
    }

    fn ranks(&self) -> Vec<usize> {
        self.parts.iter().flat_map(|(_, part)| part.ranks.clone()).sorted().collect()
    }

    fn names(&self) -> String {
        let (ranks, nodes) =
            (self.ranks(), self.parts.iter().map(|(team, _)| team.node.clone()).unique().collect_vec());
        ranks_on(&ranks, &nodes) + if ranks.len() < self.count() { " among others" } else { "" }
    }

    /// It follows the names.
    fn doing(&self) -> String {
        let what = match self.state {
            RankState::Working | RankState::Exchanging => "computed",
            RankState::Ended => "had ended",
            RankState::OnTimer => "slept",
            RankState::OnInput => "waited for input or the network",
            RankState::OnLock => "waited in a collective call or on a lock",
            RankState::InGpuRuntime => "waited for the GPU or in a collective call",
            RankState::InMpi => "waited in MPI",
        };
        self.frame.map_or(what.into(), |frame| format!("{what} at {frame}"))
    }

    /// The command that shows where its first rank is, unless that is known.
    fn command(&self, outcome: &Outcome) -> Option<String> {
        let (team, part) = self.parts[0];
        if self.frame.is_some() || self.state == RankState::Ended || part.pid == 0 {
            return None;
        }
        let tool = if part.is_python { "py-spy dump --pid" } else { "gdb -batch -ex bt -p" };
        Some(match (outcome.status, outcome.job_id) {
            (Some(_), _) if team.world == 1 => return None,
            (Some(_), _) => format!("next time, {tool} PID shows where a rank is while it hangs"),
            (None, Some(job)) => {
                format!("to see where, run srun --jobid={job} --overlap -N1 -n1 -w {} {tool} {}", team.node, part.pid)
            }
            (None, None) => format!("to see where, run {tool} {}", part.pid),
        })
    }
}

pub struct Stall<'a> {
    program: String,
    ranks: usize,
    /// The time for which all that wait have done so, since 1970.
    pub span_ms: Span,
    /// Those that most surely wait for others.
    crowd: Group<'a>,
    /// The other groups, of which the first `blamed` are what the crowd waits for.
    others: Vec<Group<'a>>,
    blamed: usize,
}

impl<'a> Stall<'a> {
    /// `None` unless at least half of the launch's ranks have stalled, and there is evidence that they are not meant to.
    pub fn of(launch: &Launch<'a>, outcome: &Outcome) -> Option<Self> {
        let parts = launch.teams().flat_map(|team| team.groups.iter().map(move |part| (team, part))).collect_vec();
        let end_ms = parts.iter().filter_map(|(_, part)| Some(part.stall_ms?.end_ms)).max()?;
        let has_ended = |team: &Team| !team.is_running && team.span_ms.end_ms + LEAST_STALL_MS < end_ms;
        let stalls = parts.iter().filter(|(team, _)| !has_ended(team)).filter_map(|(_, part)| part.stall_ms);
        let span_ms = stalls.reduce(Span::intersection)?;
        let is_exchanging = parts.iter().any(|(_, part)| part.state == RankState::Exchanging);
        if span_ms.length_ms() < LEAST_STALL_MS || is_exchanging || !launch.is_complete() {
            return None;
        }

        let state = |&(team, part): &(&Team, &RankGroup)| {
            let has_left = has_ended(team) || !team.is_running && team.span_ms.end_ms + LAST_WORDS_MS < span_ms.end_ms;
            if has_left { RankState::Ended } else { part.state }
        };
        let mut groups = Vec::new();
        for (state, alike) in parts.into_iter().into_group_map_by(state) {
            groups.extend(by_frame(state, alike));
        }
        groups.sort_by_key(|group| {
            (
                group.state >= RankState::OnLock,
                group.state >= RankState::OnTimer,
                group.count(),
                group.state,
                group.frame,
            )
        });
        let (crowd, ranks) = (groups.pop()?, launch.ranks());
        let count_of =
            |state: RankState| groups.iter().filter(|group| group.state == state).map(Group::count).sum::<usize>();
        let waits_for_others = crowd.state >= RankState::OnLock;
        if count_of(RankState::Working) * 2 > ranks || !waits_for_others && outcome.idle_since_ms.is_none() {
            return None;
        }

        // A rank that works, sleeps on a timer or has ended waits for nobody. Without any such, the minority is the odd one.
        let is_free = |group: &Group<'_>| group.state <= RankState::OnTimer && crowd.state > RankState::OnTimer;
        let has_free = groups.iter().any(is_free);
        let stands_out =
            |group: &Group<'_>| group.count() < crowd.count() || group.state < RankState::OnLock && waits_for_others;
        let is_odd = |group: &Group<'_>| if has_free { is_free(group) } else { stands_out(group) };
        let (mut others, rest): (Vec<_>, Vec<_>) = groups.into_iter().partition(is_odd);
        let blamed = if others.iter().map(Group::count).sum::<usize>() * 2 > ranks { 0 } else { others.len() };
        others.extend(rest);
        Some(Self { program: launch.programs(), ranks, span_ms, crowd, others, blamed })
    }

    pub fn blames_a_rank(&self) -> bool {
        self.blamed > 0
    }

    fn has_working_rank(&self) -> bool {
        self.others.iter().any(|group| group.state == RankState::Working)
    }

    /// Whether it is a fault, or only a note. `None` if it is no finding at all.
    fn is_fault(&self, outcome: &Outcome) -> Option<bool> {
        let is_deadlock_in_mpi = self.crowd.state == RankState::InMpi && self.others.is_empty();
        if outcome.has_ended_well() {
            return is_deadlock_in_mpi.then_some(true);
        }
        let has_evidence =
            self.crowd.state > RankState::OnLock || self.crowd.state == RankState::OnLock && self.blames_a_rank();
        let may_go_on =
            self.has_working_rank() && outcome.status.is_none() && self.span_ms.length_ms() < LONGEST_SOLO_MS;
        let is_fault = outcome.is_out_of_time || outcome.has_failed || has_evidence && !may_go_on;
        // A lone task that sleeps is mostly a server, or a shell.
        (is_fault || self.ranks > 1).then_some(is_fault)
    }

    pub fn finding(&self, outcome: &Outcome) -> Option<Finding> {
        let fault = self.is_fault(outcome)?;
        let shown =
            self.others.iter().take(MOST_ODD_GROUPS).map(|group| format!("{} {}", group.names(), group.doing()));
        let (time, program, doing) = (duration(self.span_ms.length_ms()), &self.program, self.crowd.doing());
        let problem = match (self.others.len(), self.ranks) {
            (0, 1) => {
                format!("for the last {time}, {program} on {} only {doing}", self.crowd.parts[0].0.node)
            }
            (0, ranks) => format!("for the last {time}, all {ranks} ranks of {program} {doing} and none computed"),
            _ => {
                let crowd = count(self.crowd.count(), "other rank");
                format!("for the last {time}, {}, while {crowd} of {program} {doing}", shown.format(", and "))
            }
        };
        let odd = self.others[..self.blamed].first();
        let advice = match odd.map(|group| group.state) {
            Some(RankState::Working) => "unless that work takes so long, look for a loop that never ends",
            Some(RankState::Ended) => "the others wait for a call that a rank which has ended never makes",
            Some(_) => "look at what keeps that rank from the call that the others wait in",
            None if self.crowd.state >= RankState::OnLock && self.ranks > 1 => {
                "that is most likely a deadlock, so look for a message that is never sent, or a collective call that not all ranks make"
            }
            None => "unless it is idle by design, look at what it waits for",
        };
        let fix = [advice.to_owned()].into_iter().chain(odd.unwrap_or(&self.crowd).command(outcome)).join("; ");
        let blamed = self.others[..self.blamed].iter().flat_map(Group::ranks);
        Some(Advice::plain(fix).finding(Fault::Stalled, fault, problem).blaming(blamed))
    }
}

/// Ranks that work are at ever new frames. A rank that py-spy had no time for is taken to be where most are.
fn by_frame<'a>(state: RankState, parts: Vec<(&'a Team, &'a RankGroup)>) -> Vec<Group<'a>> {
    let frames =
        parts.iter().filter_map(|(_, part)| Some((part.frame.as_deref()?, part.count))).into_grouping_map().sum();
    let usual = frames.into_iter().max_by_key(|&(frame, count)| (count, frame)).map(|(frame, _)| frame);
    let frame = |&(_, part): &(&'a Team, &'a RankGroup)| match state {
        RankState::Ended => None,
        RankState::Working => usual,
        _ => part.frame.as_deref().or(usual),
    };
    let groups = parts.into_iter().sorted_by_key(|(_, part)| part.ranks.first()).into_group_map_by(frame);
    groups.into_iter().map(|(frame, parts)| Group { state, frame, parts }).collect()
}

/// For a job that had done nothing when its time ran out, and whose ranks do not say more.
pub fn idle_job(outcome: &Outcome) -> Option<Finding> {
    if !outcome.is_out_of_time {
        return None;
    }
    let since_ms = outcome.idle_since_ms?;
    let problem = format!("for the last {}, the job did nothing", duration(outcome.end_ms - since_ms));
    Some(Advice::plain("look at what it waited for").finding(Fault::Stalled, true, problem))
}
