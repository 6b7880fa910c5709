//! The site's own `launch`, which slurmstepd starts as a step's watcher.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::trust::check_writers;
use crate::environ::Environ;
use crate::error::Error;
use crate::programs::launch::{gives_selinux_context, is_of_this_release};
use crate::programs::on_path;

const USUAL_PLACES: [&str; 2] = ["/usr/local/bin/launch", "/usr/bin/launch"];

/// The one that `launch=` has `named`, or else the first good one on slurmd's `PATH` or in the usual places.
pub fn sites_launch(named: Option<&Path>, slurmds: &Environ) -> Result<PathBuf, String> {
    if gives_selinux_context() {
        return Err("the watcher would run outside the job's SELinux context; start the command with launch".into());
    }
    if let Some(path) = named {
        return checked(path);
    }
    let usual = USUAL_PLACES.into_iter().map(PathBuf::from).filter(|path| path.exists());
    let mut first_problem = None;
    for path in on_path("launch".as_ref(), slurmds).filter(|path| path.is_absolute()).chain(usual) {
        match checked(&path) {
            Ok(path) => return Ok(path),
            Err(problem) => first_problem = first_problem.or(Some(problem)),
        }
    }
    let missing =
        "this node has no launch in /usr/bin; the site can install one, or name it with launch= in plugstack.conf";
    Err(first_problem.unwrap_or(missing.into()))
}

/// Root starts the program, so it is judged without being run.
fn checked(path: &Path) -> Result<PathBuf, String> {
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = opened.map_err(|error| Error::read(path, error).to_string())?;
    check_writers(path, &file).map_err(|error| error.to_string())?;
    if !is_of_this_release(file) {
        return Err(format!(
            "{} is not the launch of the plugin's release; the site must install the matching one",
            path.display()
        ));
    }
    Ok(path.to_owned())
}
