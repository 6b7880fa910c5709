//! A plan for people: the table, the map, the variables and the notes.

use cpu_config::Placement;
use cpu_config::decide::Rank;
use cpu_config::env::Variable;

use super::map::Map;
use super::table::table;
use crate::output::{uses_colour, wrapped};

/// Our own records say nothing that the table does not.
fn variables(placement: &Placement, rank: usize) -> impl Iterator<Item = (String, Variable)> {
    placement.variables(rank).into_iter().filter(|variable| !variable.name.contains("CPU_CONFIG_")).map(|variable| {
        match &variable.value {
            Some(value) => (format!("{}={}", variable.name, value.to_string_lossy()), variable),
            None => (format!("{} is unset", variable.name), variable),
        }
    })
}

pub fn write(placement: &Placement, ranks: &[Rank], map: &Map, explain: bool) -> String {
    let row = |rank: &Rank| {
        let memory = format!("{} {}", rank.memory_policy, rank.memory_nodes);
        [
            rank.local_rank.to_string(),
            rank.role.clone().unwrap_or_default(),
            rank.cpus.to_string(),
            rank.helper_cpus.to_string(),
            rank.threads.to_string(),
            memory,
            rank.gpu_list(),
            rank.nics.join(","),
        ]
    };
    let mut parts = vec![
        table(["RANK", "ROLE", "CPUS", "HELPERS", "THREADS", "MEMORY", "GPUS", "NICS"], ranks.iter().map(row)),
        map.text(uses_colour()),
    ];
    if explain {
        parts.push(placement.decision().explain().iter().map(|line| wrapped("", line)).collect());
        for rank in ranks.iter().map(|rank| rank.local_rank) {
            let reasons =
                variables(placement, rank).map(|(change, variable)| format!("{change} ({})", variable.reason));
            let lines = placement.explain_rank(rank).into_iter().chain(reasons).map(|line| wrapped("  - ", &line));
            parts.push(format!("Rank {rank}:\n{}", lines.collect::<String>()));
        }
    } else {
        let rank = placement.local_rank();
        let lines: String = variables(placement, rank).map(|(change, _)| wrapped("  ", &change)).collect();
        if !lines.is_empty() {
            parts.push(format!("Variables of rank {rank}:\n{lines}"));
        }
    }
    let rules = placement.decision().options().rules.join(", ");
    if !rules.is_empty() {
        parts.push(wrapped("Site rules that match: ", &rules));
    }
    parts.push(placement.notes().iter().map(|note| wrapped("note: ", note)).collect());
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}
