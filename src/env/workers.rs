//! torchrun starts each worker with `PYTHON_EXEC`, so the wrapper there places them within the task's share.

use super::{Changes, RankView, record};
use crate::job::record::{PYTHON, WORKERS};

const VARIABLE: &str = "PYTHON_EXEC";

impl RankView<'_> {
    pub(super) fn places_workers(self) -> bool {
        self.options.places_workers(self.job.asked, &self.task.program)
    }
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let Some(launch) = view.task.launch.as_ref() else { return };
    let reason = "so that torchrun's workers are placed";
    if let Some(python) = changes.current(VARIABLE).map(ToOwned::to_owned) {
        changes.set(PYTHON, python, reason);
    }
    changes.set(VARIABLE, launch, reason);
    let verbose = if view.options.verbose { ",verbose" } else { "" };
    changes.set(WORKERS, format!("{},workers=auto{verbose}", record::lasting_options(view)), reason);
}

pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let note =
        "torchrun's workers share the task's cores, since launch is not on PATH here; install it, or add workers=off";
    (view.places_workers() && view.task.launch.is_none()).then(|| note.into())
}
