//! Which of a node's ranks have stalled, and whether all that runs there has.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::process::Process;
use super::ranks::Ranks;
use crate::evidence::MainProcess;
use crate::evidence::pace::Stall;
use crate::report::Span;

/// py-spy is asked about so many ranks of a node.
const MOST_FRAMES: usize = 16;

#[derive(Default)]
pub struct Stalls {
    /// That of the whole node.
    pub node: Stall,
    /// The ranks that are running, and those of them that have stalled. A launcher that waits for its ranks has not.
    running: BTreeSet<usize>,
    stalled: BTreeSet<usize>,
    /// For how long all of those have stalled.
    pub length_ms: u64,
    has_new_stall: bool,
}

impl Stalls {
    pub fn add(&mut self, processes: &BTreeMap<u32, Process>, ranks: &mut Ranks, span: Span) {
        let own = processes.values().filter(|process| !process.is_reaper).map(|process| (process.rank, process));
        let mains = own.into_grouping_map().max_by_key(|_, process| process.program_ms);
        for rank in std::mem::replace(&mut self.running, mains.keys().copied().collect()) {
            ranks.get_mut(rank).evidence.is_running = false;
        }
        let (mut has_worked, mut stalls) = (false, BTreeMap::new());
        for (index, main) in mains {
            let rank = ranks.get_mut(index);
            rank.evidence.is_running = true;
            rank.evidence.main_process = Some(MainProcess { pid: main.pid, is_python: main.is_python() });
            let stall = rank.waiting.pace.stall;
            has_worked |= !stall.has_begun();
            if let Some(present) = stall.present(span.end_ms)
                && !rank.evidence.has_inner_ranks
            {
                stalls.insert(index, present.length_ms());
            }
        }
        self.node.add(has_worked, span);
        self.length_ms = stalls.values().copied().min().unwrap_or(0);
        self.has_new_stall |= stalls.keys().any(|rank| !self.stalled.contains(rank));
        self.stalled = stalls.into_keys().collect();
    }

    /// A stalled rank is looked at once, and the ranks that still work beside it with it. Those in a rare state come first.
    pub fn take_frames(&mut self, ranks: &mut Ranks, frames_of: impl FnOnce(&[u32]) -> Vec<Option<String>>) {
        if !std::mem::take(&mut self.has_new_stall) {
            return;
        }
        let state = |rank: usize| self.stalled.contains(&rank).then(|| ranks.get(rank).waiting.pace.state);
        let counts = self.running.iter().counts_by(|&rank| state(rank));
        let python = |&rank: &usize| {
            let evidence = &ranks.get(rank).evidence;
            evidence
                .main_process
                .filter(|main| main.is_python && !evidence.has_inner_ranks)
                .map(|main| (rank, main.pid))
        };
        let wanted = self.running.iter().filter_map(python).sorted_by_key(|&(rank, _)| counts[&state(rank)]);
        let (wanted, pids): (Vec<usize>, Vec<u32>) = wanted.take(MOST_FRAMES).unzip();
        if !pids.is_empty() {
            for (rank, frame) in wanted.into_iter().zip(frames_of(&pids)) {
                ranks.get_mut(rank).waiting.pace.frame = frame;
            }
        }
    }
}
