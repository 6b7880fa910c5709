//! What we would have made of the same CPUs and GPUs, with the job's own options. Distance and idleness are faults
//! only where that does better.

use cpu_config::decide::decide;
use cpu_config::environ::Environ;
use cpu_config::faults::Holding;
use cpu_config::ids::CpuSet;
use cpu_config::job::{Gpus, Job};
use cpu_config::node::{GpuIndex, Node};
use cpu_config::options::{Layer, Options, Origin, Reach};

use crate::evidence::AuditedRank;
use crate::observation::Setup;

/// These options have made the allocation and the ranks' GPUs what they are, and would narrow them twice.
const APPLIED: [&str; 4] = ["cpus", "reserve", "subset", "gpus"];

/// `None` if the options do not fit what the ranks hold.
pub fn holdings(node: &Node, ranks: &[&AuditedRank], allocation: &CpuSet) -> Option<Vec<Holding>> {
    // The process that judges may be confined to its own GPU.
    let mut gpus = Gpus::new(node, &Environ::default(), false, |_| true);
    let is_used = |gpu: GpuIndex| ranks.iter().any(|rank| rank.observation.gpus.contains(&gpu));
    gpus.allocated = gpus.openable.iter().filter(|entry| entry.gpu.is_some_and(is_used)).cloned().collect();
    let job = Job { asked: true, size: ranks.len(), cpus: allocation.clone(), gpus, ..Job::default() };

    let options = options(ranks.first()?.setup())?;
    let decision = decide(node, &job, &options).ok()?;
    let plan = decision.plan();
    let holding = |share| Holding {
        gpus: plan.gpus_of(share).filter_map(|entry| entry.gpu).collect(),
        cpus: share.cpus.clone(),
        threads: None,
    };
    Some(plan.shares.iter().map(holding).collect())
}

fn options(setup: &Setup) -> Option<Options> {
    let mut options = Options::default();
    for string in setup.placement.iter().map(|placement| &placement.site_options).chain(&setup.options) {
        let settings = string.spelt_out().filter(|setting| !APPLIED.contains(&setting.info.name)).cloned().collect();
        options.apply(&Layer::new(Origin::User(String::new()), settings), Reach::Node).ok()?;
    }
    Some(options)
}
