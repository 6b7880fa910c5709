//! `view=share`: a mount namespace in which the CPUs outside a task's mask look offline.
//!
//! `layout` works out what the task is to see, and `mounts` puts that in place.
#![forbid(unsafe_code)]

#[cfg(target_os = "linux")]
mod cpuinfo;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(target_os = "linux")]
mod mounts;

use std::io;
use std::path::Path;

use crate::error::{Error, Result};
use crate::host::files::CPUS;
use crate::ids::CpuSet;
use crate::node::{Node, Vendor};
use crate::options::{GpuChoice, Options};
use crate::sys;

/// Whether this process already sees just these CPUs as online, in a view or on a node that has no others.
pub fn shows(cpus: &CpuSet) -> bool {
    let online = std::fs::read_to_string(format!("/{CPUS}/online"));
    online.is_ok_and(|list| list.trim().parse().as_ref() == Ok(cpus))
}

/// ROCm sizes a table by the count of online CPUs, and indexes it by their numbers.
pub fn would_break_rocm(cpus: &CpuSet, node: &Node, options: &Options) -> bool {
    let has_amd_gpu = node.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd && gpu.accessible);
    has_amd_gpu && options.gpus != GpuChoice::None && cpus.iter().any(|cpu| cpu.0 as usize >= cpus.len())
}

/// The first program to use CUDA on a node makes this device with the setuid nvidia-modprobe, unless the site has.
pub fn needs_nvidia_modprobe(node: &Node, options: &Options) -> bool {
    let has_nvidia_gpu = node.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia && gpu.accessible);
    has_nvidia_gpu && options.gpus != GpuChoice::None && !Path::new("/dev/nvidia-uvm").exists()
}

/// Makes the view with this process's own right to mount. Without that right it returns false and changes nothing.
pub fn enter_privileged(cpus: &CpuSet, allows_setuid: bool) -> Result<bool> {
    let confined = |()| if allows_setuid { Ok(()) } else { sys::forbid_new_privileges() };
    match sys::unshare_mounts() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
        unshared => unshared.and_then(confined).and_then(|()| mount(cpus)).map(|()| true).map_err(refused),
    }
}

/// Makes the view in a new user namespace, in which an ordinary user may mount.
pub fn enter_unprivileged(cpus: &CpuSet) -> Result<()> {
    let entered = sys::enter_user_namespace().map_err(without_user_namespace);
    entered.and_then(|()| sys::unshare_mounts()).and_then(|()| mount(cpus)).map_err(refused)
}

/// Fails unless an ordinary user can make a view on this node. Root tries it as the user nobody.
pub fn check_user_namespaces() -> Result<()> {
    sys::try_user_namespace().map_err(without_user_namespace).map_err(refused)
}

#[cfg(target_os = "linux")]
fn mount(cpus: &CpuSet) -> io::Result<()> {
    let files = crate::host::files::Files::under("/");
    mounts::apply(&layout::Layout::read(&files, cpus)?, &files)
}

#[cfg(not(target_os = "linux"))]
fn mount(_: &CpuSet) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The kernel's own words would mislead: for a limit of no namespaces it reports a full disk.
fn without_user_namespace(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::StorageFull => {
            io::Error::new(io::ErrorKind::PermissionDenied, "this node refuses user namespaces")
        }
        _ => error,
    }
}

fn refused(source: io::Error) -> Error {
    Error::Refused { action: "apply view=share".into(), source }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Machine, cpus};

    #[test]
    fn rocm_bears_only_a_view_of_the_first_cpus() {
        let (mut node, mut options) = (Machine::new(1, 1, 1, 8).nvidia(&[0]).node(), Options::default());
        assert!(!would_break_rocm(&cpus("4-7"), &node, &options));
        node.gpus[0].vendor = Vendor::Amd;
        assert_eq!(
            ["0-3", "4-7", "0,2"].map(|list| would_break_rocm(&cpus(list), &node, &options)),
            [false, true, true]
        );
        options.gpus = GpuChoice::None;
        assert!(!would_break_rocm(&cpus("4-7"), &node, &options));
    }
}
