//! What a command needs that it would lose in a view.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::script::Mentions;
use super::table::stem;
use super::{Kind, Known, on_path};
use crate::environ::Environ;
use crate::host::files::Files;
use crate::job::Needs;

/// Each costs a search of `PATH`.
const MOST_COMMANDS: usize = 100;
const SETUID: u32 = 0o4000;
/// The bit for setgid means something else on a file that its group cannot run.
const SETGID: u32 = 0o2010;

pub(super) fn of(mentions: &Mentions, environ: &Environ, table: &[Known]) -> Needs {
    let entries = |kind: Kind| table.iter().filter(move |known| known.kind == kind);
    let named = |kind: Kind| entries(kind).find_map(|known| mentions.name_of(known));
    let starts = mentions.starts.iter().unique().take(MOST_COMMANDS);
    let setuid = || starts.clone().find(|word| file_of(word, environ).is_some_and(|file| gains_rights(&file)));
    let is_container = |word: &&String| entries(Kind::Container).any(|known| known.commands.hold(stem(word)));
    // The word may also be a module's or a folder's name, which says nothing about the program.
    let container = || {
        let words = mentions.commands.iter().filter(is_container).unique().take(MOST_COMMANDS).collect_vec();
        let files = words.iter().filter_map(|word| file_of(word, environ)).collect_vec();
        words.first().copied().filter(|_| files.is_empty() || files.iter().any(|file| has_setuid_starter(file)))
    };
    let has_tickets = environ.get("KRB5CCNAME").is_some_and(|cache| cache.starts_with("KEYRING:"));
    let (ssh, by_file) = (named(Kind::Ssh), || setuid().or_else(container).map(|word| stem(word)));
    Needs {
        privileges: named(Kind::Setuid)
            .or_else(by_file)
            .or_else(|| ssh.filter(|_| ssh_signs_for_hosts()))
            .map(Into::into),
        owners: ssh.or_else(|| named(Kind::Owners)).or(has_tickets.then_some("Kerberos")).map(Into::into),
    }
}

/// Many clusters let users go from node to node in this way.
fn ssh_signs_for_hosts() -> bool {
    let files = Files::under("/etc/ssh");
    let included = files.names("ssh_config.d", &|name| name.ends_with(".conf"));
    let paths = included.into_iter().map(|name| format!("ssh_config.d/{name}")).chain(["ssh_config".into()]);
    let is_on =
        |line: &str| line.split([' ', '\t', '=']).collect::<String>().eq_ignore_ascii_case("EnableSSHKeysignYes");
    paths.filter_map(|path| files.text(&path)).any(|text| text.lines().any(is_on))
}

fn file_of(word: &str, environ: &Environ) -> Option<PathBuf> {
    let by_path = || Some(PathBuf::from(word)).filter(|path| word.contains('/') && path.is_file());
    on_path(word.as_ref(), environ).next().or_else(by_path)
}

fn gains_rights(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| [SETUID, SETGID].iter().any(|bits| found.mode() & bits == *bits))
}

/// Apptainer and Singularity have this program only where they are installed to use it.
fn has_setuid_starter(runtime: &Path) -> bool {
    let runtime = runtime.canonicalize().unwrap_or_default();
    let prefix = runtime.ancestors().nth(2).unwrap_or(&runtime);
    let folders = ["libexec", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"];
    let mut starters = folders.iter().cartesian_product(["apptainer", "singularity"]);
    starters.any(|(folder, name)| gains_rights(&prefix.join(format!("{folder}/{name}/bin/starter-suid"))))
}
