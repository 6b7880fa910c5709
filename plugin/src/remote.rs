//! In slurmstepd: read the site's file as root, plan once in `user_init`, and apply in each task's `task_init`, the
//! only hook after which affinity, memory policy and variables all survive. The other hooks serve only a view that root
//! makes, and the watcher.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cpu_config::Error;
use cpu_config::site::Site;
use cpu_config::step::{Daemon, PreparedStep};

use crate::guarded;
use crate::spank::Spank;

/// A failed task exits as the wrapper does on its own errors.
const FAILED: c_int = 125;

struct State {
    daemon: Option<Daemon>,
    site: Option<Site>,
    option_string: Option<String>,
    /// Each forked task takes its own copy.
    prepared: Option<PreparedStep>,
}

/// Newer releases have other threads before the fork, but only the one that runs the hooks, and forks, takes this lock.
static STATE: Mutex<State> = Mutex::new(State { daemon: None, site: None, option_string: None, prepared: None });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn init(spank: Spank, arguments: &[String]) {
    spank.register_option(remember);
    let site = Error::catch(|| {
        #[cfg(feature = "test-panics")]
        spank.environ().panic_on_request("init");
        Ok(Site::for_plugin(arguments))
    });
    let mut state = state();
    state.site = Some(site.unwrap_or_else(Site::from));
    state.daemon = Some(Daemon { pid: std::process::id(), environ: std::env::vars_os().collect() });
}

/// An error from here would drain the node, so the value is only kept. It is checked again with the plan.
///
/// # Safety
/// Slurm passes the option's value, or null.
unsafe extern "C" fn remember(_: c_int, value: *const c_char, _: c_int) -> c_int {
    guarded(|| {
        // SAFETY: as promised by the caller.
        let text = unsafe { value.as_ref().map(|start| CStr::from_ptr(start)) };
        state().option_string = text.map(|text| text.to_string_lossy().into_owned());
    })
}

pub fn user_init(spank: Spank) {
    if crate::release::report_unchecked() {
        return;
    }
    let mut state = state();
    let mut step = spank.step();
    step.daemon = state.daemon.take().unwrap_or_default();
    step.option_string = state.option_string.take();
    state.prepared = state.site.take().map(|site| step.prepare(site));
}

pub fn task_post_fork(spank: Spank) {
    if let Some(prepared) = &mut state().prepared {
        prepared.release(spank.local_task());
    }
}

pub fn task_init_privileged(spank: Spank) {
    if let Some(prepared) = &state().prepared {
        prepared.enter_privileged(spank.local_task());
    }
}

pub fn task_init(spank: Spank) {
    let Some(prepared) = state().prepared.take() else { return };
    match prepared.enter(spank.local_task(), &spank.environ()) {
        Some(variables) => {
            for variable in &variables {
                spank.change(variable);
            }
        }
        // SAFETY: this is the task's own process, just before its exec. Under `optional` Slurm would ignore an error.
        None => unsafe { libc::_exit(FAILED) },
    }
}

pub fn task_exit(spank: Spank) {
    if let Some(prepared) = &mut state().prepared {
        prepared.note_end(spank.task_pid(), spank.exit_status());
    }
}
