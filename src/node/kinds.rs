//! Kinds of core on hybrid processors.

use super::Node;
use crate::ids::CpuSet;

/// Cores of one speed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreKind {
    /// `performance`, `efficiency` or `low-power`.
    pub name: &'static str,
    /// The CPUs of the cores of this kind.
    pub cpus: CpuSet,
}

/// Names sets of CPUs that come fastest first.
pub fn name_kinds(kinds: impl IntoIterator<Item = CpuSet>) -> Vec<CoreKind> {
    let names = ["performance", "efficiency"].into_iter().chain(std::iter::repeat("low-power"));
    kinds.into_iter().filter(|cpus| !cpus.is_empty()).zip(names).map(|(cpus, name)| CoreKind { name, cpus }).collect()
}

/// A kind of core is at least this many percent slower than the fastest core of the kind before it. Favoured cores, and
/// dies without stacked cache, turbo a little higher than their like.
const SLOWER_THAN_FASTEST: u64 = 15;
/// A kind is also this many percent slower than the slowest core of the kind before it. AMD's ranking of equal cores
/// shows as top frequencies that climb in steps of 3%, which add up to any distance but leave no gap.
const SLOWER_THAN_SLOWEST: u64 = 10;

/// Groups CPUs by top frequency or capacity, fastest first.
pub fn group_by_speed(mut speeds: Vec<(u64, CpuSet)>) -> Vec<CpuSet> {
    speeds.sort_by_key(|(speed, _)| std::cmp::Reverse(*speed));
    let mut kinds: Vec<Vec<(u64, CpuSet)>> = Vec::new();
    for (speed, cpus) in speeds {
        let is_slower = |than: u64, percent: u64| {
            speed < than && u128::from(speed) * 100 <= u128::from(than) * u128::from(100 - percent)
        };
        let is_apart = |kind: &[(u64, CpuSet)]| {
            is_slower(kind[0].0, SLOWER_THAN_FASTEST) && is_slower(kind[kind.len() - 1].0, SLOWER_THAN_SLOWEST)
        };
        match kinds.last_mut() {
            Some(kind) if !is_apart(kind) => kind.push((speed, cpus)),
            _ => kinds.push(vec![(speed, cpus)]),
        }
    }
    kinds.iter().map(|kind| kind.iter().map(|(_, cpus)| cpus).collect()).collect()
}

/// The node's kinds, covering every online CPU once. Efficiency cores without an L3, beside others with one, sit on a
/// slow island and are a kind of their own.
pub(super) fn complete(node: &Node) -> Vec<CoreKind> {
    let with_l3: CpuSet = node.l3_groups.iter().collect();
    let mut rest = node.cpus.clone();
    let mut kinds = Vec::new();
    for kind in &node.core_kinds {
        let cpus = kind.cpus.intersection(&rest);
        rest = rest.without(&cpus);
        if kinds.is_empty() {
            kinds.push(cpus);
        } else {
            kinds.extend([cpus.intersection(&with_l3), cpus.without(&with_l3)]);
        }
    }
    name_kinds(kinds.into_iter().chain([rest]))
}
