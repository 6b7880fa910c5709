//! The JSON of `plan` and `info`. Fields may be added; those that are here keep their meaning.

use std::collections::BTreeMap;

use cpu_config::Placement;
use cpu_config::decide::Rank;
use cpu_config::ids::CpuSet;
use cpu_config::node::{Cache, Gpu, Inventory, Nic, NumaNode, Processor, rails};
use serde::Serialize;
use serde_json::{Value, json};

const SCHEMA: u32 = 1;

#[derive(Default, Serialize)]
pub struct Plan<'a> {
    schema: u32,
    local_rank: Option<usize>,
    notes: Vec<String>,
    rules: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Vec<String>>,
    ranks: Vec<PlannedRank<'a>>,
}

#[derive(Serialize)]
struct PlannedRank<'a> {
    local_rank: usize,
    role: Option<&'a str>,
    cpus: String,
    helper_cpus: String,
    threads: usize,
    memory: Value,
    gpus: Vec<Value>,
    unmatched_gpus: &'a [String],
    mps: bool,
    nics: &'a [String],
    env: BTreeMap<String, String>,
    unset: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<Vec<String>>,
}

pub fn no_plan(note: &str) -> Plan<'_> {
    Plan { schema: SCHEMA, notes: vec![note.into()], ..Plan::default() }
}

pub fn plan<'a>(placement: &'a Placement, ranks: &'a [Rank], local_rank: Option<usize>, explain: bool) -> Plan<'a> {
    let planned = |rank: &'a Rank| {
        let variables = placement.variables(rank.local_rank);
        let gpus = rank.gpus.iter().map(|gpu| &placement.node().gpus[gpu.0]);
        let reasons = variables.iter().map(|variable| format!("{}: {}", variable.name, variable.reason));
        PlannedRank {
            local_rank: rank.local_rank,
            role: rank.role.as_deref(),
            cpus: rank.cpus.to_string(),
            helper_cpus: rank.helper_cpus.to_string(),
            threads: rank.threads,
            memory: json!({"policy": rank.memory_policy, "nodes": rank.memory_nodes.to_string()}),
            gpus: gpus
                .map(|gpu| json!({"index": gpu.index.0, "pci": gpu.pci().to_string(), "partition": gpu.partition}))
                .collect(),
            unmatched_gpus: &rank.unmatched_gpus,
            mps: placement.needs_mps_daemon(rank.local_rank),
            nics: &rank.nics,
            env: variables
                .iter()
                .filter_map(|set| Some((set.name.clone(), set.value.as_ref()?.to_string_lossy().into())))
                .collect(),
            unset: variables
                .iter()
                .filter(|variable| variable.value.is_none())
                .map(|variable| variable.name.clone())
                .collect(),
            explanation: explain.then(|| placement.explain_rank(rank.local_rank).into_iter().chain(reasons).collect()),
        }
    };
    Plan {
        schema: SCHEMA,
        local_rank,
        notes: placement.notes(),
        rules: &placement.decision().options().rules,
        explanation: explain.then(|| placement.decision().explain()),
        ranks: ranks.iter().map(planned).collect(),
    }
}

fn each<T>(items: &[T], value: impl Fn(&T) -> Value) -> Value {
    items.iter().map(value).collect()
}

pub fn info(Inventory { node, structure, processor: cpu, nics }: &Inventory, allowed: &CpuSet) -> Value {
    let lists = |domains: &[CpuSet]| each(domains, |cpus| cpus.to_string().into());
    let cache = |cache: &Cache| json!({"level": cache.level, "bytes": cache.bytes, "cpus": cache.cpus.to_string()});
    json!({
        "schema": SCHEMA,
        "cpus": node.cpus.to_string(),
        "allowed_cpus": allowed.to_string(),
        "cores": lists(&node.cores),
        "modules": lists(&structure.modules),
        "dies": lists(&structure.dies),
        "packages": lists(&node.packages),
        "numa_nodes": each(&node.numa_nodes, |numa| numa_node(numa, structure.bytes_of(numa.id))),
        "caches": each(&structure.caches, cache),
        "core_kinds": each(&node.core_kinds, |kind| json!({"name": kind.name, "cpus": kind.cpus.to_string()})),
        "cpu": processor(cpu),
        "gpus": each(&node.gpus, gpu),
        "nics": each(nics, nic),
        "rails": rails(nics).len(),
        "notes": node.notes,
    })
}

fn numa_node(numa: &NumaNode, bytes: u64) -> Value {
    let distances: Value = numa.distances.iter().map(|&(to, distance)| (to.to_string(), distance)).collect();
    json!({
        "id": numa.id.0,
        "cpus": numa.cpus.to_string(),
        "memory_bytes": bytes,
        "memory_kind": numa.memory.name(),
        "distances": distances,
    })
}

fn processor(processor: &Processor) -> Value {
    json!({
        "vendor": processor.vendor,
        "model_name": processor.model_name,
        "architecture": processor.architecture,
        "microarchitecture": processor.microarchitecture,
        "features": processor.features,
        "kokkos_arch": processor.kokkos_arch(),
    })
}

fn gpu(gpu: &Gpu) -> Value {
    json!({
        "index": gpu.index.0,
        "vendor": gpu.vendor.name(),
        "pci": gpu.pci().to_string(),
        "partition": gpu.partition,
        "local_cpus": gpu.local_cpus().to_string(),
        "accessible": gpu.accessible,
        "kokkos_arch": gpu.kokkos_arch(),
    })
}

fn nic(nic: &Nic) -> Value {
    json!({
        "name": nic.name,
        "pci": nic.pci().to_string(),
        "type": nic.model,
        "class": nic.class,
        "active": nic.active,
        "megabits": nic.megabits,
        "local_cpus": nic.local_cpus().to_string(),
    })
}
