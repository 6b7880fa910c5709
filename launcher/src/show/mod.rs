//! `launch plan` and `launch info`, in each of their formats.

pub mod batch_size;
mod ctest;
mod json;
mod map;
mod node_text;
mod plan_text;
mod scripts;
pub mod svg;
pub mod table;

use std::cell::LazyCell;

use cpu_config::discover::Topology;
use cpu_config::{Decision, Placement, Request};

use crate::{Result, output};
use map::Map;

const OFF: &str = "placement is off, so the command would run as it is; unset CPU_CONFIG to see a plan";

/// There is no job to lose here, so any failure is an error.
fn decide(request: &Request) -> Result<Option<Box<Placement>>> {
    match request.decide()? {
        Decision::Place(placement) => Ok(Some(placement)),
        Decision::Unplaced(error) => Err(error.into()),
        Decision::Off => Ok(None),
    }
}

pub fn placement(request: &Request) -> Result<Box<Placement>> {
    Ok(decide(request)?.ok_or(OFF)?)
}

pub fn plan(mut request: Request, format: &str, explain: bool) -> Result<i32> {
    if explain && !matches!(format, "table" | "json") {
        return Err(format!("--explain goes with --format table or json, not {format}").into());
    }
    request.show_adapters = !matches!(format, "shell" | "slurm");
    let Some(placement) = decide(&request)? else {
        return if format == "json" {
            output::print_json(&json::no_plan(OFF))
        } else {
            output::print(format!("# {OFF}\n"))
        };
    };
    let ranks = LazyCell::new(|| placement.ranks());
    let map =
        || Map::new(placement.node(), &placement.decision().options().nics, placement.usable_cpus(), Some(&ranks));
    if matches!(format, "svg" | "shell" | "slurm") && !placement.decision().options().quiet {
        for note in placement.notes() {
            log::warn!("{note}");
        }
    }
    match format {
        "json" => {
            let is_one_rank = request.ranks.is_none() || request.local_rank.is_some();
            let local_rank = is_one_rank.then(|| placement.local_rank());
            output::print_json(&json::plan(&placement, &ranks, local_rank, explain))
        }
        "svg" => output::print(svg::draw(&map())),
        "shell" => output::print(scripts::shell(&placement)?),
        "slurm" => output::print(scripts::slurm(&placement, &ranks)?),
        _ => output::print(plan_text::write(&placement, &ranks, &map(), explain)),
    }
}

pub fn info(request: Request, format: &str) -> Result<i32> {
    let inventory = request.topology.as_ref().unwrap_or(&Topology::live()).read()?;
    let allowed = request.allowed_cpus(&inventory.node);
    match format {
        "json" => output::print_json(&json::info(&inventory, &allowed)),
        "svg" => output::print(svg::draw(&Map::new(&inventory.node, &inventory.nics, &allowed, None))),
        "ctest" => {
            output::print_json(&ctest::specification(&inventory, &allowed, request.visible_gpus(&inventory.node)))
        }
        _ => output::print(node_text::write(&inventory, &allowed)),
    }
}
