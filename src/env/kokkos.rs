//! Kokkos repeats its choice of GPU inside the task, so its variables must lead to the rank's. It also reads memkind's.

use super::{Changes, gpus};
use crate::front::Task;
use crate::options::{Mem, Visible};
use crate::wording::joined;

pub(super) fn set(task: Task<'_>, changes: &mut Changes<'_>) {
    let threads = task.share.threads.to_string();
    if changes.current("KOKKOS_NUM_THREADS").is_some_and(|given| *given != *threads) && task.options.is_users("threads")
    {
        changes.set("KOKKOS_NUM_THREADS", threads, "it would beat OMP_NUM_THREADS");
    }
    if task.share.policy == Mem::Hbm {
        changes.offer("MEMKIND_HBW_NODES", joined(task.share.memory.iter(), ","), false, "mem=hbm");
    }

    let Some(&[ordinal, ..]) = gpus::ordinals(task).as_deref() else { return };
    let reason = "so that Kokkos picks the rank's GPU";
    let chooses_otherwise = task.kokkos.random || changes.current("CTEST_KOKKOS_DEVICE_TYPE").is_some();
    if task.visible != Visible::Keep {
        changes.unset("KOKKOS_VISIBLE_DEVICES", "it indexed the list as it was");
        if chooses_otherwise || task.kokkos.device.is_some() {
            changes.narrow("KOKKOS_DEVICE_ID", ordinal.to_string(), reason);
        }
    } else if let (None, Ok(devices)) = (&task.kokkos.device, task.kokkos.devices(&task.offer.shown))
        && let Some(id) = devices.iter().position(|device| *device == task.offer.shown[ordinal])
        && (chooses_otherwise || id != task.rank % devices.len())
    {
        changes.set("KOKKOS_DEVICE_ID", id.to_string(), reason);
    }
}
