//! Applying `subset=` to the allocation. Only domains that still hold an allowed CPU are counted.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::ids::{Cpu, CpuSet, Labels};
use crate::node::Node;
use crate::options::subset::{Attribute, Item, Level, Subset};
use crate::wording::quoted;

fn refusal(item: &Item, problem: impl std::fmt::Display) -> Error {
    Error::option("subset", format!("subset: {} {problem}", quoted(&item.text)))
}

fn with_attribute(node: &Node, item: &Item) -> Result<CpuSet> {
    let kinds = &node.core_kinds;
    let found = match item.attribute {
        None => return Ok(node.cpus.clone()),
        Some(Attribute::IntelCore) => kinds.get(..1),
        Some(Attribute::IntelAtom) => kinds.get(1..),
        Some(Attribute::Efficiency(level)) => kinds.len().checked_sub(level + 1).map(|kind| &kinds[kind..=kind]),
    };
    let found = found.filter(|kinds| !kinds.is_empty());
    let problem = || {
        refusal(
            item,
            format!("names a kind of core that this node lacks; it has {}", crate::wording::count(kinds.len(), "kind")),
        )
    };
    Ok(found.ok_or_else(problem)?.iter().map(|kind| &kind.cpus).collect())
}

/// `named` holds the domains of the levels that the subset names.
pub(super) fn apply(
    node: &Node,
    allowed: &CpuSet,
    subset: &Subset,
    named: &BTreeMap<Level, Vec<CpuSet>>,
) -> Result<CpuSet> {
    if let Some(item) = subset.items.iter().find(|item| named.get(&item.level).is_none_or(Vec::is_empty)) {
        return Err(refusal(item, "names a level that this node lacks; see `launch info`"));
    }
    let mut levels: Vec<(Level, &Vec<CpuSet>)> = named.iter().map(|(level, domains)| (*level, domains)).collect();
    // Sockets and cores enclose the levels inside them even when they are not named.
    for (level, domains) in [(Level::Socket, &node.packages), (Level::Core, &node.cores)] {
        if !subset.absolute && !named.contains_key(&level) {
            levels.push((level, domains));
        }
    }
    levels.sort_by_key(|(level, domains)| (domains.len(), *level));

    let in_order = node.logical_cores().into_iter().flat_map(CpuSet::iter).filter(|&cpu| allowed.contains(cpu));
    let mut groups: Vec<Vec<Cpu>> = vec![in_order.collect()];
    for (level, domains) in &levels {
        let labels = Labels::new(*domains);
        let items: Vec<&Item> = subset.items.iter().filter(|item| item.level == *level).collect();
        let split: Vec<Vec<Vec<Cpu>>> = groups.iter().map(|cpus| split_by(cpus, &labels)).collect();
        groups = if items.is_empty() { split.concat() } else { select(node, &split, &items)? };
        if subset.absolute {
            groups = vec![groups.concat()];
        }
    }
    Ok(groups.into_iter().flatten().collect())
}

/// The CPUs of each domain, in order of first appearance.
fn split_by(cpus: &[Cpu], labels: &Labels) -> Vec<Vec<Cpu>> {
    let parts = (0..cpus.len()).into_group_map_by(|&place| labels.of(cpus[place]));
    parts.into_values().sorted().map(|places| places.iter().map(|&place| cpus[place]).collect()).collect()
}

/// From each enclosing domain, the inner ones that the items ask for. One enclosing domain with enough is enough.
fn select(node: &Node, enclosing: &[Vec<Vec<Cpu>>], items: &[&Item]) -> Result<Vec<Vec<Cpu>>> {
    let mut chosen = Vec::new();
    for item in items {
        let kind = with_attribute(node, item)?;
        let mut most = 0;
        for inner in enclosing {
            let candidates = || inner.iter().filter(|cpus| kind.contains(cpus[0]));
            most = most.max(candidates().count());
            chosen.extend(candidates().skip(item.offset).take(item.count.unwrap_or(usize::MAX)).cloned());
        }
        if item.count.unwrap_or(1).saturating_add(item.offset) > most {
            return Err(refusal(item, format!("asks for more than the {most} that the allocation has at that level")));
        }
    }
    Ok(chosen)
}
