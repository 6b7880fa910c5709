//! A profile of Snakemake's, with the request of each rule.

use cpu_config_monitor::report::{Amount, Per};
use cpu_config_monitor::summary::CommonRequest;
use cpu_config_monitor::summary::kinds::Kind;
use itertools::Itertools;

/// The text of a `config.yaml`.
pub fn profile(kinds: &[Kind<'_>]) -> Result<String, String> {
    let rules = kinds.iter().rev().filter(|kind| kind.latest.name.rule.is_some()).unique_by(|kind| kind.name());
    let rules = rules.sorted_by_key(|kind| kind.name()).collect_vec();
    if rules.is_empty() {
        let how = "run Snakemake with --executor slurm, and with CPU_CONFIG=watch in its environment";
        return Err(format!("none of these jobs is a finished Snakemake rule; {how}"));
    }
    let (mut remarks, mut threads, mut resources) = (String::new(), String::new(), String::new());
    for kind in rules {
        let (name, CommonRequest { request, withheld }) = (key(kind.name()), kind.request());
        if let Some(withheld) = withheld {
            let what = if request.mem_mib.is_some() { "its threads and its runtime" } else { "its request" };
            remarks += &format!("# {name} keeps {what}, because {}.\n", withheld.reason());
        }
        // Memory for each CPU holds only with the CPUs for which it was worked out.
        let is_memory_per_cpu = request.memory.is_some_and(|memory| memory.per == Per::Cpu);
        if let Some(Amount { count, per: Per::Task }) = request.cpus
            && (withheld.is_none() || is_memory_per_cpu)
        {
            threads += &format!("  {name}: {count}\n");
        }
        // The executor ignores mem_mb where a rule has mem_mb_per_cpu, and has no resource for memory per GPU.
        let mut entries = match request.memory {
            Some(Amount { count, per: Per::Cpu }) => format!("    mem_mb_per_cpu: {count}\n"),
            Some(Amount { count, per: Per::Node }) => format!("    mem_mb: {count}\n"),
            _ => String::new(),
        };
        // Some releases read a bare number as seconds.
        entries.extend(request.minutes.map(|minutes| format!("    runtime: {minutes}m\n")));
        resources += &section(&format!("  {name}"), &entries);
    }
    let sections = section("set-threads", &threads) + &section("set-resources", &resources);
    // Snakemake refuses a file of remarks alone.
    Ok(remarks + if sections.is_empty() { "{}\n" } else { &sections })
}

/// Snakemake takes a section for a flag, and refuses one without a value.
fn section(key: &str, entries: &str) -> String {
    if entries.is_empty() { String::new() } else { format!("{key}:\n{entries}") }
}

/// A rule's name is quoted only where YAML would take it for something else than text.
fn key(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*name.to_lowercase());
    if is_plain { name.into() } else { serde_json::Value::from(name).to_string() }
}
