//! `cpu_config.so`: the symbols that Slurm looks for, and nothing else.
//!
//! Under `required`, an error from a hook in slurmstepd drains the node and an abort kills the step. So every hook
//! catches panics and reports success, and a task that must fail exits from `task_init`.
#![allow(unsafe_code)]

mod client;
mod messages;
mod release;
mod remote;
mod spank;

use std::ffi::{c_char, c_int};

use cpu_config::Error;
use slurm_spank::spank_sys::spank_t;

use spank::{Context, Spank};

#[cfg(panic = "abort")]
compile_error!("an abort would kill slurmstepd; build the plugin with panic = \"unwind\"");
#[cfg(all(feature = "test-panics", not(debug_assertions)))]
compile_error!("test-panics is for the tests' debug build only");

// slurm-spank exports a callback for its own wrapper, which we do not use.
std::arch::global_asm!(".hidden spank_option_callback");

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 11] = *b"cpu_config\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";

/// Runs a hook's work. Whatever happens, Slurm hears of success.
fn guarded(work: impl FnOnce()) -> c_int {
    let done = Error::catch(|| {
        work();
        Ok(())
    });
    if let Err(error) = done {
        error.log_unplaced();
    }
    0
}

/// # Safety
/// Slurm passes its handle and the `count` arguments of the plugin's line.
#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init(handle: spank_t, count: c_int, arguments: *mut *mut c_char) -> c_int {
    guarded(|| {
        messages::install();
        // SAFETY: as promised by the caller.
        let (spank, arguments) = unsafe { (Spank::new(handle), spank::strings(count, arguments)) };
        let arguments: Vec<String> = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        match spank::context() {
            Context::Other => {}
            _ if release::stands_aside(spank, &arguments) => {}
            Context::Srun => client::init(spank, arguments, true),
            Context::Allocator => client::init(spank, arguments, false),
            Context::Stepd => remote::init(spank, &arguments),
        }
    })
}

/// Exports a hook that needs only Slurm's handle.
macro_rules! hook {
    ($name:ident, $work:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(handle: spank_t, _: c_int, _: *mut *mut c_char) -> c_int {
            // SAFETY: Slurm passes its handle.
            guarded(|| $work(unsafe { Spank::new(handle) }))
        }
    };
}

hook!(slurm_spank_user_init, remote::user_init);
hook!(slurm_spank_task_post_fork, remote::task_post_fork);
hook!(slurm_spank_task_init_privileged, remote::task_init_privileged);
hook!(slurm_spank_task_init, remote::task_init);
hook!(slurm_spank_task_exit, remote::task_exit);
