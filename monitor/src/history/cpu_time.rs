//! The CPU time that no sample saw: the last moments of a process, and all of one that came and went in between.
//!
//! The kernel adds a child's whole time to its parent's count when the parent reaps it. What is new in those counts,
//! beyond the time that samples have seen already, is therefore exactly what they missed.

use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;

use super::process::{Ended, Process};
use super::ranks::{Ranks, divided};
use crate::evidence::Gap;
use crate::report::Span;

/// The CPU time is good enough if at most one part in this many can be missing.
const TOLERATED_LOSS: u64 = 20;

#[derive(Default)]
pub struct Ledger {
    /// Time that was seen, of processes that were reaped only after their parent was read. It arrives in the next
    /// sample.
    due_ms: u64,
    /// The latest program whose children's time has joined no count, and how much all such can have run unseen.
    uncounted: Option<(Rc<str>, u64)>,
}

impl Ledger {
    /// `running_ms` is all the time that has been counted.
    pub fn gap(&self, running_ms: u64) -> Option<Gap> {
        let (program, _) = self.uncounted.as_ref().filter(|(_, lost_ms)| lost_ms * TOLERATED_LOSS > running_ms)?;
        Some(Gap::Children { program: program.to_string() })
    }

    /// `reaped` is by how much each process's count has grown during `span`. Returns the time that was missed.
    pub fn settle(
        &mut self,
        reaped: &[(u32, u64)],
        ended: &[Ended],
        processes: &BTreeMap<u32, Process>,
        span: Span,
        ranks: &mut Ranks,
    ) -> u64 {
        let mut by_heir = ended.iter().filter_map(|ended| Some((ended.heir?, ended))).into_group_map();
        for parent in processes.values().filter(|process| process.ignores_sigchld) {
            let Some(children) = by_heir.remove(&parent.pid) else { continue };
            let lost_ms = children.iter().map(|child| child.process.pace).sum::<f64>() * span.length_ms() as f64;
            let earlier_ms = self.uncounted.as_ref().map_or(0, |(_, lost_ms)| *lost_ms);
            self.uncounted = Some((parent.name.clone(), earlier_ms + lost_ms as u64));
        }
        let left_to = |pid: u32| by_heir.get(&pid).map_or(&[][..], Vec::as_slice);
        let seen_ms = |ended: &[&Ended]| ended.iter().map(|ended| ended.process.seen_ms()).sum::<u64>();

        // An orphan's time goes to another heir than it seems, so only the sum over all heirs is exact.
        let arrived_ms = reaped.iter().map(|(_, grown)| grown).sum::<u64>().saturating_sub(self.due_ms);
        let expected_ms: u64 = by_heir.values().map(|ended| seen_ms(ended)).sum();
        self.due_ms = expected_ms.saturating_sub(arrived_ms);
        let surpluses: Vec<u64> =
            reaped.iter().map(|&(pid, grown)| grown.saturating_sub(seen_ms(left_to(pid)))).collect();

        let missed_ms = arrived_ms.saturating_sub(expected_ms);
        for (&(pid, _), unseen_ms) in reaped.iter().zip(divided(missed_ms, &surpluses)) {
            // The rank of each child that has ended takes as much as the child can have run since it was seen. Its
            // program takes only what fits its last pace, since the rest may be the work of children of its own.
            let (children, length_ms) = (left_to(pid), span.length_ms());
            let limit = |ended: &&Ended| ended.process.active_threads.max(1) as u64 * length_ms;
            let at_pace = |ended: &&Ended| ((ended.process.pace * 1.2 * length_ms as f64) as u64).min(limit(ended));
            let named = filled(unseen_ms, &children.iter().map(at_pace).collect_vec());
            let room = children.iter().zip(&named).map(|(ended, named_ms)| limit(ended) - named_ms).collect_vec();
            let unnamed = filled(unseen_ms - named.iter().sum::<u64>(), &room);
            for ((ended, &named_ms), &unnamed_ms) in children.iter().zip(&named).zip(&unnamed) {
                ranks.credit(&ended.process, named_ms);
                ranks.credit_unseen(ended.process.rank, unnamed_ms);
            }
            let tails_ms: u64 = named.iter().chain(&unnamed).sum();
            ranks.credit_unseen(processes[&pid].rank, unseen_ms - tails_ms);
        }
        missed_ms
    }
}

/// As much of `total` as fits into these `limits`, each filled to the same degree.
fn filled(total: u64, limits: &[u64]) -> Vec<u64> {
    divided(total.min(limits.iter().sum()), limits)
}
