//! Where a launch meets: on this node if all its ranks are here, and otherwise where its launcher says.

use super::{Identity, Launcher, outer_launcher, slurm, world};
use crate::environ::Environ;
use crate::job::{Endpoint, LaunchId, NodePosition, Rendezvous};

const LOOPBACK: &str = "127.0.0.1";

/// The ranks that meet are those that [`world`] counts. So copies that each of several tasks has started meet where
/// those tasks do.
pub(super) fn of(identity: &Identity, environ: &Environ) -> Rendezvous {
    let is_local = world(identity, environ).and_then(|world| world.size) == Some(identity.size);
    let told = match outer_launcher(identity, environ) {
        Some((launcher, is_its_rank)) if is_its_rank || !is_local => (launcher.rendezvous)(launcher, environ),
        _ => Rendezvous::default(),
    };
    if !is_local || told.endpoint.is_some() {
        return told;
    }
    let endpoint = identity.common_pid.map(|pid| Endpoint::OnHead {
        host: slurm::own_node(environ).unwrap_or_default(),
        address: Some(LOOPBACK.into()),
        launch: LaunchId { job: slurm::variables::job_id(environ).unwrap_or(0), number: pid },
    });
    Rendezvous { endpoint, position: Some(NodePosition::ALONE) }
}

/// An MPI launcher on several nodes of a Slurm job, whose launch has this `number` in the job. It names no nodes, but
/// fills the job's in order unless it is told otherwise. So each rank holds its own place to that order.
pub(super) fn in_jobs_order(launcher: &Launcher, environ: &Environ, number: Option<u32>) -> Rendezvous {
    let read = || {
        let (rank, size) = launcher.rank_and_size(environ);
        let local_rank = environ.number(launcher.rank_variable(environ)?).ok()??;
        let (rank, size, local_size) = (rank?, size?, (launcher.size)(environ).ok()??.max(1));
        let (host, in_job) = slurm::head::place_in_job(environ)?;
        let is_in_order = local_rank > 0 || (rank == 0) == (in_job.rank == 0) && rank >= in_job.rank;
        let launch = LaunchId { job: slurm::variables::job_id(environ)?, number: number? };

        // The count of nodes follows only where all have as many ranks, dealt in blocks or in turn.
        let nodes = size / local_size;
        let is_even = size % local_size == 0
            && (in_job.rank + 1..=in_job.nodes).contains(&nodes)
            && [in_job.rank * local_size + local_rank, local_rank * nodes + in_job.rank].contains(&rank);
        (is_in_order && size > local_size).then(|| Rendezvous {
            endpoint: Some(Endpoint::OnHead { host, address: None, launch }),
            position: is_even.then_some(NodePosition { rank: in_job.rank, nodes }),
        })
    };
    read().unwrap_or_default()
}
