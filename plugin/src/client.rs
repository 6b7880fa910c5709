//! In srun, sbatch and salloc: the option, refused before anything is allocated if its value is bad.

use std::ffi::{CStr, OsString, c_char, c_int};
use std::sync::{Once, OnceLock};

use cpu_config::Error;
use cpu_config::environ::Environ;
use cpu_config::site::Site;
use cpu_config::step::Step;

use crate::spank::Spank;

/// The arguments on our line of plugstack.conf, which lead to the site's presets.
static ARGUMENTS: OnceLock<Vec<String>> = OnceLock::new();

/// Slurm calls back for each time that the option is given.
static NOTED: Once = Once::new();

pub fn init(spank: Spank, arguments: Vec<String>, is_srun: bool) {
    ARGUMENTS.get_or_init(|| arguments);
    spank.register_option(check);
    let (environ, words): (Environ, Vec<OsString>) = (std::env::vars_os().collect(), std::env::args_os().collect());
    for variable in Step::for_client(&environ, &words, is_srun) {
        // SAFETY: setenv is the way that spank(8) prescribes here. In 26.05 srun already has other threads, which must
        // bear with it, as they do with Slurm's own calls while it parses its options.
        unsafe {
            match variable.value {
                Some(value) => std::env::set_var(variable.name, value),
                None => std::env::remove_var(variable.name),
            }
        }
    }
}

/// # Safety
/// Slurm passes the option's value, or null.
unsafe extern "C" fn check(_: c_int, value: *const c_char, _: c_int) -> c_int {
    let checked = Error::catch(|| {
        // SAFETY: as promised by the caller.
        let text = unsafe { value.as_ref().map(|start| CStr::from_ptr(start)) }.unwrap_or_default().to_string_lossy();
        let options = Site::for_plugin(ARGUMENTS.get().map_or(&[], Vec::as_slice)).option_string(&text)?;
        if let Some(note) = Step::note_for_salloc(&std::env::args_os().collect::<Vec<_>>(), &options) {
            NOTED.call_once(|| log::warn!("{note}"));
        }
        Ok(())
    });
    match checked {
        Err(error) if error.is_users() => {
            log::error!("{error}");
            -1
        }
        _ => 0,
    }
}
