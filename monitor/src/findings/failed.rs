//! The first rank that failed, among those of all nodes.

use cpu_config::faults::Fault;
use cpu_config::wording::{self, duration, size};
use itertools::Itertools;

use super::advice::Advice;
use super::outcome::Outcome;
use crate::evidence::pace::LAST_WORDS_MS;
use crate::report::{FailedLaunch, Finding, RankEnd, ranks_on};

/// Ends that are closer than this have no order that can be trusted. A status is evidence too, so it needs less of a lead.
const CLEAR_LEAD_MS: u64 = 10;
const CLEAR_LEAD_WITHOUT_STATUS_MS: u64 = 50;
/// Slurm takes longer than this to end a step because one of its tasks has failed.
const LEAST_ANSWER_MS: u64 = 50;
/// Ranks that are all told to end are gone within this time.
const TOGETHER_MS: u64 = 2000;

const KILLED: i32 = 128 + 9;
const TERMINATED: i32 = 128 + 15;
const SIGNALS: [&str; 15] =
    ["HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM"];

/// Whether a launcher, Slurm or the user may have caused an end with this status.
fn is_told_to_end(end: &RankEnd) -> bool {
    matches!(end.status, Some(KILLED | TERMINATED | 129 | 130))
}

/// The failure of one launch.
pub struct Failure<'a> {
    parts: Vec<&'a FailedLaunch>,
    /// The ranks that failed first. There are several if none had a clear lead.
    first: Vec<(&'a FailedLaunch, &'a RankEnd)>,
}

/// The job's earliest. A step of one task may be a mere test in the script, so any launch of several comes before it.
pub fn first<'a>(parts: impl Iterator<Item = &'a FailedLaunch>, outcome: &Outcome) -> Option<Failure<'a>> {
    let key =
        |part: &&'a FailedLaunch| (part.world, part.step, part.is_nested, part.whole.map(|pid| (&part.node, pid)));
    let mut launches: Vec<Vec<&FailedLaunch>> = Vec::new();
    for part in parts.sorted_by_key(|part| (key(part), part.started_ms)) {
        let is_fellow = |launch: &Vec<&'a FailedLaunch>| {
            key(&launch[0]) == key(&part) && (part.step.is_some() || part.started_ms <= launch[0].last_ms + TOGETHER_MS)
        };
        match launches.last_mut() {
            Some(launch) if is_fellow(launch) => launch.push(part),
            _ => launches.push(vec![part]),
        }
    }
    let failures = launches.into_iter().filter_map(|parts| Failure::of(parts, outcome));
    failures.min_by_key(|failure| (failure.world() == 1, failure.at_ms()))
}

impl<'a> Failure<'a> {
    fn of(parts: Vec<&'a FailedLaunch>, outcome: &Outcome) -> Option<Self> {
        let ends = parts.iter().flat_map(|&part| part.first.iter().map(move |end| (part, end)));
        let has_status = ends.clone().any(|(_, end)| end.status.is_some());
        if !has_status && !parts.iter().any(|part| part.has_launcher_failed) {
            return None;
        }
        let mut ends = ends.sorted_by_key(|(_, end)| end.at_ms).collect_vec();
        // Under --kill-on-bad-exit, Slurm answers the first failure as it does scancel.
        let told = ends.iter().map(|(_, end)| **end).filter(is_told_to_end).collect_vec();
        let is_cause = |end: &RankEnd| {
            let answer = told.iter().find(|other| other.status != end.status);
            end.status != Some(TERMINATED) && answer.is_some_and(|answer| end.at_ms + LEAST_ANSWER_MS < answer.at_ms)
        };
        ends.retain(|(_, end)| is_cause(end) || !is_jobs_own_end(end, outcome));
        let (_, earliest) = *ends.first()?;
        let lead_ms = if earliest.status.is_some() { CLEAR_LEAD_MS } else { CLEAR_LEAD_WITHOUT_STATUS_MS };
        let mut first = ends.iter().copied().take_while(|(_, end)| end.at_ms < earliest.at_ms + lead_ms).collect_vec();
        // A launcher may end the other ranks before the one that failed is gone.
        if !first.iter().all(|(_, end)| is_told_to_end(end)) {
            first.retain(|(_, end)| !is_told_to_end(end));
        }
        first.sort_by_key(|(_, end)| end.rank);
        let failure = Self { parts, first };

        // A script that stops a step of its own, as it does a server, ends all the ranks at once.
        let is_stopped = ends.iter().all(|(_, end)| is_told_to_end(end))
            && failure.count() >= failure.world()
            && failure.last_ms() < earliest.at_ms + TOGETHER_MS;
        let is_unclear = failure.first.len() > 1 && (is_stopped || !has_status);
        let is_meant = is_stopped && outcome.status.is_none_or(|status| status == 0);
        (!is_unclear && !is_meant).then_some(failure)
    }

    fn world(&self) -> usize {
        self.parts[0].world
    }

    fn count(&self) -> usize {
        self.parts.iter().map(|part| part.count).fold(0, usize::saturating_add)
    }

    fn last_ms(&self) -> u64 {
        self.parts.iter().map(|part| part.last_ms).max().unwrap_or(0)
    }

    pub fn at_ms(&self) -> u64 {
        self.first[0].1.at_ms
    }

    /// `have_others_waited` is set where the other ranks stalled after the failure.
    pub fn finding(&self, outcome: &Outcome, have_others_waited: bool) -> Finding {
        let (part, end) = self.first[0];
        let ranks = self.first.iter().map(|(_, end)| end.rank).collect_vec();
        let who = ranks_on(&ranks, &self.first.iter().map(|(part, _)| part.node.clone()).unique().collect_vec());
        let verb = if end.status.is_some() { "fail" } else { "end" };
        let what = match ranks.len() {
            _ if self.world() == 1 || outcome.has_unseen_ranks && self.count() == 1 => "failed".into(),
            1 if outcome.has_unseen_ranks => format!("was the first that was seen to {verb}"),
            1 => format!("was the first to {verb}"),
            _ => "were among the first to fail".to_owned(),
        };
        let mut problem = format!("{who} {what}, after {}", duration(end.at_ms.saturating_sub(outcome.started_ms)));
        problem += &match end.status {
            Some(status) => format!(", with {}", described(status)),
            None => ", and its launcher then failed".into(),
        };
        if end.status == Some(KILLED) && end.peak_kibibytes > 0 {
            problem += &format!(", having held up to {}", size(end.peak_kibibytes));
            problem.extend(part.limit_mib.map(|mib| format!(" of the job's {} there", size(mib.saturating_mul(1024)))));
        }
        problem.extend(self.others(outcome, have_others_waited));

        // A task that ends before its program has started still has slurmstepd's name.
        let whose = part
            .program
            .as_ref()
            .filter(|program| *program != "slurmstepd")
            .map(|program| format!(" of {program}"))
            .unwrap_or_default();
        let step = part.step.map(|step| format!(" in step {step}")).unwrap_or_default();
        let rank = format!("{}{whose}{step}", wording::ranks(&[end.rank]));
        let fix = match end.status {
            Some(KILLED) => {
                format!("SIGKILL comes from outside, so look for a lack of memory, or for what Slurm says about {rank}")
            }
            _ if self.count() == 1 => format!("read what {rank} printed last"),
            _ => format!("read what {rank} printed last, before the errors of the others"),
        };
        let is_mere_test = self.world() == 1 && outcome.status.is_none_or(|status| status == 0);
        Advice::plain(fix).finding(Fault::FailedRank, !is_mere_test, problem).blaming(ranks)
    }

    /// One clause for all the ranks that were not the first.
    fn others(&self, outcome: &Outcome, have_waited: bool) -> Option<String> {
        let all = self.world().checked_sub(self.first.len()).filter(|&others| others > 0)?;
        let failed = self.count().saturating_sub(self.first.len()).min(all);
        let those = |count: usize| match count {
            1 if all == 1 => "the other rank".into(),
            _ if count == all => format!("the other {all}"),
            _ => format!("{count} of the other {all}"),
        };
        let until_ms = if failed == 0 { outcome.end_ms } else { self.last_ms() };
        let later_ms = until_ms.saturating_sub(self.at_ms());
        Some(match failed {
            _ if have_waited => format!("; {} then waited for {}", those(all), duration(later_ms)),
            0 if outcome.has_unseen_ranks => return None,
            0 if outcome.status.is_none() => format!("; {} had not failed by the last report", those(all)),
            0 => format!("; {} did not fail", those(all)),
            _ if later_ms < LAST_WORDS_MS => {
                format!("; {} followed within {}", those(failed), duration(later_ms.max(100)))
            }
            _ => format!("; {} then ran on for up to {}", those(failed), duration(later_ms)),
        })
    }
}

/// Whether the rank only ended because the job did.
fn is_jobs_own_end(end: &RankEnd, outcome: &Outcome) -> bool {
    let is_late = |margin_ms: u64| outcome.status.is_some() && end.at_ms + margin_ms > outcome.end_ms;
    is_late(0) && is_told_to_end(end)
        || outcome.was_cancelled && (end.status == Some(TERMINATED) || is_late(LAST_WORDS_MS))
}

/// "status 1", "SIGSEGV". A shell around the rank gives a signal as a status above 128 too.
fn described(status: i32) -> String {
    let signal = usize::try_from(status - 129).ok().and_then(|place| SIGNALS.get(place));
    signal.map_or(format!("status {status}"), |name| format!("SIG{name}"))
}
