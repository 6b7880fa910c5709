//! What an earlier placement left in the environment, and the records that let a later one tell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::visible::Entry;
use super::{Environ, Identity, launcher, slurm};
use crate::ids::CpuSet;
use crate::node::GpuIndex;
use crate::wording::joined;

/// The variables that a nested launch must compute afresh, each with the value that we gave it.
pub(crate) const SET: &str = "CPU_CONFIG_SET";
/// The step, the launchers and the `CPU_CONFIG` that a placement has accounted for, and the GPU entries that it dealt.
pub(crate) const SEEN: &str = "CPU_CONFIG_SEEN";
/// The user's options that still hold inside the placed task.
pub(crate) const OPTIONS: &str = "CPU_CONFIG_OPTIONS";
const RANK: &str = "CPU_CONFIG_LOCAL_RANK";
const SIZE: &str = "CPU_CONFIG_LOCAL_SIZE";
pub(crate) const GROUP: &str = "CPU_CONFIG_GROUP";
const GPUS: &str = "CPU_CONFIG_GPUS";
pub(crate) const ALLOCATION: &str = "CPU_CONFIG_ALLOCATION";

/// Far more variables than any placement sets.
const MOST_RECORDS: usize = 512;

/// A record is words between spaces, and is only ever compared, so it need not keep spaces or odd bytes.
pub(crate) fn word(name: &str, value: &OsStr) -> String {
    format!("{name}={}", value.to_string_lossy().replace(char::is_whitespace, "_"))
}

fn step_word(environ: &Environ) -> String {
    word("step", slurm::step_name(environ).as_ref())
}

/// The value of [`SEEN`] for a task that is placed with these variables and these entries of the visible-device list.
pub(crate) fn seen(environ: &Environ, entries: &str) -> String {
    let options = environ.raw("CPU_CONFIG").map(|value| word("CPU_CONFIG", value));
    let own = [step_word(environ), word("entries", entries.as_ref())];
    joined(own.into_iter().chain(launcher::marks(environ)).chain(options), " ")
}

/// The environment split into what the user set and what an outer placement did.
#[derive(Clone, Debug)]
pub(crate) struct Outer {
    /// As it would be had we never set a thread count or the like. Visible-device lists stay narrowed, as the mask
    /// does.
    pub(crate) users: Environ,
    /// The variables that were taken back to get there.
    pub(crate) taken_back: Vec<String>,
    /// Empty unless this process is inside a placed task. A new Slurm step starts afresh.
    seen: Vec<String>,
    seen_in_any_step: Vec<String>,
}

impl Outer {
    pub(crate) fn read(environ: &Environ) -> Self {
        let (mut users, mut taken_back) = (environ.clone(), Vec::new());
        for record in environ.get(SET).unwrap_or_default().split(' ').take(MOST_RECORDS) {
            let Some((name, ours)) = record.split_once('=').filter(|(name, _)| Environ::is_name(name)) else {
                continue;
            };
            let Some(value) = environ.raw(name) else { continue };
            if word(name, value) == record {
                users.set(name, None);
            } else if name == "XLA_FLAGS" {
                users.set(name, Some(&without_words(value, |flag| flag == ours.as_bytes())));
            } else {
                continue;
            }
            taken_back.push(name.to_owned());
        }
        let words: Vec<String> = environ.get(SEEN).unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        let seen = if words.contains(&step_word(environ)) { words.clone() } else { Vec::new() };
        Self { users, taken_back, seen, seen_in_any_step: words }
    }

    /// For a plan that has nothing to do with where this process runs.
    pub(crate) fn afresh(self) -> Self {
        Self { seen: Vec::new(), ..self }
    }

    /// Treats a variable as one that the user did not set.
    pub(crate) fn take_back(&mut self, name: &str) {
        if self.users.raw(name).is_some() {
            self.users.set(name, None);
            self.taken_back.push(name.to_owned());
        }
    }

    pub(crate) fn is_inside_placement(&self) -> bool {
        !self.seen.is_empty()
    }

    /// Whether a launcher's mark dates from before the outer placement. srun passes on those of an outer mpirun.
    pub(crate) fn has_seen(&self, mark: &str) -> bool {
        let words = if mark.starts_with("slurm=") { &self.seen } else { &self.seen_in_any_step };
        words.iter().any(|word| word == mark)
    }

    /// Whether the outer placement has already applied `CPU_CONFIG` as it stands.
    pub(crate) fn has_applied_variable(&self) -> bool {
        self.users.raw("CPU_CONFIG").is_some_and(|value| self.seen.contains(&word("CPU_CONFIG", value)))
    }

    fn own(&self, name: &str) -> Option<String> {
        self.users.get(name).filter(|_| self.is_inside_placement()).map(String::from)
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        Identity::new(self.own(RANK)?.parse().ok()?, self.own(SIZE)?.parse().ok()?, self.own(GROUP)?).checked(RANK).ok()
    }

    /// The GPUs that the outer rank was given.
    pub(crate) fn gpus(&self) -> Option<Vec<GpuIndex>> {
        self.own(GPUS)?.split(',').map(|index| index.parse().ok().map(GpuIndex)).collect()
    }

    /// The entries of a visible-device list that the outer rank was given.
    pub(crate) fn dealt(&self, entries: &[Entry]) -> Vec<Entry> {
        let gpus = self.gpus().unwrap_or_default();
        let words = self.seen.iter().find_map(|word| word.strip_prefix("entries=")).unwrap_or_default();
        let was_dealt = |entry: &&Entry| match entry.gpu {
            Some(gpu) => gpus.contains(&gpu),
            None => words.split(',').any(|word| word == entry.word),
        };
        entries.iter().filter(was_dealt).cloned().collect()
    }

    pub(crate) fn cores(&self) -> Option<usize> {
        self.own("CPU_CONFIG_CORES")?.parse().ok().filter(|&cores| cores > 0)
    }

    pub(crate) fn options(&self) -> Option<String> {
        self.own(OPTIONS)
    }

    pub(crate) fn allocation(&self) -> Option<CpuSet> {
        self.own(ALLOCATION)?.parse().ok()
    }
}

/// A list of flags without some of them, and otherwise byte for byte the same.
pub(crate) fn without_words(flags: &OsStr, unwanted: impl Fn(&[u8]) -> bool) -> OsString {
    let mut kept = Vec::new();
    for flag in flags.as_bytes().split_inclusive(u8::is_ascii_whitespace) {
        if !unwanted(flag.trim_ascii_end()) {
            kept.extend_from_slice(flag);
        }
    }
    OsStr::from_bytes(kept.trim_ascii()).to_owned()
}
