//! What a batch script hands to its steps in variables that begin with `SLURM_`, since only those survive
//! `--export=NONE`. Snakemake removes just those before it calls srun. So the script keeps a copy under another name,
//! from which srun brings them back.

use std::ffi::OsString;

use super::batch::{UNWATCHED, WATCHED, tell_steps, told_by_script};
use super::variables::{SUBMITTED_OPTIONS, submitted_options};
use crate::env::Variable;
use crate::environ::Environ;

/// Holds the value of each of [`NAMES`].
const COPY: &str = "_CPU_CONFIG_FOR_STEPS";
const NAMES: [&str; 3] = [SUBMITTED_OPTIONS, WATCHED, UNWATCHED];

/// For a script that has `environ` before our `changes`.
pub fn copy(environ: &Environ, changes: &[Variable]) -> Option<Variable> {
    let changed = |name: &str| changes.iter().find(|change| change.name == name)?.value.clone();
    let values = [submitted_options(environ).map(OsString::from), changed(WATCHED), changed(UNWATCHED)];
    tell_steps(environ, COPY, &values.each_ref().map(|value| value.as_deref().unwrap_or_default()))
}

/// The variables that an srun with `environ` has lost, if it starts a step of that script's job.
pub fn restored(environ: &Environ) -> Option<Vec<Variable>> {
    let values = told_by_script(environ, COPY)?;
    let lost = NAMES.into_iter().zip(values).filter(|(name, value)| !value.is_empty() && !environ.has(name));
    Some(lost.map(|(name, value)| Variable::new(name, Some(&value), "")).collect())
}
