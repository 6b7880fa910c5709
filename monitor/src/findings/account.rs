//! What a rank of `launch check` says of itself, with its GPUs held to what their runtime shows it.

use cpu_config::faults::Fault;
use cpu_config::job::gpus::variable;
use cpu_config::job::{Entry, Gpus};
use cpu_config::node::{GpuIndex, Node, PciAddress, Vendor};
use cpu_config::wording::joined;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::advice::Advice;
use crate::report::{Finding, RankReport};

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub report: RankReport,
    /// The GPUs that the rank would really use.
    pub gpus: Vec<usize>,
    /// The rank's finding, without its number.
    finding: Option<Finding>,
}

impl Account {
    /// `expected` is what its variables should give. `ask` returns the runtime's addresses, or what went wrong with it.
    pub fn new(
        report: RankReport,
        node: &Node,
        expected: &Gpus,
        ask: impl Fn(Vendor) -> Result<Vec<PciAddress>, String>,
    ) -> Self {
        let mut account = Self { gpus: report.gpus.clone(), report, finding: None };
        // Where no GPU was discovered, a runtime may still know of one.
        let own = expected.shown.first().map(|entry| entry.vendor);
        let vendors = match node.gpus.first() {
            Some(gpu) => vec![own.unwrap_or(gpu.vendor)],
            None => Vendor::ALL.to_vec(),
        };
        for vendor in vendors {
            match ask(vendor) {
                Ok(shown) => return account.holding(node, expected, vendor, &shown),
                Err(why) if !account.gpus.is_empty() => {
                    let problem = format!("{} {why}, so the GPUs are judged by the variables alone", vendor.runtime());
                    let advice = Advice::plain("run launch check with the modules that the program has");
                    account.finding = Some(advice.finding(Fault::Unseen, false, problem));
                }
                Err(_) => {}
            }
        }
        account
    }

    fn holding(mut self, node: &Node, expected: &Gpus, vendor: Vendor, shown: &[PciAddress]) -> Self {
        self.report.runtime_gpus = Some(shown.iter().map(ToString::to_string).collect());
        // A partition may have a function's number of its own.
        let known = |&address: &PciAddress| {
            let beside = node.gpus.iter().map(|gpu| gpu.pci()).filter(|known| known.is_beside(address));
            beside.min_by_key(|&known| known != address).unwrap_or(address)
        };
        let shown = shown.iter().map(known).collect_vec();
        // The tiles `0.0` and `0.1` are one device.
        let devices =
            expected.shown.chunk_by(|a, b| a.word.split('.').next() == b.word.split('.').next()).collect_vec();
        let wanted = devices.iter().map_while(|tiles| Some(node.gpus.get(tiles[0].gpu?.0)?.pci())).collect_vec();
        let agrees = match (expected.is_listed, wanted.len() == devices.len()) {
            _ if node.gpus.is_empty() => true,
            (true, true) => shown == wanted,
            // From a MIG slice or another device that was not discovered on, nothing is expected.
            (true, false) => shown.starts_with(&wanted),
            // Without a list, the order is the runtime's own.
            (false, _) => wanted.iter().all(|address| shown.contains(address)),
        };
        if agrees {
            return self;
        }
        let is_own = |tiles: &&[Entry]| tiles.iter().any(|tile| expected.allocated.contains(tile));
        let has_all = devices.iter().all(is_own);
        let real = gpus_at(node, &shown).into_iter().enumerate();
        let real = real.filter(|(ordinal, _)| has_all || devices.get(*ordinal).is_some_and(is_own));
        self.gpus = real.filter_map(|(_, gpu)| Some(gpu?.0)).collect();

        let wanted = if wanted.is_empty() { "none".into() } else { joined(wanted, " ") };
        let problem =
            format!("{} shows {}, where the variables should give {wanted}", vendor.runtime(), joined(shown, " "));
        let fix = format!("look for what else chooses GPUs beside {}, such as a container or MPS", variable(vendor));
        Self { finding: Some(Advice::plain(fix).finding(Fault::WrongGpu, true, problem)), ..self }
    }
}

/// An address that comes again stands for the device's next tile or partition.
fn gpus_at(node: &Node, addresses: &[PciAddress]) -> Vec<Option<GpuIndex>> {
    let at = |(place, address): (usize, &PciAddress)| {
        let earlier = addresses[..place].iter().filter(|other| *other == address).count();
        node.gpus.iter().filter(|gpu| gpu.pci() == *address).nth(earlier).map(|gpu| gpu.index)
    };
    addresses.iter().enumerate().map(at).collect()
}

/// One of each kind, in the words of the first rank that has it.
pub fn findings(accounts: &[Account], node: &str) -> Vec<Finding> {
    let all = accounts.iter().filter_map(|account| Some((account.report.number(), account.finding.as_ref()?)));
    let finding = |alike: Vec<(usize, &Finding)>| {
        let (rank, first) = alike[0];
        let is_same = alike.iter().all(|(_, found)| found.what == first.what);
        let what = if is_same { first.what.clone() } else { format!("to rank {rank}, {}", first.what) };
        Finding { what, ..first.clone() }.about(alike.iter().map(|(rank, _)| *rank), node)
    };
    all.into_group_map_by(|(_, found)| found.kind).into_values().map(finding).collect()
}
