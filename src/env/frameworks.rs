//! When a variable that a preset or the site supplies for PyTorch or JAX would harm a task, and is withheld.

use super::RankView;
use crate::wording::count;

const RANK_VARIABLES: [&str; 4] = ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"];

impl RankView<'_> {
    fn is_lone(self) -> bool {
        self.world().is_some_and(|world| world.size == Some(1))
    }

    /// A lone task with several GPUs is left to start a worker for each GPU, which it would not do as a rank.
    fn is_lone_with_gpus(self) -> bool {
        self.is_lone() && self.share.gpus.len() > 1
    }
}

pub(super) fn withholds(view: RankView<'_>, name: &str) -> bool {
    let program = &view.task.program;
    match name {
        _ if RANK_VARIABLES.contains(&name) && view.is_lone_with_gpus() => true,
        // Lightning takes LOCAL_RANK to mean that its other workers have been started.
        "LOCAL_RANK" => view.is_lone() && !program.needs_local_rank,
        // Lightning's counts describe the ranks of this launch, and not workers that its tasks start.
        "PL_TRAINER_NUM_NODES" | "PL_TRAINER_DEVICES" => view.is_lone() || program.starts_workers(),
        // Only ranks need this variable to find each other, and it would keep a Mac from its GPU.
        "ACCELERATE_USE_CPU" => view.is_lone() && program.torchrun.is_none(),
        // JAX would prefer the port in this address to the user's.
        "JAX_COORDINATOR_ADDRESS" => view.task.inherited.users.has("JAX_COORDINATOR_PORT"),
        _ => false,
    }
}

pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let is_supplied = view.options.variables.iter().any(|variable| variable.name == "RANK");
    let is_settled = view.task.inherited.users.has("RANK") || view.task.program.starts_workers();
    (is_supplied && !is_settled && view.is_lone_with_gpus()).then(|| {
        format!(
            "the task is alone with {}, so it gets no RANK or WORLD_SIZE and may start workers of its own; if the \
            program starts none, ask for a task for each GPU, or run it with torchrun",
            count(view.share.gpus.len(), "GPU")
        )
    })
}
