//! Captures: the files that discovery read, as a tar archive that also unpacks into a usable folder.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use tar::{Archive, Builder, EntryType, Header};

use super::sysfs;
use crate::error::{Error, Result};
use crate::host::files::{Entry, Files, Tree};

const MARKER: &str = "cpu-config-capture";
const FORMAT: &str = "1";

/// The lines that are kept of the files that could identify a machine or its owner.
const KEPT_LINES: &[(&str, &[&str])] = &[
    (
        "cpuinfo",
        &[
            "vendor_id",
            "cpu family",
            "model",
            "model name",
            "stepping",
            "flags",
            "Features",
            "CPU implementer",
            "CPU part",
            "cpu",
        ],
    ),
    ("information", &["Model", "GPU UUID", "Device Minor", "GPU Excluded"]),
    ("properties", &["simd_count", "domain", "location_id", "drm_render_minor", "unique_id"]),
];

pub(super) fn is_archive(bytes: &[u8]) -> bool {
    bytes.get(257..262) == Some(b"ustar")
}

pub(super) fn pack(mut files: Files) -> Result<Vec<u8>> {
    files.log = Some(Default::default());
    let node = sysfs::node(&files)?;
    if node.cpus.is_empty() {
        return Err(Error::file("sys/devices/system/cpu", "lists no CPUs, so there is nothing to capture; mount /sys"));
    }
    sysfs::structure(&files, &node)?;
    sysfs::processor(&files);
    sysfs::nics(&files);
    let mut log = files.log.take().unwrap_or_default().into_inner();
    log.sort_by_key(|(_, entry)| *entry != Entry::Folder);
    let mut tree = Tree::new();
    tree.extend(log);
    tree.insert(MARKER.into(), Entry::Text(FORMAT.into()));
    write(&tree).map_err(|source| Error::Refused { action: "pack the capture".into(), source })
}

fn write(tree: &Tree) -> io::Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (position, (path, entry)) in tree.iter().enumerate() {
        let (kind, mode, text) = match entry {
            Entry::Text(text) => (EntryType::Regular, 0o644, anonymous(path, text, position) + "\n"),
            Entry::Link(_) => (EntryType::Symlink, 0o777, String::new()),
            Entry::Folder => (EntryType::Directory, 0o755, String::new()),
        };
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(text.len() as u64);
        match entry {
            Entry::Link(target) => archive.append_link(&mut header, path, target)?,
            _ => archive.append_data(&mut header, path, text.as_bytes())?,
        }
    }
    archive.into_inner()
}

/// A GPU's UUID is as good as a serial number, so `stand_in` takes its place.
fn anonymous(path: &str, text: &str, stand_in: usize) -> String {
    let Some((_, kept)) = KEPT_LINES.iter().find(|(name, _)| path.rsplit('/').next() == Some(name)) else {
        return text.to_owned();
    };
    let rewrite = |line: &str| match line.split_once(':').or(line.split_once(' '))?.0.trim() {
        "GPU UUID" => Some(format!("GPU UUID: GPU-{stand_in:08x}-0000-0000-0000-000000000000")),
        "unique_id" => Some(format!("unique_id {stand_in}")),
        key => kept.contains(&key).then(|| line.to_owned()),
    };
    text.lines().take_while(|line| !line.is_empty()).filter_map(rewrite).collect::<Vec<_>>().join("\n")
}

pub(super) fn unpack(bytes: &[u8], name: &Path) -> Result<Tree> {
    let tree =
        read(bytes).map_err(|error| Error::file(name, format!("is a damaged archive ({error}); copy it again")))?;
    match tree.get(MARKER) {
        Some(Entry::Text(format)) if format.trim() == FORMAT => Ok(tree),
        Some(_) => Err(Error::file(name, "was captured by a later release of cpu-config; use that one to read it")),
        None => below_root(tree).ok_or_else(|| {
            Error::file(name, "holds no sys/ folder; name a file from `launch capture` or hwloc-gather-topology")
        }),
    }
}

/// hwloc-gather-topology puts sys/ and proc/ into a folder of the archive's name.
fn below_root(tree: Tree) -> Option<Tree> {
    let root = tree.keys().find_map(|path| path.split_once("sys/devices/system/cpu/"))?.0.to_owned();
    Some(tree.into_iter().filter_map(|(path, entry)| Some((path.strip_prefix(&root)?.to_owned(), entry))).collect())
}

fn read(bytes: &[u8]) -> io::Result<Tree> {
    // A copy that was cut between two members would otherwise read as a smaller machine.
    if !bytes.ends_with(&[0; 1024]) {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let mut tree = Tree::new();
    for member in Archive::new(bytes).entries()? {
        let mut member = member?;
        let path =
            String::from_utf8_lossy(&member.path_bytes()).trim_start_matches("./").trim_end_matches('/').to_owned();
        let entry = match member.header().entry_type() {
            EntryType::Symlink => {
                Entry::Link(String::from_utf8_lossy(&member.link_name_bytes().unwrap_or_default()).into())
            }
            EntryType::Regular => {
                let mut bytes = Vec::new();
                member.read_to_end(&mut bytes)?;
                Entry::Text(String::from_utf8_lossy(&bytes).into_owned())
            }
            _ => Entry::Folder,
        };
        tree.insert(path, entry);
    }
    Ok(tree)
}
