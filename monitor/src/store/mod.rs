//! The user's store: a folder that all of a job's nodes can reach, in which their reports meet.
//!
//! Each watcher keeps a file of its own there. Whoever ends the job reads them all, prints the verdict, and folds them
//! into one file.

pub mod file;
pub mod names;
mod upkeep;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use itertools::Itertools;
use names::Name;

use crate::report::NodeReport;
use crate::slurm::NodePosition;
use crate::verdict::JobVerdict;

#[derive(Clone)]
pub struct Store(pub PathBuf);

impl Store {
    /// The names of its files.
    fn list(&self) -> Vec<String> {
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    /// The files to read for all jobs, or for one. A job's folded file comes last, since it may appear meanwhile.
    pub fn files(&self, job: Option<&str>) -> Vec<PathBuf> {
        let all = self.list();
        let names = all.iter().filter_map(|text| Some((text, Name::parse(text)?)));
        let (wanted, stems): (Vec<_>, Vec<_>) = names
            .filter(|(_, name)| job.is_none_or(|job| name.is_of(job)))
            .map(|(text, name)| (name.step.map(|_| text.clone()), names::folded(name.stem)))
            .unzip();
        wanted.into_iter().flatten().chain(stems.into_iter().unique()).map(|name| self.0.join(name)).collect()
    }

    fn read(&self, name: &str) -> Vec<NodeReport> {
        let text = fs::read_to_string(self.0.join(name)).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The watchers' files of the script's whole job, or of a step.
    fn fellows(&self, own: &NodeReport) -> Vec<String> {
        let (stem, step) = (own.job.as_ref().map(names::stem).unwrap_or_default(), names::step(own));
        let is_fellow =
            |name: Name<'_>| name.stem == stem && name.step.is_some_and(|other| own.is_script() || other == step);
        // A network file system reads a folder anew once this node has changed it.
        let mark = self.0.join(format!(".{}{}", file::random_word(), file::UNFINISHED));
        let _ = file::create(&mark).and_then(|_| fs::remove_file(&mark));
        self.list().into_iter().filter(|name| Name::parse(name).is_some_and(is_fellow)).collect()
    }

    /// The verdict, if this watcher is the one to give it. `own` is its last report, which it has stored already.
    ///
    /// A script ends last, and so gives its job's. For a step on its own, that falls to the node that ends last. The first
    /// node leaves it to that only if it finds that all the others can reach the store.
    pub fn conclude(&self, own: &NodeReport, position: NodePosition, deadline: Instant) -> Option<JobVerdict> {
        let has_others =
            own.job.as_ref().is_some_and(|job| !job.unseen_nodes.is_empty()) && (own.is_script() || position.nodes > 1);
        if position.node == 0 && !has_others {
            return Some(JobVerdict::of(own, &[]));
        }
        let have_all_come =
            || retried(deadline, || self.fellows(own).len(), |&files| files >= position.nodes) >= position.nodes;
        if position.nodes > 1 && (position.node > 0 || have_all_come()) && !self.is_last(own, position) {
            return None;
        }
        let judge = || {
            // The steps before a long suspension have been folded meanwhile.
            let folded = own.job.iter().filter(|job| job.is_batch).map(|job| names::folded(&names::stem(job)));
            let names = [self.fellows(own), folded.collect()].concat();
            let in_time = names.iter().take_while(|_| Instant::now() < deadline + Duration::from_millis(100));
            let others = in_time.flat_map(|name| self.read(name)).filter(|other| other.node() != own.node());
            JobVerdict::of(own, &others.map(NodeReport::without_details).collect_vec())
        };
        Some(retried(deadline, judge, JobVerdict::is_whole))
    }

    /// The nodes meet in pairs, as in a tournament. The first of a pair to end leaves a mark, and the second goes on to the
    /// next round. Making a file is the one thing on which all clients of a network file system agree at once.
    fn is_last(&self, own: &NodeReport, NodePosition { mut node, mut nodes, restarts }: NodePosition) -> bool {
        let stem = own.job.as_ref().map(names::stem).unwrap_or_default();
        while nodes > 1 {
            let mark = self.0.join(format!(
                ".{stem}.{restarts}.{}.{nodes}.{}{}",
                names::step(own),
                node / 2,
                file::UNFINISHED
            ));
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
fn retried<T>(deadline: Instant, attempt: impl Fn() -> T, is_good: impl Fn(&T) -> bool) -> T {
    let mut pause = Duration::from_millis(20);
    loop {
        let (start, result) = (Instant::now(), attempt());
        if is_good(&result) || Instant::now() + pause + start.elapsed() >= deadline {
            return result;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(300));
    }
}

#[cfg(test)]
mod tests;
