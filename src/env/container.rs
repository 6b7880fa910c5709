//! The prefixed copies of variables that Apptainer and Singularity let into a container with a clean environment.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::gpus::ORDER;
use super::{Changes, RankView};
use crate::job::CleanContainer;
use crate::job::gpus::{self, AMD_FILTERS, MPS_PIPES};
use crate::node::Vendor;
use crate::options::Container;

/// The script's container, unless the option `container` decides.
fn implied(view: RankView<'_>) -> Option<&CleanContainer> {
    let follows_script = view.job.asked && view.options.origin("container").is_none();
    if follows_script { view.task.program.clean_container.as_ref() } else { None }
}

pub(super) fn reason(view: RankView<'_>) -> Option<String> {
    let cause = &implied(view)?.cause;
    Some(format!("{cause}, so the variables get copies that reach the container; container=none leaves those out"))
}

pub(super) fn set(view: RankView<'_>, changes: &mut Changes<'_>) {
    let implied = implied(view).and_then(|container| Container::parse(&container.runtime).ok());
    let prefix = match implied.unwrap_or(view.options.container) {
        Container::None => return,
        Container::Apptainer => "APPTAINERENV_",
        Container::Singularity => "SINGULARITYENV_",
    };
    for (name, value) in needed_inside(changes) {
        // These runtimes hand such values to a shell, which must not find anything to run or expand.
        if !value.as_bytes().iter().any(|byte| b"$`\\".contains(byte)) {
            changes.offer(&format!("{prefix}{name}"), value, false, "a copy that survives --cleanenv");
        }
    }
}

/// Our variables, and the GPU lists that we left as they were. Without its list, a job would see other jobs' GPUs.
fn needed_inside(changes: &Changes<'_>) -> Vec<(String, OsString)> {
    let ours = changes.list.iter().filter_map(|(variable, _)| Some((variable.name.clone(), variable.value.clone()?)));
    let lists = Vendor::ALL.map(gpus::variable).into_iter().chain(AMD_FILTERS).chain([ORDER, MPS_PIPES]);
    let kept = lists.filter(|name| changes.list.iter().all(|(variable, _)| variable.name != *name));
    ours.chain(kept.filter_map(|name| Some((name.to_owned(), changes.users.raw(name)?.to_owned())))).collect()
}
