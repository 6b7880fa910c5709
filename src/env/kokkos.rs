//! Kokkos repeats its choice of GPU inside the task, so its variables must lead to the rank's. It also reads memkind's.

use super::RankView;
use super::{Changes, gpus};
use crate::options::{Mem, Visible};
use crate::wording::joined;

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let threads = view.threads().to_string();
    if changes.current("KOKKOS_NUM_THREADS").is_some_and(|given| *given != *threads) && view.options.has_users_threads()
    {
        changes.set("KOKKOS_NUM_THREADS", threads, "it would beat OMP_NUM_THREADS");
    }
    if view.share.policy == Mem::Hbm {
        changes.offer("MEMKIND_HBW_NODES", joined(view.share.memory.iter(), ","), false, "mem=hbm");
    }

    let Some(&[ordinal, ..]) = gpus::ordinals(view).as_deref() else { return };
    let reason = "so that Kokkos picks the rank's GPU";
    let chooses_otherwise = view.job.kokkos.random || changes.current("CTEST_KOKKOS_DEVICE_TYPE").is_some();
    if view.visible != Visible::Keep {
        changes.unset("KOKKOS_VISIBLE_DEVICES", "its numbers referred to the earlier list of GPUs");
        if chooses_otherwise || view.job.kokkos.device.is_some() {
            changes.narrow("KOKKOS_DEVICE_ID", ordinal.to_string(), reason);
        }
    } else if let (None, Ok(devices)) = (&view.job.kokkos.device, view.job.kokkos.devices(&view.job.gpus.shown))
        && let Some(id) = devices.iter().position(|device| *device == view.job.gpus.shown[ordinal])
        && (chooses_otherwise || id != view.rank % devices.len())
    {
        changes.set("KOKKOS_DEVICE_ID", id.to_string(), reason);
    }
}
