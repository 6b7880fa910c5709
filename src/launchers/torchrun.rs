//! torchrun, and launchers such as DeepSpeed that follow it. They bind nothing.

use std::ffi::OsString;

use super::{LAUNCHERS, Launcher, first_number};
use crate::environ::Environ;
use crate::host::Host;
use crate::job::gpus::AMD_FILTERS;
use crate::job::record::{Narrowed, PYTHON, WORKERS};
use crate::job::{Endpoint, NodePosition, Rendezvous};

const RANK: &str = "LOCAL_RANK";
const SIZES: [&str; 2] = ["LOCAL_WORLD_SIZE", "LOCAL_SIZE"];
/// A variable that only torchrun sets, and one that only DeepSpeed sets.
const OWN_VARIABLES: [&str; 2] = ["TORCHELASTIC_RUN_ID", "LOCAL_SIZE"];

pub(super) const TORCHRUN: Launcher = Launcher {
    name: "torchrun",
    advice: "put launch -- before torchrun, or with --no-python before the program",
    takes_options: true,
    global_rank: "RANK",
    global_size: "WORLD_SIZE",
    ranks: &[RANK],
    is_behind: |environ| {
        environ.has("TORCHELASTIC_RUN_ID") || rank_and_size(environ).is_some_and(|own| !is_copied(own, environ))
    },
    own_variables: &OWN_VARIABLES,
    rendezvous: |_, environ| rendezvous(environ),
    hidden_rank: virtual_workers_rank,
    size: |environ| first_number(environ, &SIZES),
    default_threads: Some("1"),
    ..Launcher::PLAIN
};

fn rendezvous(environ: &Environ) -> Rendezvous {
    let [address, port] = ["MASTER_ADDR", "MASTER_PORT"].map(|name| environ.get(name).map(String::from));
    let number = |names: [&str; 2]| first_number(environ, &names).ok().flatten();
    let position = number(["GROUP_RANK", "CROSS_RANK"]).zip(number(["GROUP_WORLD_SIZE", "CROSS_SIZE"]));
    Rendezvous {
        endpoint: address.zip(port).map(|(address, port)| Endpoint::Given { address, port }),
        position: position.map(|(rank, nodes)| NodePosition { rank, nodes }),
    }
}

/// The rank and the size, if both are set. They are compared as text, so that nonsense is refused later, by name.
fn rank_and_size(environ: &Environ) -> Option<(String, String)> {
    Some((environ.get(RANK)?.into(), SIZES.iter().find_map(|name| environ.get(name))?.into()))
}

/// Job scripts export these variables for PyTorch, as copies of those of the launcher or placement that they run under.
fn is_copied(own: (String, String), environ: &Environ) -> bool {
    let place_under = |launcher: &&Launcher| {
        let size = (launcher.size)(environ).ok()??;
        Some((environ.get(launcher.rank_variable(environ)?)?.into(), size.to_string()))
    };
    let text = |name| environ.get(name).unwrap_or_default().into_owned();
    let placed = (text("CPU_CONFIG_LOCAL_RANK"), text("CPU_CONFIG_LOCAL_SIZE"));
    own == placed || LAUNCHERS.iter().filter(|launcher| launcher.name != "torchrun").find_map(place_under) == Some(own)
}

/// Whether this can be a worker of `torchrun --virtual-local-rank`, which tells each that it is local rank 0 and names
/// one GPU for it, on AMD too.
fn may_be_virtual(environ: &Environ) -> bool {
    let has_one_gpu = environ.get("CUDA_VISIBLE_DEVICES").is_some_and(|list| !list.contains(','));
    environ.has("TORCHELASTIC_RUN_ID") && environ.get(RANK).as_deref() == Some("0") && has_one_gpu
}

/// torchrun names each worker's folder after its true local rank. Without that folder, a node's workers still have
/// consecutive global ranks, whose remainders differ.
fn virtual_workers_rank(environ: &Environ) -> Option<usize> {
    if !may_be_virtual(environ) {
        return None;
    }
    let size = first_number(environ, &SIZES).ok()??;
    let by_folder = || environ.get("TORCHELASTIC_ERROR_FILE")?.rsplit('/').nth(1)?.parse().ok();
    by_folder().filter(|&rank| rank < size).or_else(|| environ.number("RANK").ok()??.checked_rem(size))
}

/// The list that a placement around torchrun has set, and that HIP would follow in place of torchrun's choice.
pub(super) fn overriding_list(environ: &Environ) -> Option<&'static str> {
    let [hip, ..] = AMD_FILTERS;
    (may_be_virtual(environ) && Narrowed::read(environ).iter().any(|ours| ours.name == hip)).then_some(hip)
}

/// Whether the program is told a local rank, which PyTorch's programs take for the number of their GPU.
pub(super) fn tells_rank(environ: &Environ) -> bool {
    environ.has("TORCHELASTIC_RUN_ID") || rank_and_size(environ).is_some()
}

/// Without a size, `LOCAL_RANK` counts only when no launcher speaks.
pub(super) fn bare_rank_variable(environ: &Environ) -> Option<&'static str> {
    environ.has(RANK).then_some(RANK)
}

/// Whether torchrun has set this variable, though its value may be the one that we gave the task around it.
pub(super) fn has_set(name: &str, environ: &Environ) -> bool {
    [RANK, SIZES[0], "RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"].contains(&name)
        && OWN_VARIABLES.iter().any(|own| environ.has(own))
}

/// The interpreter and the option string, if torchrun has started this process in place of Python.
pub fn worker(host: &Host) -> Option<(OsString, String)> {
    let environ = &host.environ;
    if !environ.has("TORCHELASTIC_RUN_ID") {
        return None;
    }
    let options = environ.get(WORKERS)?;
    // The name that torchrun itself was started by, unlike its /proc/PID/exe, leads into its virtual environment.
    let torchruns = || Some(host.command_line_of(host.parent)?.split('\0').next()?.into());
    Some((environ.raw(PYTHON).map(Into::into).or_else(torchruns)?, options.into_owned()))
}
