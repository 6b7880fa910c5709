//! Kinds of core on hybrid processors.

use super::Node;
use crate::ids::CpuSet;

/// Cores of one speed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreKind {
    /// `performance`, `efficiency` or `low-power`.
    pub name: &'static str,
    /// Their CPUs.
    pub cpus: CpuSet,
}

/// Names sets of CPUs that come fastest first.
pub(crate) fn name_kinds(kinds: impl IntoIterator<Item = CpuSet>) -> Vec<CoreKind> {
    let names = ["performance", "efficiency"].into_iter().chain(std::iter::repeat("low-power"));
    kinds.into_iter().filter(|cpus| !cpus.is_empty()).zip(names).map(|(cpus, name)| CoreKind { name, cpus }).collect()
}

/// Groups CPUs by top frequency or capacity, fastest first. Favoured cores turbo a little higher than their like, so
/// speeds within 15% of a kind's fastest are that kind.
pub(crate) fn group_by_speed(mut speeds: Vec<(u64, CpuSet)>) -> Vec<CpuSet> {
    speeds.sort_by_key(|(speed, _)| std::cmp::Reverse(*speed));
    let mut kinds: Vec<(u64, Vec<&CpuSet>)> = Vec::new();
    for (speed, cpus) in &speeds {
        match kinds.last_mut() {
            Some((top, members)) if *top == *speed || u128::from(*speed) * 100 > u128::from(*top) * 85 => {
                members.push(cpus)
            }
            _ => kinds.push((*speed, vec![cpus])),
        }
    }
    kinds.into_iter().map(|(_, members)| members.into_iter().collect()).collect()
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
