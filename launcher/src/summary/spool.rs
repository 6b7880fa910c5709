//! The reports that were found, gathered by job. A site's would not fit in memory, so they wait in a temporary file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use cpu_config_monitor::report::{JobName, NodeReport};
use cpu_config_monitor::summary::{Job, Jobs};
use cpu_config_monitor::verdict::{JobVerdict, State};
use tempfile::SpooledTempFile;

use super::selection::Selection;

/// Up to this many bytes need no file.
const MOST_IN_MEMORY: usize = 8 << 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    id: u32,
    /// Jobs of two users or clusters may have one id.
    owner: usize,
    offset: u64,
    length: usize,
}

pub struct Spool {
    file: RefCell<SpooledTempFile>,
    length: u64,
    entries: Vec<Entry>,
    /// A number for each pair of a user and a cluster.
    owners: HashMap<(Option<String>, Option<String>), usize>,
    /// The entries of each job, by its number.
    jobs: Vec<Range<usize>>,
}

impl Spool {
    pub fn new() -> Self {
        let file = RefCell::new(SpooledTempFile::new(MOST_IN_MEMORY));
        Self { file, length: 0, entries: Vec::new(), owners: HashMap::new(), jobs: Vec::new() }
    }

    pub fn add(&mut self, job: &JobName, report: &NodeReport) -> io::Result<()> {
        let (bytes, next_owner) = (serde_json::to_vec(report)?, self.owners.len());
        self.file.get_mut().write_all(&bytes)?;
        let owner = *self.owners.entry((job.user.clone(), job.cluster.clone())).or_insert(next_owner);
        self.entries.push(Entry { id: job.id, owner, offset: self.length, length: bytes.len() });
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// Judges each job, once all reports have been added.
    pub fn jobs(&mut self, selection: &Selection, now_ms: u64) -> io::Result<Jobs> {
        self.entries.sort_unstable();
        let (mut jobs, mut start) = (Jobs::default(), 0);
        for entries in self.entries.chunk_by(|a, b| (a.id, a.owner) == (b.id, b.owner)) {
            let reports = self.read(entries)?;
            let verdict = JobVerdict::of(&reports[0], &reports[1..]);
            let is_running = verdict.state(now_ms) == State::Running;
            let end_ms = if is_running { u64::MAX } else { reports.iter().map(NodeReport::end_ms).max().unwrap_or(0) };
            if selection.admits(verdict.job.as_ref(), end_ms) {
                jobs.add(verdict, now_ms);
                self.jobs.push(start..start + entries.len());
            }
            start += entries.len();
        }
        jobs.sort();
        Ok(jobs)
    }

    pub fn reports(&self, job: &Job) -> io::Result<Vec<NodeReport>> {
        self.read(&self.entries[self.jobs[job.number].clone()])
    }

    pub fn verdict(&self, job: &Job) -> io::Result<JobVerdict> {
        self.reports(job).map(|reports| JobVerdict::of(&reports[0], &reports[1..]))
    }

    fn read(&self, entries: &[Entry]) -> io::Result<Vec<NodeReport>> {
        let (mut file, mut reports) = (self.file.borrow_mut(), Vec::new());
        for entry in entries {
            let mut bytes = vec![0; entry.length];
            file.seek(SeekFrom::Start(entry.offset))?;
            file.read_exact(&mut bytes)?;
            reports.push(serde_json::from_slice(&bytes)?);
        }
        Ok(reports)
    }
}
