//! The names of reports' files, by which a job's are found without reading any.
//!
//! A watcher's file is `JOB.CLUSTER.NODE.STEP.RANDOM.json`. The user's store keeps those in the folder `JOB.CLUSTER.d`
//! until they are folded into `JOB.CLUSTER.json`. JOB is the job's id, or `ARRAY_TASK_ID` for a task of an array.

use crate::report::{JobName, NodeReport};

/// What a file's name says.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    /// `JOB.CLUSTER`
    pub stem: &'a str,
    /// The step of a watcher's file, or the word `batch`.
    pub step: Option<&'a str>,
}

fn word(text: &str) -> String {
    text.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

pub fn stem(job: &JobName) -> String {
    let array = job.array_id.zip(job.array_task).map(|(array, task)| format!("{array}_{task}_")).unwrap_or_default();
    format!("{array}{}.{}", job.id, word(job.cluster.as_deref().unwrap_or("slurm")))
}

/// The folder of a running job in the user's store.
pub fn folder(stem: &str) -> String {
    format!("{stem}.d")
}

/// The file of an ended job in the user's store.
pub fn folded(stem: &str) -> String {
    format!("{stem}.json")
}

pub fn step(report: &NodeReport) -> String {
    report.step().map_or("batch".into(), |step| step.to_string())
}

/// Without its suffix. `random` stays the same for one watcher.
pub fn of_report(report: &NodeReport, random: &str) -> String {
    match &report.job {
        Some(job) => format!("{}.{}.{}.{random}", stem(job), word(report.node()), step(report)),
        None => format!("{}.{random}", word(&report.host)),
    }
}

impl<'a> Name<'a> {
    /// `None` for any file that is not a job's.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (job, cluster, step) = match Vec::from_iter(name.split('.'))[..] {
            [job, cluster, "json" | "d"] => (job, cluster, None),
            [job, cluster, _, step, _, "json"] => (job, cluster, Some(step)),
            _ => return None,
        };
        let is_job = job.split('_').all(|number| number.parse::<u32>().is_ok());
        is_job.then(|| Self { stem: &name[..job.len() + 1 + cluster.len()], step })
    }

    /// Whether `wanted` is the id of its job, of its array, or of its task as Slurm writes that.
    pub fn is_of(self, wanted: &str) -> bool {
        let job = self.stem.split('.').next().unwrap_or_default();
        job.rsplit('_').next() == Some(wanted) || job.strip_prefix(wanted).is_some_and(|rest| rest.starts_with('_'))
    }
}
