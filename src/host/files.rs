//! The files of a machine: this one, a copy in a folder, or a capture in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::unistd::{AccessFlags, access};

use crate::error::{Error, Result};
use crate::ids::{Id, Set};
use crate::node::Gpu;
use crate::wording::line_at;

/// More than any sysfs attribute holds, and enough of /proc/cpuinfo for its first processor.
const LONGEST_FILE: usize = 256 << 10;

pub const CPUS: &str = "sys/devices/system/cpu";
pub const NODES: &str = "sys/devices/system/node";
pub const CPUINFO: &str = "proc/cpuinfo";

/// A view (`view=share`) keeps what it covers behind this link in [`CPUS`]. We read the node from there, so that a
/// plan, a rule or a report is the same inside a view as outside.
pub const UNCOVERED_FOLDER: &str = ".node";
/// What a view covers, and its name in that folder.
pub const UNCOVERED: [(&str, &str); 3] = [(CPUS, "cpu"), (NODES, "node"), (CPUINFO, "cpuinfo")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Text(String),
    Link(String),
    Folder,
}

/// Entries by their path below the root.
pub type Tree = BTreeMap<String, Entry>;

enum Store {
    Folder(PathBuf),
    Memory(Tree),
}

/// Every read goes through here, so that the readers of the live machine also run on copies of other machines.
/// Paths have no leading slash, and readers follow links only with [`Files::resolve`].
pub struct Files {
    store: Store,
    pub is_in_view: bool,
    /// Everything that was read, when a capture is being made. A folder here may turn out to be a link or a file.
    pub log: Option<RefCell<Vec<(String, Entry)>>>,
}

impl Files {
    pub fn under(root: impl Into<PathBuf>) -> Self {
        let files = Self { store: Store::Folder(root.into()), is_in_view: false, log: None };
        Self { is_in_view: files.is_live() && files.exists(&format!("{CPUS}/{UNCOVERED_FOLDER}")), ..files }
    }

    pub fn in_memory(tree: Tree) -> Self {
        Self { store: Store::Memory(tree), is_in_view: false, log: None }
    }

    /// Another reader of the same folder, unless these files are in memory.
    pub fn reopened(&self) -> Option<Self> {
        match &self.store {
            Store::Folder(root) => Some(Self::under(root)),
            Store::Memory(_) => None,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(&self.store, Store::Folder(root) if root == Path::new("/"))
    }

    /// Where a file is really opened.
    pub fn full(&self, path: &str) -> PathBuf {
        let Store::Folder(root) = &self.store else { return path.into() };
        let uncovered = |(covered, name): &(&str, &str)| {
            Some(format!("{CPUS}/{UNCOVERED_FOLDER}/{name}{}", path.strip_prefix(covered)?))
        };
        let moved = if self.is_in_view { UNCOVERED.iter().find_map(uncovered) } else { None };
        root.join(moved.as_deref().unwrap_or(path))
    }

    fn record(&self, path: impl Into<String>, entry: impl FnOnce() -> Entry) {
        if let Some(log) = &self.log {
            log.borrow_mut().push((path.into(), entry()));
        }
    }

    /// The text up to the first place where `is_whole` holds for what has been read.
    fn read_until(&self, path: &str, is_whole: fn(&[u8]) -> bool) -> io::Result<String> {
        let text = match &self.store {
            Store::Memory(tree) => match tree.get(path) {
                Some(Entry::Text(text)) => text.clone(),
                _ => return Err(ErrorKind::NotFound.into()),
            },
            Store::Folder(_) => {
                let (mut file, mut bytes, mut chunk) = (File::open(self.full(path))?, Vec::new(), [0; 4096]);
                while let length @ 1.. = file.read(&mut chunk)? {
                    bytes.extend_from_slice(&chunk[..length]);
                    if bytes.len() >= LONGEST_FILE || is_whole(&bytes) {
                        break;
                    }
                }
                String::from_utf8_lossy(&bytes).into_owned()
            }
        };
        // Some kernels leave a NUL after the newline.
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned();
        self.record(path, || Entry::Text(text.clone()));
        Ok(text)
    }

    /// The whole of a file that need not be text.
    pub fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        match &self.store {
            Store::Folder(_) => fs::read(self.full(path)),
            Store::Memory(_) => self.read_until(path, |_| false).map(String::into_bytes),
        }
    }

    /// A file that placement can do without.
    pub fn text(&self, path: &str) -> Option<String> {
        self.read_until(path, |_| false).ok()
    }

    /// A file of one line, which saves the second read that would only find its end.
    pub fn line(&self, path: &str) -> Option<String> {
        self.read_until(path, |bytes| bytes.ends_with(b"\n")).ok()
    }

    /// A file up to its first empty line. The kernel spends time on each processor's part of /proc/cpuinfo.
    pub fn first_paragraph(&self, path: &str) -> Option<String> {
        let text = self.read_until(path, |bytes| bytes.windows(2).any(|pair| pair == b"\n\n")).ok()?;
        text.split("\n\n").next().map(str::to_owned)
    }

    pub fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.line(path)?.parse().ok()
    }

    pub fn hex(&self, path: &str) -> Option<u32> {
        u32::from_str_radix(self.line(path)?.trim_start_matches("0x"), 16).ok()
    }

    /// A list such as `0-3,8`. A file that is missing gives `None`; one that is there must be readable.
    pub fn list<T: Id>(&self, path: &str) -> Result<Option<Set<T>>> {
        self.set(path, |text| text.parse())
    }

    /// The set in the file `list`, or on old kernels in the file `mask`.
    pub fn list_or_mask<T: Id>(&self, folder: &str, list: &str, mask: &str) -> Result<Option<Set<T>>> {
        match self.list(&format!("{folder}/{list}"))? {
            None => self.set(&format!("{folder}/{mask}"), |text| Set::from_mask(text).ok_or("not a mask".into())),
            found => Ok(found),
        }
    }

    fn set<T>(&self, path: &str, parse: fn(&str) -> Result<Set<T>, String>) -> Result<Option<Set<T>>> {
        match self.read_until(path, |bytes| bytes.ends_with(b"\n")) {
            Ok(text) => parse(&text).map(Some).map_err(|problem| Error::file(self.full(path), problem)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(Error::read(self.full(path), error)),
        }
    }

    /// The names in a folder that are `wanted`, in order.
    pub fn names(&self, folder: &str, wanted: &dyn Fn(&str) -> bool) -> Vec<String> {
        let mut names: Vec<String> = match &self.store {
            Store::Folder(_) => {
                let found = fs::read_dir(self.full(folder)).into_iter().flatten().flatten();
                found.filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            Store::Memory(tree) => {
                let prefix = format!("{folder}/");
                let below = tree.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
                below.filter_map(|rest| rest.split('/').next()).map(str::to_owned).collect()
            }
        };
        names.sort();
        names.dedup();
        names.retain(|name| wanted(name));
        for name in &names {
            self.record(format!("{folder}/{name}"), || Entry::Folder);
        }
        names
    }

    /// What `pick` makes of the names in a folder, in order.
    pub fn entries<T: Ord>(&self, folder: &str, pick: impl Fn(&str) -> Option<T>) -> Vec<T> {
        let mut picked: Vec<T> =
            self.names(folder, &|name| pick(name).is_some()).iter().filter_map(|name| pick(name)).collect();
        picked.sort();
        picked
    }

    /// The numbers of the entries named like `cpu12`.
    pub fn numbered(&self, folder: &str, prefix: &str) -> Vec<u32> {
        self.entries(folder, |name| {
            name.strip_prefix(prefix)?.parse().ok().filter(|&number| number < crate::ids::LIMIT)
        })
    }

    /// Where a link leads, or the path itself if it is none.
    pub fn resolve(&self, path: &str) -> String {
        let target = match &self.store {
            Store::Folder(_) => fs::read_link(self.full(path)).ok().map(|to| to.to_string_lossy().into_owned()),
            Store::Memory(tree) => match tree.get(path) {
                Some(Entry::Link(target)) => Some(target.clone()),
                _ => None,
            },
        };
        let Some(target) = target else { return path.to_owned() };
        self.record(path, || Entry::Link(target.clone()));
        let mut parts: Vec<&str> = if target.starts_with('/') { Vec::new() } else { path.split('/').collect() };
        parts.pop();
        for part in target.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part == ".." {
                parts.pop();
            } else {
                parts.push(part);
            }
        }
        parts.join("/")
    }

    pub fn exists(&self, path: &str) -> bool {
        match &self.store {
            Store::Folder(_) => access(&self.full(path), AccessFlags::R_OK).is_ok(),
            Store::Memory(tree) => tree.contains_key(path) || !self.names(path, &|_| true).is_empty(),
        }
    }

    /// Whether a device file has never been made, as opposed to being forbidden. A capture holds neither kind.
    pub fn is_missing(&self, path: &str) -> bool {
        let Store::Folder(root) = &self.store else { return false };
        access(&root.join(path), AccessFlags::F_OK) == Err(nix::errno::Errno::ENOENT) && self.exists("dev")
    }

    /// Whether a device file may be opened, device cgroups included, without waking the device. A copy of a machine
    /// that has no `dev` folder says nothing against it.
    pub fn can_open(&self, path: &str) -> bool {
        let allowed = self.exists(path) || !self.exists("dev");
        self.record("dev", || Entry::Folder);
        if allowed {
            self.record(path, || Entry::Text(String::new()));
        }
        allowed
    }

    /// Of a GPU without a device file, what discovery found stands.
    pub fn can_open_gpu(&self, gpu: &Gpu) -> bool {
        gpu.device_file.as_ref().map_or(gpu.accessible, |path| self.can_open(path))
    }
}

/// The value of a `name: value` line, as in the files under /proc.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// The rest of a file, refused without being read if it holds more than `mebibytes`.
pub fn read_limited(file: File, path: &Path, mebibytes: u64) -> Result<Vec<u8>> {
    let limit = mebibytes << 20;
    let size = file.metadata().map_err(|error| Error::read(path, error))?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.reserve(size as usize + 1);
        file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| Error::read(path, error))?;
    }
    if size.max(bytes.len() as u64) > limit {
        return Err(Error::file(path, format!("is larger than the limit of {mebibytes} MiB; is it the right file?")));
    }
    Ok(bytes)
}

/// The text of a file that people edit.
pub fn as_text<'a>(bytes: &'a [u8], path: &Path) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|error| {
        let line = line_at(bytes, error.valid_up_to());
        Error::file(path, format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}
