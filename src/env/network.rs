//! MPI libraries: the adapter variables, which are opt-in because naming one adapter ends multi-rail, MVAPICH's own
//! binding, and Cray MPICH's support for GPUs.

use itertools::Itertools;

use super::Changes;
use super::RankView;
use crate::job::{CpuBinding, MaskSource};
use crate::node::{Nic, rails};
use crate::options::NicVariable;
use crate::wording::joined;

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let is_launchers = |binding: &CpuBinding| matches!(binding.source, MaskSource::Launcher { .. });
    let is_untouched = !view.job.asked && view.job.binding.cpus.as_ref().is_some_and(is_launchers);
    if !is_untouched {
        for name in &view.task.affinity_switches {
            changes.offer(name, "0", false, "MVAPICH would bind the rank again");
        }
    }
    // Cray MPICH aborts with this variable in a program that lacks the library.
    if view.job.asked && view.task.program.links_gpu_transport && !view.share.gpus.is_empty() {
        changes.offer("MPICH_GPU_SUPPORT_ENABLED", "1", false, "the program links Cray MPICH's library for GPUs");
    }

    let nics: Vec<&Nic> = view.share.nics.iter().collect();
    let Some(first) = nics.first() else { return };
    if note(view).is_some() {
        return;
    }
    let names = |separator: &str| joined(nics.iter().map(|nic| &nic.name), separator);
    let settings = match (view.options.nic, first.class) {
        (NicVariable::None, _) => Vec::new(),
        (NicVariable::Ucx, _) => {
            vec![("UCX_NET_DEVICES", joined(nics.iter().map(|nic| format!("{}:{}", nic.name, nic.port)), ","))]
        }
        (NicVariable::Mvapich, _) => vec![("MV2_IBA_HCA", names(":")), ("MVP_IBA_HCA", names(":"))],
        (NicVariable::Cray, _) => {
            vec![("MPICH_OFI_NIC_POLICY", "USER".into()), ("MPICH_OFI_NIC_MAPPING", cray_mapping(view))]
        }
        (NicVariable::Psm3, _) => vec![("PSM3_NIC", first.name.clone())],
        (NicVariable::Libfabric, "slingshot") => vec![("FI_CXI_DEVICE_NAME", names(","))],
        (NicVariable::Libfabric, "efa") => vec![("FI_EFA_IFACE", names(","))],
        (NicVariable::Libfabric, "omni-path") => {
            first.name.strip_prefix("hfi1_").map(|unit| ("FI_OPX_HFI_SELECT", unit.to_owned())).into_iter().collect()
        }
        (NicVariable::Libfabric, _) => vec![("FI_VERBS_DEVICE_NAME", first.name.clone())],
    };
    for (name, value) in settings {
        changes.offer(name, value, view.options.is_users("nic"), "the nearest adapter, by nic=");
    }
}

/// Each adapter's number with its local ranks, as in `0:0,1;1:2,3`. A lone rank looks up only itself.
fn cray_mapping(view: RankView<'_>) -> String {
    let rails = rails(&view.options.nics);
    let number = |rank: usize| {
        let nic = view.plan.shares.get(rank).unwrap_or(view.share).nics.first()?;
        let slingshots = nic.name.strip_prefix("cxi").and_then(|digits| digits.parse().ok());
        slingshots.or_else(|| rails.iter().position(|rail| *rail == nic))
    };
    let ranks = (0..view.job.size).filter_map(|rank| Some((number(rank)?, rank))).into_group_map();
    ranks.into_iter().sorted().map(|(nic, ranks)| format!("{nic}:{}", joined(ranks, ","))).join(";")
}

/// Why the library's variable cannot name the rank's adapter.
pub(super) fn note(view: RankView<'_>) -> Option<String> {
    let Nic { name, class, .. } = view.share.nics.first()?;
    match (view.options.nic, *class) {
        (NicVariable::Ucx, "slingshot") => {
            Some("nic=ucx sets nothing, since UCX cannot use Slingshot adapters; use nic=cray or nic=libfabric".into())
        }
        (NicVariable::Libfabric, "infiniband" | "roce" | "iwarp") => {
            let longer = view.options.nics.iter().find(|other| other.name != *name && other.name.starts_with(name))?;
            Some(format!(
                "FI_VERBS_DEVICE_NAME is not set for {name}, since libfabric would take {} for it too; \
                use nic=ucx, or set FI_VERBS_IFACE",
                longer.name
            ))
        }
        _ => None,
    }
}
