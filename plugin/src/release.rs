//! Loading on any release of Slurm, and standing aside on one that has not been checked.

use std::ffi::{c_char, c_int, c_long};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cpu_config::launchers::slurm::SlurmRelease;

use crate::spank::{self, Spank};

unsafe extern "C" {
    safe fn slurm_api_version() -> c_long;
}

/// Slurm reads this after `dlopen` has run the constructor.
#[unsafe(export_name = "plugin_version")]
static VERSION: AtomicU32 = AtomicU32::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = claim_release;

extern "C" fn claim_release() {
    VERSION.store(running().number(), Ordering::Relaxed);
}

fn running() -> SlurmRelease {
    SlurmRelease::of_api(slurm_api_version())
}

static UNCHECKED_REASON: OnceLock<String> = OnceLock::new();
static WAS_ASKED: AtomicBool = AtomicBool::new(false);

/// On a release that is not to be trusted, registers an option that is only noted, and returns true.
pub fn stands_aside(spank: Spank, arguments: &[String]) -> bool {
    let release = if cfg!(feature = "test-release") { SlurmRelease::of_api(99 << 16) } else { running() };
    let Some(reason) = release.unchecked_reason(arguments) else { return false };
    spank.register_option(note_request);
    UNCHECKED_REASON.get_or_init(|| reason);
    true
}

extern "C" fn note_request(_: c_int, _: *const c_char, _: c_int) -> c_int {
    WAS_ASKED.store(true, Ordering::Relaxed);
    0
}

/// In `user_init`: tells slurmd's log, and the user if they asked. False if there is nothing to tell.
pub fn report_unchecked() -> bool {
    let Some(reason) = UNCHECKED_REASON.get() else { return false };
    let text = format!("running unplaced: {reason}; upgrade it, or add {} in plugstack.conf", SlurmRelease::TRUST);
    spank::log_for_slurmd(&format!("cpu-config: {text}"));
    if WAS_ASKED.load(Ordering::Relaxed) {
        log::warn!("{text}");
    }
    true
}
