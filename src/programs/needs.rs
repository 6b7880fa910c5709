//! What a command needs that it would lose in a view.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use itertools::Itertools;

use super::findings::{entries, first_use, running};
use super::script::{Run, Script};
use super::{Kind, Known};
use crate::environ::Environ;
use crate::host::files::Files;
use crate::job::{Cause, Needs};
use crate::sys;

/// Each program costs a look at its file.
const MOST_PROGRAMS: usize = 200;
const SETUID: u32 = 0o4000;
/// The bit for setgid means something else on a file that its group cannot run.
const SETGID: u32 = 0o2010;

pub(super) fn of(script: &Script, environ: &Environ, table: &[Known]) -> Needs {
    let ssh = first_use(script, table, Kind::Ssh);
    let has_tickets = environ.get("KRB5CCNAME").is_some_and(|cache| cache.starts_with("KEYRING:"));
    let tickets = has_tickets.then(|| "KRB5CCNAME names a keyring of Kerberos".into());
    let keysign = || if ssh.is_some() && ssh_signs_for_hosts() { ssh.clone() } else { None };
    Needs {
        privileges: privileged_program(script, table).or_else(keysign),
        owners: ssh.or_else(|| first_use(script, table, Kind::Owners)).or(tickets),
        unknown: None,
    }
}

fn privileged_program(script: &Script, table: &[Known]) -> Option<Cause> {
    let needs_privileges = |run: &&Run| {
        let is_container = entries(table, Kind::Container).any(|known| known.name_in(run).is_some());
        match &run.file {
            Some(file) => gains_rights(file) || is_container && has_setuid_starter(file),
            // A module may yet bring a runtime of either kind.
            None => is_container,
        }
    };
    let mut programs = script.runs.iter().unique_by(|run| (&run.name, &run.file)).take(MOST_PROGRAMS);
    first_use(script, table, Kind::Setuid).or_else(|| programs.find(needs_privileges).map(running))
}

/// Many clusters let users go from node to node through ssh's setuid helper for host keys.
fn ssh_signs_for_hosts() -> bool {
    let files = Files::under("/etc/ssh");
    let included = files.names("ssh_config.d", &|name| name.ends_with(".conf"));
    let paths = included.into_iter().map(|name| format!("ssh_config.d/{name}")).chain(["ssh_config".into()]);
    let is_on =
        |line: &str| line.split([' ', '\t', '=']).collect::<String>().eq_ignore_ascii_case("EnableSSHKeysignYes");
    paths.filter_map(|path| files.text(&path)).any(|text| text.lines().any(is_on))
}

fn gains_rights(file: &Path) -> bool {
    let sets_ids = file.metadata().is_ok_and(|found| [SETUID, SETGID].iter().any(|bits| found.mode() & bits == *bits));
    sets_ids || sys::has_capabilities(file)
}

/// Apptainer and Singularity have this program only where they are installed to use it.
fn has_setuid_starter(runtime: &Path) -> bool {
    let runtime = runtime.canonicalize().unwrap_or_default();
    let prefix = runtime.ancestors().nth(2).unwrap_or(&runtime);
    let folders = ["libexec", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
    let mut starters = folders.iter().cartesian_product(["apptainer", "singularity"]);
    starters.any(|(folder, name)| gains_rights(&prefix.join(format!("{folder}/{name}/bin/starter-suid"))))
}
