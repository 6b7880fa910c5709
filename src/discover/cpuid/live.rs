//! Asking this machine's processor.

use std::io::ErrorKind;

use super::{Leaves, Thread, assemble};
use crate::error::{Error, Result};
use crate::ids::CpuSet;
use crate::node::{Inventory, Processor};
use crate::sys;

/// Visits each allowed CPU, and leaves the affinity mask as it was.
pub(in crate::discover) fn read() -> Result<Inventory> {
    let refused = |source| Error::Refused { action: "ask each CPU for its CPUID".into(), source };
    let cpuid = sys::cpuid().ok_or_else(|| refused(ErrorKind::Unsupported.into()))?;
    let allowed = sys::own_affinity()?;
    let visit = |cpu| sys::set_affinity(&CpuSet::from_iter([cpu])).map(|()| (cpu, Thread::read(&Leaves::new(cpuid))));
    let threads: Result<Vec<_>, _> = allowed.iter().map(visit).collect();
    sys::set_affinity(&allowed).map_err(refused)?;
    Ok(assemble(&threads.map_err(refused)?, Leaves::new(cpuid).processor(sys::enabled_state())))
}

/// Replaces what /proc/cpuinfo said with what the processor says, where it can be asked.
pub(in crate::discover) fn identify(told: Processor) -> Processor {
    match (sys::cpuid(), sys::arm_features()) {
        (Some(cpuid), _) => Leaves::new(cpuid).processor(sys::enabled_state()),
        (None, Some(features)) => Processor { features, architecture: "aarch64".into(), ..told },
        (None, None) => told,
    }
}
