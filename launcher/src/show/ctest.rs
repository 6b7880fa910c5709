//! The node as a CTest resource specification.

use cpu_config::ids::CpuSet;
use cpu_config::node::{Inventory, rails};
use serde_json::{Map, Value, json};

/// A GPU's id is its number in the vendor's runtime, which is how Kokkos and our own wrapper read it back.
pub fn specification(Inventory { node, nics, .. }: &Inventory, allowed: &CpuSet, gpus: usize) -> Value {
    let resource = |id: String, slots: usize| json!({"id": id, "slots": slots});
    let as_id = |name: &str| name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let kinds: [(&str, Vec<Value>); 3] = [
        ("cores", vec![resource("0".into(), node.cores_of(allowed).count())]),
        ("gpus", (0..gpus).map(|gpu| resource(gpu.to_string(), 1)).collect()),
        ("nics", rails(nics).iter().map(|nic| resource(as_id(&nic.name), 1)).collect()),
    ];
    let local: Map<String, Value> =
        kinds.into_iter().filter(|(_, list)| !list.is_empty()).map(|(kind, list)| (kind.into(), list.into())).collect();
    json!({"version": {"major": 1, "minor": 0}, "local": [local]})
}
