//! The user's store: a folder that all of a job's nodes can reach, in which their reports meet.
//!
//! A running job has a folder there, in which each watcher keeps a file. Whoever ends the job reads those, prints the
//! verdict, and folds them into one file. So a job's end costs the same however many jobs the store holds.

pub mod file;
pub mod names;
mod upkeep;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cpu_config::deadline::Deadline;
use cpu_config::watched::STORE;
use itertools::Itertools;
use names::Name;

use crate::report::NodeReport;
use crate::slurm::NodePosition;
use crate::verdict::JobVerdict;

#[derive(Clone)]
pub struct Store(pub PathBuf);

/// The names of a folder's entries. A folder that does not exist has none.
fn list(folder: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map_ok(|entry| entry.file_name().to_string_lossy().into()).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The reports in a file. A file that does not exist has none, and a line that cannot be parsed is an error.
fn read(path: &Path) -> io::Result<Vec<NodeReport>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(text.lines().map(serde_json::from_str).try_collect()?),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn stem_of(report: &NodeReport) -> String {
    report.job.as_ref().map(names::stem).unwrap_or_default()
}

/// Where a report goes that is meant for `path`. That is `path` itself, unless it is the user's store.
pub fn place_for(path: &Path, report: &NodeReport) -> PathBuf {
    if path.ends_with(STORE) && report.job.is_some() { Store(path.into()).folder_of(report) } else { path.into() }
}

impl Store {
    fn folder_of(&self, report: &NodeReport) -> PathBuf {
        self.0.join(names::folder(&stem_of(report))).join("")
    }

    /// What to read for all jobs, or for one. A job's folded file comes last, since it may appear meanwhile.
    pub fn paths(&self, job: Option<&str>) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        let entries = list(&self.0)?.into_iter().sorted().collect_vec();
        let names = entries.iter().filter_map(|entry| Some((entry, Name::parse(entry)?)));
        let wanted = names.filter(|(_, name)| job.is_none_or(|job| name.is_of(job)));
        for (stem, of_job) in &wanted.chunk_by(|(_, name)| name.stem) {
            let folded = names::folded(stem);
            paths.extend(of_job.filter(|(entry, _)| **entry != folded).map(|(entry, _)| self.0.join(entry)));
            paths.push(self.0.join(folded));
        }
        Ok(paths)
    }

    /// The watchers' files of the script's whole job, or of a step.
    fn watchers_files(&self, own: &NodeReport) -> Vec<PathBuf> {
        let (folder, step) = (self.folder_of(own), names::step(own));
        // A network file system reads a folder anew once this node has changed it.
        let mark = folder.join(format!(".{}{}", file::random_word(), file::UNFINISHED));
        let _ = file::create(&mark).and_then(|_| fs::remove_file(&mark));
        let is_wanted =
            |entry: &String| Name::parse(entry).is_some_and(|name| own.is_script() || name.step == Some(&step));
        list(&folder).unwrap_or_default().into_iter().filter(is_wanted).map(|entry| folder.join(entry)).collect()
    }

    /// The verdict, if this watcher is the one to give it. `own` is its last report, which it has stored already.
    ///
    /// A script ends last, and so gives its job's. For a step on its own, that falls to the node that ends last. The first
    /// node leaves it to that only if it finds that all the others can reach the store.
    pub fn conclude(&self, own: &NodeReport, position: NodePosition, deadline: Deadline) -> Option<JobVerdict> {
        let has_others =
            own.job.as_ref().is_some_and(|job| !job.unseen_nodes.is_empty()) && (own.is_script() || position.nodes > 1);
        if position.node == 0 && !has_others && position.restarts == 0 {
            return Some(JobVerdict::of(own, &[]));
        }
        let for_others = deadline.halfway();
        let is_complete = |files: &Vec<PathBuf>| files.len() >= position.nodes;
        let have_all_come = || is_complete(&retried(for_others, || self.watchers_files(own), is_complete));
        if position.nodes > 1 && (position.node > 0 || have_all_come()) && !self.is_last(own, position) {
            return None;
        }
        let judge = || {
            let mut files = self.watchers_files(own);
            if own.is_script() {
                // The folded file has the runs before a requeue, and the steps before a long suspension.
                files.push(self.0.join(names::folded(&stem_of(own))));
            }
            let for_reading = deadline.halfway();
            let in_time = files.iter().take_while(|_| !for_reading.has_passed());
            // The verdict counts a report that cannot be read among the steps that were not seen.
            let reports = in_time.flat_map(|path| read(path).unwrap_or_default());
            let others = reports.filter(|other| own.is_script() || other.node() != own.node());
            JobVerdict::of(own, &others.map(NodeReport::without_details).collect_vec())
        };
        Some(retried(for_others, judge, JobVerdict::is_whole))
    }

    /// The nodes meet in pairs, as in a tournament. The first of a pair to end leaves a mark, and the second goes on to the
    /// next round. Making a file is the one thing on which all clients of a network file system agree at once.
    fn is_last(&self, own: &NodeReport, NodePosition { mut node, mut nodes, restarts }: NodePosition) -> bool {
        let (stem, step) = (stem_of(own), names::step(own));
        while nodes > 1 {
            let mark = self.0.join(format!(".{stem}.{restarts}.{step}.{nodes}.{}{}", node / 2, file::UNFINISHED));
            if node ^ 1 < nodes {
                if !file::create(&mark).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
                    return false;
                }
                let _ = fs::remove_file(mark);
            }
            (node, nodes) = (node / 2, nodes.div_ceil(2));
        }
        true
    }
}

/// The first result that is good, or the last one in time.
fn retried<T>(deadline: Deadline, attempt: impl Fn() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let mut pause = Duration::from_millis(20);
    loop {
        let (start, result) = (Instant::now(), attempt());
        if is_good(&result) || pause + start.elapsed() >= deadline.left() {
            return result;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(300));
    }
}

#[cfg(test)]
mod tests;
