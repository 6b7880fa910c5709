//! Keeping the user's store small. No other folder is ever tidied.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::names::{self, Name};
use super::{Store, file};
use crate::report::NodeReport;
use crate::verdict::{current, folded};

const MOST_JOBS: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_secs(90 * 86_400);
/// A watcher writes far more often than this, so the files of a job that has been silent for so long are a lost one's.
const SILENCE: Duration = Duration::from_secs(3600);
/// A mark waits for the last node of a step, however long that runs.
const MARKS_KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// A folded file keeps so many ranks, of so many nodes.
const MOST_RANKS: usize = 16;
const MOST_DETAILED_NODES: usize = 4;

impl Store {
    /// Folds the files of the job that `own` has ended. The first step or the script also tidies the whole store.
    pub fn tidy(&self, own: &NodeReport) {
        let (all, ended) = (self.list(), own.job.as_ref().map(names::stem).unwrap_or_default());
        let jobs = all.iter().filter_map(|text| Some((Name::parse(text)?.stem, text.as_str()))).into_group_map();
        let _ = jobs.get(ended.as_str()).map(|files| self.fold(&ended, files));
        if own.step().is_some_and(|step| step > 0) {
            return;
        }
        let aged = jobs.iter().map(|(stem, files)| {
            (files.iter().filter_map(|name| self.age(name)).min().unwrap_or_default(), stem, files)
        });
        for (place, (age, stem, files)) in aged.sorted_by_key(|(age, stem, _)| (*age, Reverse(*stem))).enumerate() {
            if place >= MOST_JOBS || age > KEPT_FOR {
                files.iter().for_each(|name| _ = fs::remove_file(self.0.join(name)));
            } else if age > SILENCE && files.len() > 1 {
                let _ = self.fold(stem, files);
            }
        }
        let is_stale =
            |name: &&String| name.ends_with(file::UNFINISHED) && self.age(name).is_some_and(|age| age > MARKS_KEPT_FOR);
        all.iter().filter(is_stale).for_each(|name| _ = fs::remove_file(self.0.join(name)));
    }

    fn age(&self, name: &str) -> Option<Duration> {
        let changed = fs::symlink_metadata(self.0.join(name)).ok()?.modified().ok()?;
        Some(SystemTime::now().duration_since(changed).unwrap_or_default())
    }

    /// Steps that end at the same time must not both fold, and the one that finds the lock taken leaves its file for later.
    fn fold(&self, stem: &str, files: &[&str]) -> io::Result<()> {
        let lock = format!(".{stem}{}", file::UNFINISHED);
        if self.age(&lock).is_some_and(|age| age > Duration::from_secs(60)) {
            fs::remove_file(self.0.join(&lock))?;
        }
        file::create(&self.0.join(&lock))?;
        let result = self.fold_alone(&names::folded(stem), files);
        fs::remove_file(self.0.join(lock)).and(result)
    }

    fn fold_alone(&self, target: &str, files: &[&str]) -> io::Result<()> {
        let is_alive = |name: &str, reports: &[NodeReport]| {
            reports.iter().any(|report| report.due_ms.is_some()) && self.age(name).is_some_and(|age| age < SILENCE)
        };
        let read = files.iter().filter(|&&name| name != target).map(|&name| (name, self.read(name)));
        // A file that cannot be read may be a later release's.
        let (taken, reports): (Vec<&str>, Vec<_>) =
            read.filter(|(name, reports)| !reports.is_empty() && !is_alive(name, reports)).unzip();
        let all = [self.read(target), reports.concat()].concat();
        let (whole, steps): (Vec<_>, Vec<_>) =
            current(&all).into_iter().partition(|part| part.is_script() || part.due_ms.is_some());
        let nodes =
            steps.into_iter().into_group_map_by(|part| part.node()).into_iter().sorted_by_key(|(node, _)| *node);
        let mut kept = whole.into_iter().cloned().chain(nodes.filter_map(|(_, parts)| folded(&parts))).collect_vec();
        kept.iter_mut().for_each(|report| report.ranks.truncate(MOST_RANKS));
        let detailed = kept
            .into_iter()
            .enumerate()
            .map(|(place, report)| if place < MOST_DETAILED_NODES { report } else { report.without_details() });
        let lines: Vec<String> =
            detailed.map(|report| serde_json::to_string(&report).map(|line| line + "\n")).try_collect()?;
        let latest = files.iter().filter_map(|name| self.age(name)).min().unwrap_or_default();
        file::replace(&self.0, target, &lines.concat())?;
        // The job stays as old as it was.
        fs::File::open(self.0.join(target))?.set_modified(SystemTime::now() - latest)?;
        taken.into_iter().try_for_each(|name| fs::remove_file(self.0.join(name)))
    }
}
