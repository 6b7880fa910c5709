//! How many threads a rank will run. Its variables, its report and the notes all take the count from here.

use super::{RankView, supplied};
use crate::job::{Cause, OwnThreads, Torchrun};
use crate::options::{Count, Workers};
use crate::wording::count;

const VARIABLE: &str = "OMP_NUM_THREADS";

impl RankView<'_> {
    pub fn threads(self) -> usize {
        self.threads_by_variable().unwrap_or(self.planned_threads())
    }

    /// Whether the rank is told how many threads to run. Without a count, runtimes start one for each CPU of the mask.
    pub(super) fn gets_thread_count(self) -> bool {
        let is_lone_and_unasked = !self.job.asked && self.job.size == 1 && self.options.origin("threads").is_none();
        let has_own_threads = self.task.program.own_threads.is_some() || self.may_start_workers();
        let is_welcome = !has_own_threads || self.options.has_users_threads();
        self.options.threads != Count::Off && !is_lone_and_unasked && is_welcome
    }

    /// Whether the rank should be left to count for itself, since workers of its own would each inherit our counts.
    pub(super) fn may_start_workers(self) -> bool {
        let is_unknown = matches!(self.task.program.own_threads, Some(OwnThreads::Unknown(_)));
        self.task.program.starts_workers() || is_unknown || self.python_with_gpus().is_some()
    }

    /// Inference servers and their like start a worker for each GPU, and no table can know them all.
    fn python_with_gpus(self) -> Option<Cause> {
        let (python, gpus) = (self.task.program.runs_python.as_ref()?, self.share.gpus.len());
        (gpus > 1).then(|| format!("{python}, which may start a worker for each of its {gpus} GPUs"))
    }

    /// Whether the rank may be told how many CPUs it has. A launcher's workers would each take them all for their own.
    pub(super) fn gets_cpu_count(self) -> bool {
        self.options.threads != Count::Off && !self.may_start_workers()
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

/// Why the rank gets no thread count, where that follows from its script.
pub(super) fn withheld_reason(view: RankView<'_>) -> Option<String> {
    if view.gets_thread_count() || view.options.threads == Count::Off {
        return None;
    }
    let (cause, chooser) = match &view.task.program.own_threads {
        Some(OwnThreads::Workers(cause) | OwnThreads::Managed(cause)) => (cause.clone(), "its workers"),
        Some(OwnThreads::Flag(cause)) => (cause.clone(), "that flag"),
        Some(OwnThreads::Unknown(cause)) => (cause.clone(), "the program"),
        None => (view.python_with_gpus()?, "those workers"),
    };
    Some(format!(
        "{cause}, so the thread count is left to {chooser}; you need do nothing, but threads=N sets {VARIABLE} anyway"
    ))
}

pub(super) fn withheld_note(view: RankView<'_>) -> Option<String> {
    // What follows only from a line in a file is always said.
    let is_plain = |torchrun: &Torchrun| torchrun.is_command || view.options.workers == Workers::On;
    let is_settled = view.places_workers() && view.task.program.torchrun.as_ref().is_some_and(is_plain)
        || view.task.inherited.users.has(VARIABLE);
    if is_settled { None } else { withheld_reason(view) }
}

pub(super) fn excess_note(view: RankView<'_>) -> Option<String> {
    let (threads, cpus) = (view.threads(), view.share.cpus.len());
    (threads > cpus).then(|| {
        let source = if view.threads_by_variable().is_some() { VARIABLE } else { "threads=" };
        format!("{source} asks for {threads} threads, but a rank has {}; lower it or leave it out", count(cpus, "CPU"))
    })
}
