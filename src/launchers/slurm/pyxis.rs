//! NVIDIA's container plugin, whose hook runs in the task before ours.

use std::ffi::OsString;

use super::flags::{self, Flag};
use crate::environ::Environ;
use crate::job::Cause;

/// sbatch and salloc pass a plugin's options on in the first kind of variable, and pyxis also reads the second.
const OPTIONS: [&str; 2] = ["SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_", "PYXIS_CONTAINER_"];

/// pyxis imports an image with programs that have file capabilities.
pub fn needs_privileges(environ: &Environ, command: &[OsString]) -> Option<Cause> {
    let is_option = |name: &str| OPTIONS.iter().any(|start| name.starts_with(start));
    let is_inherited = environ.pairs().any(|(name, _)| name.to_str().is_some_and(is_option));
    let is_used = is_inherited || flags::read(environ, command).contains(&Flag::Pyxis);
    is_used.then(|| "the step starts a container with pyxis".into())
}
