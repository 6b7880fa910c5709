//! The variables in which a placement records itself, so that a launch inside the task can tell it from the user.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::environ::Environ;

/// The variables that a nested launch must compute afresh, each with the value that we gave it.
pub const SET: &str = "CPU_CONFIG_SET";
/// The step, the launchers and the `CPU_CONFIG` that a placement has accounted for, and the GPU entries that it dealt.
pub const SEEN: &str = "CPU_CONFIG_SEEN";
/// Words of [`SEEN`] for `launch check` and `launch watch`: the user's option string, the site's options as another,
/// what had chosen the CPUs already, whether only a count of them was booked, and a farm's count of slots.
pub const USERS_OPTIONS: &str = "options";
pub const SITES_OPTIONS: &str = "site";
pub const KEPT_FOR: &str = "kept";
pub const BOOKED: &str = "booked";
pub const SLOTS: &str = "slots";
/// The word of [`SEEN`] that says how many ranks share the rank's GPU.
pub const GPU_SHARERS: &str = "sharers";
/// The user's options that still hold inside the placed task.
pub const OPTIONS: &str = "CPU_CONFIG_OPTIONS";
pub const GROUP: &str = "CPU_CONFIG_GROUP";
/// The option string for torchrun's workers, and the `PYTHON_EXEC` that the user had set for them.
pub const WORKERS: &str = "CPU_CONFIG_WORKERS";
pub const PYTHON: &str = "CPU_CONFIG_PYTHON";
pub const SLOT: &str = "CPU_CONFIG_SLOT";
pub const ALLOCATION: &str = "CPU_CONFIG_ALLOCATION";
/// The variables that a nested launch builds on, but that must not reach another job; see [`Narrowed`].
pub const NARROWED: &str = "CPU_CONFIG_NARROWED";

/// What scripts get as `CPU_CONFIG_NAME`, and a site's variables as `{name}`.
pub const FACTS: [&str; 10] =
    ["local_rank", "local_size", "cpus", "cores", "threads", "numa", "gpus", "nics", "role", "helper_cpus"];

/// The variables and placeholders that say where the ranks meet. Each is set only where the launcher tells it.
pub const RENDEZVOUS: [&str; 4] = ["head", "port", "nodes", "node_rank"];

/// What only a site's or a preset's variables get.
pub const PLACEHOLDERS: [&str; 3] = ["global_rank", "global_size", "gpu_ordinal"];

pub fn fact_variable(name: &str) -> String {
    format!("CPU_CONFIG_{}", name.to_ascii_uppercase())
}

/// A variable such as a visible-device list, with our value and the one before any placement. `None` is unset.
pub struct Narrowed {
    pub name: String,
    pub ours: Option<String>,
    pub before: Option<String>,
}

impl Narrowed {
    /// The narrowed variables that nobody has changed since the placement.
    pub fn read(environ: &Environ) -> Vec<Self> {
        let parse = |word: &str| {
            let [name, ours, before] = word.split(';').collect::<Vec<_>>()[..] else { return None };
            let [ours, before] = [ours, before].map(|part| part.strip_prefix('=').map(str::to_owned));
            let is_current = Environ::is_name(name) && environ.text(name).as_deref() == ours.as_deref();
            is_current.then(|| Self { name: name.to_owned(), ours, before })
        };
        environ.get(NARROWED).unwrap_or_default().split(' ').take(MOST).filter_map(parse).collect()
    }

    pub fn word(&self) -> String {
        let part = |value: &Option<String>| value.as_ref().map(|text| format!("={}", text.replace(' ', "")));
        format!("{};{};{}", self.name, part(&self.ours).unwrap_or_default(), part(&self.before).unwrap_or_default())
    }
}

/// Far more variables than any placement sets.
pub const MOST: usize = 512;

/// A record is words between spaces, and is only ever compared, so it need not keep spaces or odd bytes.
pub fn word(name: &str, value: &OsStr) -> String {
    format!("{name}={}", value.to_string_lossy().replace(char::is_whitespace, "_"))
}

/// A list of flags without some of them, and otherwise byte for byte the same.
pub fn without_words(flags: &OsStr, unwanted: impl Fn(&[u8]) -> bool) -> OsString {
    let mut kept = Vec::new();
    for flag in flags.as_bytes().split_inclusive(u8::is_ascii_whitespace) {
        if !unwanted(flag.trim_ascii_end()) {
            kept.extend_from_slice(flag);
        }
    }
    OsStr::from_bytes(kept.trim_ascii()).to_owned()
}
