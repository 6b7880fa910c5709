//! MPI libraries: the adapter variables, which are opt-in because naming one adapter ends multi-rail, and MVAPICH's
//! own binding.

use super::Changes;
use super::RankView;
use crate::job::{CpuBinding, MaskSource};
use crate::node::Nic;
use crate::options::NicVariable;
use crate::wording::joined;

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let is_launchers = |binding: &CpuBinding| matches!(binding.source, MaskSource::Launcher { .. });
    let is_untouched = !view.job.asked && view.job.binding.cpus.as_ref().is_some_and(is_launchers);
    for name in view.task.affinity_switches.iter().filter(|_| !is_untouched) {
        changes.offer(name, "0", false, "MVAPICH would bind the rank again");
    }

    let nics: Vec<&Nic> = view.share.nics.iter().collect();
    let Some(first) = nics.first() else { return };
    let names = |separator: &str| joined(nics.iter().map(|nic| &nic.name), separator);
    let settings = match (view.options.nic, first.class) {
        (NicVariable::None, _) => Vec::new(),
        (NicVariable::Ucx, _) => {
            vec![("UCX_NET_DEVICES", joined(nics.iter().map(|nic| format!("{}:{}", nic.name, nic.port)), ","))]
        }
        (NicVariable::Mvapich, _) => vec![("MV2_IBA_HCA", names(":")), ("MVP_IBA_HCA", names(":"))],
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
