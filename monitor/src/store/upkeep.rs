//! Keeping the user's store small. No other folder is ever tidied.

use std::cmp::Reverse;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::names::{self, Name};
use super::{Store, file, list, read, stem_of};
use crate::report::NodeReport;
use crate::verdict::condensed;

const MOST_JOBS: usize = 10_000;
const KEPT_FOR: Duration = Duration::from_secs(90 * 86_400);
/// Pruning looks at every file of the store, so it is done no more often than this.
const PRUNING_INTERVAL: Duration = Duration::from_secs(86_400);
/// A watcher writes far more often than this, so the files of a job that has been silent for so long are a lost one's.
const SILENCE: Duration = Duration::from_secs(3600);
/// A mark waits for the last node of a step, however long that runs.
const MARKS_KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
/// An older lock was left by a watcher that died.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);
/// A folded file keeps so many ranks, of so many nodes.
const MOST_RANKS: usize = 16;
const MOST_DETAILED_NODES: usize = 4;

/// The time since a file or a folder was changed. One that cannot be examined counts as new, and so is left alone.
fn age(path: &Path) -> Duration {
    let changed = fs::symlink_metadata(path).and_then(|found| found.modified());
    changed.ok().and_then(|changed| changed.elapsed().ok()).unwrap_or_default()
}

impl Store {
    /// Folds the files of the job that `own` has ended, and prunes the whole store if that is due.
    pub fn tidy(&self, own: &NodeReport) {
        let _ = self.fold(&stem_of(own));
        let stamp = self.0.with_extension("pruned");
        let is_due = !stamp.exists() || age(&stamp) > PRUNING_INTERVAL;
        // The stamp comes first, so that the other jobs of an array do not prune as well.
        if is_due && fs::write(&stamp, "").is_ok() {
            let _ = self.prune();
        }
    }

    /// Removes the oldest jobs, and folds those whose watchers were lost.
    pub(super) fn prune(&self) -> io::Result<()> {
        let entries = list(&self.0)?;
        let by_job = entries.iter().filter_map(|entry| Some((Name::parse(entry)?.stem, self.0.join(entry))));
        let youngest = |paths: &[PathBuf]| paths.iter().map(|path| age(path)).min().unwrap_or_default();
        let jobs = by_job.into_group_map().into_iter().map(|(stem, paths)| (youngest(&paths), Reverse(stem), paths));
        for (place, (age, Reverse(stem), paths)) in jobs.sorted().enumerate() {
            if place >= MOST_JOBS || age > KEPT_FOR {
                for path in paths {
                    let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                }
            } else if age > SILENCE && paths.contains(&self.0.join(names::folder(stem))) {
                let _ = self.fold(stem);
            }
        }
        for mark in entries.iter().filter(|entry| entry.ends_with(file::UNFINISHED)).map(|entry| self.0.join(entry)) {
            if age(&mark) > MARKS_KEPT_FOR {
                let _ = fs::remove_file(mark);
            }
        }
        Ok(())
    }

    /// Steps that end at the same time must not both fold, and the one that finds the lock taken leaves its file for later.
    fn fold(&self, stem: &str) -> io::Result<()> {
        let lock = self.0.join(format!(".{stem}{}", file::UNFINISHED));
        if age(&lock) > LOCK_TIMEOUT {
            fs::remove_file(&lock)?;
        }
        file::create(&lock)?;
        let result = self.fold_alone(stem);
        fs::remove_file(lock).and(result)
    }

    /// What cannot be read stays as it is. The read may succeed later, or the file may be a later release's.
    fn fold_alone(&self, stem: &str) -> io::Result<()> {
        let (folder, target) = (self.0.join(names::folder(stem)), self.0.join(names::folded(stem)));
        let mut all = read(&target)?;
        let mut youngest = if all.is_empty() { Duration::MAX } else { age(&target) };
        let mut taken = Vec::new();
        for path in list(&folder)?.iter().filter(|entry| Name::parse(entry).is_some()).map(|entry| folder.join(entry)) {
            let (Ok(reports), age) = (read(&path), age(&path)) else { continue };
            let is_running = reports.iter().any(|report| report.due_ms.is_some()) && age < SILENCE;
            if !is_running && !reports.is_empty() {
                all.extend(reports);
                youngest = youngest.min(age);
                taken.push(path);
            }
        }
        if !taken.is_empty() {
            file::replace(&self.0, &names::folded(stem), &lines(condensed(&all))?)?;
            // The job stays as old as it was.
            fs::File::open(target)?.set_modified(SystemTime::now() - youngest)?;
            taken.iter().try_for_each(fs::remove_file)?;
        }
        // The folder stays for as long as it holds a file.
        fs::remove_dir(folder)
    }
}

/// The text of a folded file.
fn lines(reports: Vec<NodeReport>) -> serde_json::Result<String> {
    let mut text = String::new();
    for (place, mut report) in reports.into_iter().enumerate() {
        report.ranks.truncate(MOST_RANKS);
        let report = if place < MOST_DETAILED_NODES { report } else { report.without_details() };
        text += &(serde_json::to_string(&report)? + "\n");
    }
    Ok(text)
}
