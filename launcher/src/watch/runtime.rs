//! Asks a vendor's runtime which GPUs this process sees. It creates no context, and a child does the asking, since a
//! broken driver may hang or crash.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::time::Duration;

use cpu_config::node::{MOST_GPUS, PciAddress, Vendor};
use cpu_config::sys::socket;
use libloading::Library;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use serde::{Deserialize, Serialize};

use crate::process::{helper, meeting};

/// A driver that is not kept loaded takes seconds to start. The other ranks wait for a minute.
const TIMEOUT: Duration = Duration::from_secs(15);

/// An error follows the runtime's name in a sentence.
type Answer<T> = Result<T, String>;

/// `CU_DEVICE_ATTRIBUTE_MPS_ENABLED`, which drivers know from CUDA 12.3 on.
const MPS_ENABLED: c_int = 133;

/// What a runtime shows a process.
#[derive(Serialize, Deserialize)]
pub struct Shown<Address> {
    /// In the runtime's order.
    pub addresses: Vec<Address>,
    /// Whether the process is a client of MPS, if the runtime says.
    pub mps: Option<bool>,
}

pub fn ask(vendor: Vendor) -> Answer<Shown<PciAddress>> {
    let failed = |error: &dyn std::fmt::Display| format!("could not be asked: {error}");
    let (ours, theirs) = UnixStream::pair().map_err(|error| failed(&error))?;
    let child = helper::start(&[0, 1, 2], move || {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = socket::send(&theirs, &shown(vendor));
    });
    let child = child.map_err(|error| failed(&error))?;
    let heard = meeting::receive::<Answer<Shown<String>>>(&ours, TIMEOUT);
    // A child that is stuck in its driver cannot be waited for.
    let _ = kill(child, Signal::SIGKILL).and_then(|()| waitpid(child, Some(WaitPidFlag::WNOHANG)));
    let Shown { addresses: texts, mps } = heard.map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => format!("did not answer within {} s", TIMEOUT.as_secs()),
        _ => "crashed".into(),
    })??;
    let addresses: Option<Vec<PciAddress>> = texts.iter().map(|text| PciAddress::parse(text)).collect();
    Ok(Shown { addresses: addresses.filter(|addresses| !addresses.is_empty()).ok_or("found no device")?, mps })
}

fn shown(vendor: Vendor) -> Answer<Shown<String>> {
    let names: &[&str] = match vendor {
        Vendor::Nvidia => &["libcuda.so.1"],
        Vendor::Amd => &[
            "libamdhip64.so",
            "libamdhip64.so.7",
            "libamdhip64.so.6",
            "libamdhip64.so.5",
            "/opt/rocm/lib/libamdhip64.so",
        ],
        Vendor::Intel => &["libze_loader.so.1"],
    };
    // SAFETY: whatever the library does while it is loaded, it does to this child alone.
    let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok()).ok_or("could not be loaded")?;
    // Unloading the library may hang too.
    let library = Box::leak(Box::new(library));
    let addresses = match vendor {
        Vendor::Nvidia => of_cuda(library, "cu"),
        Vendor::Amd => of_cuda(library, "hip"),
        Vendor::Intel => of_level_zero(library),
    }?;
    Ok(Shown { addresses, mps: if vendor == Vendor::Nvidia { is_mps_client(library).ok() } else { None } })
}

/// Calls a function of the library, and fails unless that returns 0.
macro_rules! call {
    ($library:expr, $name:expr, $($argument:expr => $type:ty),*) => {{
        let name: &str = &$name;
        // SAFETY: the types are those of the vendor's header, and each pointer has room for what is written to it.
        let status = unsafe {
            $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes()).map(|call| call($($argument),*))
        };
        match status {
            Ok(0) => Ok(()),
            Ok(status) => Err(format!("found no device ({name} returned {status})")),
            Err(_) => Err(format!("has no {name}")),
        }
    }};
}

/// HIP has CUDA's calls under another prefix.
fn of_cuda(library: &Library, prefix: &str) -> Answer<Vec<String>> {
    let mut count = 0;
    let counting = if prefix == "hip" { "hipGetDeviceCount" } else { "cuDeviceGetCount" };
    call!(library, format!("{prefix}Init"), 0 => u32)?;
    call!(library, counting, &mut count => *mut c_int)?;
    let address = |ordinal: c_int| {
        let (mut device, mut text) = (0, [0_u8; 32]);
        call!(library, format!("{prefix}DeviceGet"), &mut device => *mut c_int, ordinal => c_int)?;
        let (start, room) = (text.as_mut_ptr().cast(), text.len() as c_int - 1);
        call!(library, format!("{prefix}DeviceGetPCIBusId"), start => *mut c_char, room => c_int, device => c_int)?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    };
    (0..count.min(MOST_GPUS as c_int)).map(address).collect()
}

fn is_mps_client(library: &Library) -> Answer<bool> {
    let (mut device, mut value) = (0, 0);
    call!(library, "cuDeviceGet", &mut device => *mut c_int, 0 => c_int)?;
    call!(library, "cuDeviceGetAttribute", &mut value => *mut c_int, MPS_ENABLED => c_int, device => c_int)?;
    Ok(value != 0)
}

type Handle = *mut c_void;

/// `ze_pci_ext_properties_t`
#[repr(C)]
struct PciProperties {
    kind: u32,
    next: Handle,
    address: [u32; 4],
    speed: [i64; 2],
}

const ZE_INIT_FLAG_GPU_ONLY: u32 = 1;
const ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES: u32 = 0x10008;

fn of_level_zero(library: &Library) -> Answer<Vec<String>> {
    call!(library, "zeInit", ZE_INIT_FLAG_GPU_ONLY => u32)?;
    let mut addresses = Vec::new();
    for driver in handles(|count, all| call!(library, "zeDriverGet", count => *mut u32, all => *mut Handle))? {
        let list = |count, all| call!(library, "zeDeviceGet", driver => Handle, count => *mut u32, all => *mut Handle);
        for device in handles(list)? {
            let kind = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES;
            let mut found = PciProperties { kind, next: null_mut(), address: [0; 4], speed: [0; 2] };
            call!(library, "zeDevicePciGetPropertiesExt", device => Handle, &mut found => *mut PciProperties)?;
            let [domain, bus, slot, function] = found.address;
            addresses.push(format!("{domain:x}:{bus:x}:{slot:x}.{function:x}"));
        }
    }
    Ok(addresses)
}

/// Level Zero first says how many there are, and then fills in a list.
fn handles(list: impl Fn(*mut u32, *mut Handle) -> Answer<()>) -> Answer<Vec<Handle>> {
    let mut count = 0;
    list(&mut count, null_mut())?;
    let mut handles = vec![null_mut(); count as usize];
    if count > 0 {
        list(&mut count, handles.as_mut_ptr())?;
    }
    handles.truncate(count as usize);
    Ok(handles)
}
