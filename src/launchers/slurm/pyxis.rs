//! NVIDIA's container plugin, whose hook runs in the task before ours.

use crate::environ::Environ;
use crate::job::Cause;

/// Slurm records each option of a plugin in such a variable. pyxis also reads its options from variables of its own.
const OPTIONS: [&str; 3] = ["_SLURM_SPANK_OPTION_pyxis_", "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_", "PYXIS_CONTAINER_"];

/// pyxis imports an image with programs that have file capabilities.
pub fn needs_privileges(environ: &Environ) -> Option<Cause> {
    let is_option = |name: &str| OPTIONS.iter().any(|start| name.starts_with(start));
    let is_used = environ.pairs().any(|(name, _)| name.to_str().is_some_and(is_option));
    is_used.then(|| "the step starts a container with pyxis".into())
}
