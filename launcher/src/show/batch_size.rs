//! `launch batch-size`: how many items fill half of a rank's share of L3.

use cpu_config::Request;
use cpu_config::discover::Topology;
use cpu_config::ids::CpuSet;
use cpu_config::node::Inventory;

use crate::{Result, output, show};

const WITHOUT_L3: f64 = (8 << 20) as f64;
const SMALLEST: u128 = 16;
const LARGEST: u128 = 4096;

/// Each core brings its part of the L3 that it shares with others, whether or not the job holds those.
fn cache_bytes(Inventory { node, structure, .. }: &Inventory, cpus: &CpuSet) -> u128 {
    let part = |core: &CpuSet| {
        let l3 =
            structure.caches.iter().find(|cache| cache.level == 3 && cache.bytes > 0 && cache.cpus.intersects(core));
        l3.map_or(WITHOUT_L3, |l3| l3.bytes as f64 / node.cores_of(&l3.cpus).count() as f64)
    };
    node.cores_of(cpus).map(part).sum::<f64>().round() as u128
}

pub fn print(request: Request, item_bytes: u128) -> Result<i32> {
    let inventory = request.topology.as_ref().unwrap_or(&Topology::live()).read()?;
    let placement = show::placement(&request)?;
    let own = placement
        .ranks()
        .into_iter()
        .find(|rank| rank.local_rank == placement.local_rank())
        .ok_or("the plan has no such rank")?;
    let items = (cache_bytes(&inventory, &own.cpus) / 2 / item_bytes).clamp(SMALLEST, LARGEST);
    output::print(format!("{}\n", 1 << items.ilog2()))
}
