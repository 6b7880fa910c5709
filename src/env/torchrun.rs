//! What torchrun is told: where to meet, how many workers to start, and to start them through `launch`. That is the
//! interpreter in `PYTHON_EXEC`, and places each worker within the task's share.

use super::{Changes, RankView, record};
use crate::job::record::{PYTHON, WORKERS};
use crate::job::{NodePosition, OwnRendezvous, Torchrun};

const INTERPRETER: &str = "PYTHON_EXEC";

impl<'a> RankView<'a> {
    pub(super) fn places_workers(self) -> bool {
        self.options.places_workers(self.job.asked, &self.task.program)
    }

    /// The task's torchrun, if the options want that set up and it is the only one on its node.
    fn torchrun(self) -> Option<&'a Torchrun> {
        let (_, local_size) = self.local_position();
        if self.options.supplies_master_address && local_size == 1 { self.task.program.torchrun.as_ref() } else { None }
    }

    /// The nodes of the task's launch, if that has one task on each.
    fn torchruns_nodes(self) -> Option<NodePosition> {
        let tasks = self.world()?.size?;
        if tasks == 1 {
            return Some(NodePosition::ALONE);
        }
        self.task.rendezvous.position.filter(|position| position.nodes == tasks)
    }
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    set_interpreter(view, changes);
    set_rendezvous(view, changes);
}

fn set_interpreter(view: RankView<'_>, changes: &mut Changes<'_>) {
    let Some(launch) = view.task.launch.as_ref() else { return };
    let reason = "so that torchrun's workers are placed";
    if let Some(python) = changes.current(INTERPRETER).map(ToOwned::to_owned) {
        changes.set(PYTHON, python, reason);
    }
    changes.set(INTERPRETER, launch, reason);
    let verbose = if view.options.verbose { ",verbose" } else { "" };
    changes.set(WORKERS, format!("{},workers=off{verbose}", record::lasting_options(view)), reason);
}

/// torchrun weighs its flags against these variables one by one, and a mixture can hang. So it gets all or none.
fn set_rendezvous(view: RankView<'_>, changes: &mut Changes<'_>) {
    let Some(torchrun) = view.torchrun().filter(|torchrun| torchrun.own_rendezvous.is_none()) else { return };
    if Torchrun::OVERRULING_VARIABLES.iter().any(|name| changes.users.has(name)) {
        return;
    }
    let (Some(position), Some((head, port))) = (view.torchruns_nodes(), view.endpoint()) else { return };
    let reason = "in place of torchrun's flag";
    changes.offer("PET_NNODES", position.nodes.to_string(), false, reason);
    changes.offer("PET_NODE_RANK", position.rank.to_string(), false, reason);
    // torchrun itself ignores the usual two variables.
    for (name, ours) in [("MASTER_ADDR", head), ("MASTER_PORT", port)] {
        let value = changes.current(name).map_or(ours.into(), ToOwned::to_owned);
        changes.offer(&format!("PET_{name}"), value, false, reason);
    }
    if !view.share.gpus.is_empty() {
        // With this word torchrun counts the GPUs that the script has left it.
        let workers = if torchrun.picks_gpus { "gpu".into() } else { view.share.gpus.len().to_string() };
        changes.offer("PET_NPROC_PER_NODE", workers, false, "a worker of torchrun for each GPU");
    }
}

/// Why torchrun is left to its own flags, where that follows from the script.
pub(super) fn reason(view: RankView<'_>) -> Option<String> {
    let (OwnRendezvous::Given(cause) | OwnRendezvous::Hidden(cause)) = view.torchrun()?.own_rendezvous.as_ref()?;
    Some(format!("{cause}, so cpu-config does not set its number of nodes or workers"))
}

pub(super) fn rendezvous_note(view: RankView<'_>) -> Option<String> {
    let flags = "--nnodes, --node-rank, --master-addr and --nproc-per-node";
    match view.torchrun()?.own_rendezvous {
        Some(OwnRendezvous::Given(_)) => None,
        Some(OwnRendezvous::Hidden(_)) => {
            Some(format!("{}; you need do nothing if its own flags give those", reason(view)?))
        }
        None if view.torchruns_nodes().is_some() && view.endpoint().is_some() => None,
        None => Some(format!(
            "torchrun is not set up, since that needs one task on each node and a known first node; give it {flags}"
        )),
    }
}

pub(super) fn interpreter_note(view: RankView<'_>) -> Option<String> {
    let note =
        "torchrun's workers share the task's cores, since launch is not on PATH here; install it, or add workers=off";
    // A preset prepares for a torchrun that we may not see, but most of its tasks run none.
    let is_expected = view.task.program.torchrun.is_some() || !view.options.is_presets("workers");
    (view.places_workers() && is_expected && view.task.launch.is_none()).then(|| note.into())
}
