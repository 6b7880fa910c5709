//! Where the ranks of a launch meet. Each rank works that out alone, from what its launcher has told it.

use std::ops::RangeInclusive;

/// A part that the launcher does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rendezvous {
    pub endpoint: Option<Endpoint>,
    pub position: Option<NodePosition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// The launcher has chosen the endpoint.
    Given { address: String, port: String },
    /// The endpoint is on the *head*, the node of rank 0. `address` is `None` where the node's name serves as one.
    OnHead { host: String, address: Option<String>, launch: LaunchId },
}

/// This node's number among the nodes of a launch, of which the head is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodePosition {
    pub rank: usize,
    pub nodes: usize,
}

/// An id that is the same on all the nodes of a launch, and different for others that run meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchId {
    pub job: u32,
    /// 0 for the job itself.
    pub number: u32,
}

impl Rendezvous {
    /// Looks up the head's address, unless that is known.
    pub fn resolve(&mut self, address_of: impl FnOnce(&str) -> Option<String>) {
        if let Some(Endpoint::OnHead { host, address: address @ None, .. }) = &mut self.endpoint {
            *address = address_of(host);
        }
    }
}

impl NodePosition {
    pub const ALONE: Self = Self { rank: 0, nodes: 1 };
}

impl LaunchId {
    /// A job's launches take consecutive ports. The next job starts a golden section of the range further on, which keeps
    /// any run of jobs as far apart as can be, and visits every port before it repeats one.
    pub fn port(self, ports: &RangeInclusive<u16>) -> u16 {
        let size = ports.len() as u64;
        let stride =
            (size * 618_034 / 1_000_000..).find(|&stride| greatest_common_divisor(stride, size) == 1).unwrap_or(1);
        ports.start() + ((u64::from(self.job) * stride + u64::from(self.number)) % size) as u16
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, iproduct};

    use super::*;

    #[test]
    fn neighbouring_jobs_and_their_steps_share_no_port() {
        let distinct = |ports: RangeInclusive<u16>, jobs: u32, launches: u32| {
            let all = iproduct!(4_000_000..4_000_000 + jobs, 0..launches);
            all.map(|(job, number)| LaunchId { job, number }.port(&ports))
                .filter(|port| ports.contains(port))
                .unique()
                .count()
        };
        assert_eq!(distinct(20_000..=26_764, 6765, 1), 6765);
        assert_eq!(distinct(20_000..=26_764, 1, 6765), 6765);
        assert_eq!(distinct(20_000..=26_764, 64, 40), 64 * 40);
        assert_eq!([distinct(5000..=5009, 10, 1), distinct(65_535..=65_535, 3, 3)], [10, 1]);
    }
}
