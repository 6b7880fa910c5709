//! The variables that say where the ranks meet.

use super::{Changes, RankView};
use crate::job::Endpoint;
use crate::job::record::{RENDEZVOUS, fact_variable};

impl RankView<'_> {
    /// The head's address and the port.
    pub(super) fn endpoint(self) -> Option<(String, String)> {
        Some(match self.task.rendezvous.endpoint.as_ref()? {
            Endpoint::Given { address, port } => (address.clone(), port.clone()),
            Endpoint::OnHead { host, address, launch } => {
                (self.options.head.address(host, address.as_deref()), launch.port(&self.options.ports.0).to_string())
            }
        })
    }

    /// Each of [`RENDEZVOUS`] with its value, where that is known.
    pub(super) fn rendezvous(self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let (head, port) = self.endpoint().unzip();
        let position = self.task.rendezvous.position;
        let (nodes, node_rank) =
            position.map(|position| (position.nodes.to_string(), position.rank.to_string())).unzip();
        RENDEZVOUS.into_iter().zip([head, port, nodes, node_rank])
    }
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    for (name, value) in view.rendezvous() {
        if let Some(value) = value
            && view.job.asked
        {
            changes.set(&fact_variable(name), value, "where the ranks meet, for scripts");
        }
    }
}
