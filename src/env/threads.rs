//! How many threads a rank will run. Its variables, its report and the notes all take the count from here.

use super::{RankView, supplied};
use crate::job::OwnThreads;
use crate::options::Count;
use crate::wording::count;

const VARIABLE: &str = "OMP_NUM_THREADS";

impl RankView<'_> {
    pub fn threads(self) -> usize {
        self.threads_by_variable().unwrap_or(self.planned_threads())
    }

    /// Whether the rank is told how many threads to run. Without a count, runtimes start one for each CPU of the mask.
    pub(super) fn gets_thread_count(self) -> bool {
        let is_lone_and_unasked = !self.job.asked && self.job.size == 1 && self.options.origin("threads").is_none();
        let is_welcome = self.task.program.own_threads.is_none() || self.options.has_users_threads();
        self.options.threads != Count::Off && !is_lone_and_unasked && is_welcome
    }

    /// Whether the rank may be told how many CPUs it has. A launcher's workers would each take them all for their own.
    pub(super) fn gets_cpu_count(self) -> bool {
        self.options.threads != Count::Off && !self.task.program.starts_workers()
    }

    fn planned_threads(self) -> usize {
        match self.options.threads {
            Count::Exactly(threads) => threads,
            Count::Auto | Count::Off => self.share.threads,
        }
    }

    /// The count in an `OMP_NUM_THREADS` that the user, the site or a preset has set, if that is the one that holds.
    fn threads_by_variable(self) -> Option<usize> {
        if self.options.has_users_threads() {
            return None;
        }
        let from_site = || {
            let variable = supplied::applicable(self).filter(|variable| variable.name == VARIABLE).last()?;
            supplied::filled(variable, self, self.planned_threads()).map(Into::into)
        };
        let list = self.task.inherited.users.get(VARIABLE).or_else(from_site)?;
        list.split(',').next()?.trim().parse().ok().filter(|&threads| threads > 0)
    }
}

pub(super) fn withheld_note(view: RankView<'_>) -> Option<String> {
    let is_settled =
        view.options.threads == Count::Off || view.places_workers() || view.task.inherited.users.has(VARIABLE);
    match view.task.program.own_threads.as_ref().filter(|_| !is_settled && !view.gets_thread_count())? {
        OwnThreads::Workers(name) => Some(format!(
            "{VARIABLE} is not set, since each worker that {name} starts would inherit it; give threads=N or threads=off"
        )),
        OwnThreads::Managed | OwnThreads::Flag(_) => None,
    }
}

pub(super) fn excess_note(view: RankView<'_>) -> Option<String> {
    let (threads, cpus) = (view.threads(), view.share.cpus.len());
    (threads > cpus).then(|| {
        let source = if view.threads_by_variable().is_some() { VARIABLE } else { "threads=" };
        format!("{source} asks for {threads} threads, but a rank has {}; lower it or leave it out", count(cpus, "CPU"))
    })
}
