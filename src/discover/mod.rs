//! Finding out what a node is made of: one reader for each source.
#![forbid(unsafe_code)]

#[cfg(feature = "saved-topologies")]
mod built_in;
#[cfg(feature = "saved-topologies")]
mod capture;
#[cfg(feature = "saved-topologies")]
mod compressed;
mod cpuid;
mod hardware;
#[cfg(any(test, target_os = "macos"))]
mod sysctl;
mod sysfs;
#[cfg(feature = "saved-topologies")]
mod xml;

use std::borrow::Cow;
#[cfg(feature = "saved-topologies")]
use std::path::Path;

use crate::error::{Error, Result};
use crate::host::files::Files;
use crate::node::{Inventory, Nic, Node, Processor, Structure, tidy_nics};
use crate::sys;
pub use hardware::Hardware;

/// Where the description of a node comes from.
pub struct Topology(Source);

enum Source {
    Files(Files),
    Cpuid,
    Described(Box<Inventory>),
}

/// sysfs is read a part at a time, and every other source at once.
#[expect(clippy::large_enum_variant, reason = "it lives only for one call")]
enum Reader<'a> {
    Sysfs(&'a Files),
    Whole(Cow<'a, Inventory>),
}

impl Topology {
    /// This machine, as its operating system describes it.
    pub fn live() -> Self {
        Self(Source::Files(Files::under("/")))
    }

    /// The allowed CPUs of this machine, as the CPUID instruction describes them.
    pub fn cpuid() -> Self {
        Self(Source::Cpuid)
    }

    pub fn is_live(&self) -> bool {
        matches!(self.0, Source::Cpuid) || matches!(&self.0, Source::Files(files) if files.is_live())
    }

    /// The files of a machine that is given as a folder, which may show a process's cgroups too.
    pub fn folder(&self) -> Option<Files> {
        if let Source::Files(files) = &self.0 { files.reopened() } else { None }
    }

    pub fn described(inventory: Inventory) -> Self {
        Self(Source::Described(Box::new(inventory)))
    }

    fn reader(&self) -> Result<Reader<'_>> {
        Ok(match &self.0 {
            #[cfg(target_os = "macos")]
            Source::Files(files) if files.is_live() => Reader::Whole(Cow::Owned(sysctl::read(sys::sysctl).tidy())),
            Source::Files(files) => Reader::Sysfs(files),
            Source::Cpuid => Reader::Whole(Cow::Owned(cpuid::live::read()?.tidy())),
            Source::Described(inventory) => Reader::Whole(Cow::Borrowed(inventory)),
        })
    }

    fn node(&self) -> Result<Node> {
        match self.reader()? {
            Reader::Sysfs(files) => read_node(files),
            Reader::Whole(whole) => Ok(whole.node.clone()),
        }
    }

    fn structure(&self, node: &Node) -> Result<Structure> {
        match self.reader()? {
            Reader::Sysfs(files) => read_structure(files, node),
            Reader::Whole(whole) => Ok(whole.structure.clone()),
        }
    }

    fn processor(&self) -> Result<Processor> {
        match self.reader()? {
            Reader::Sysfs(files) if files.is_live() => Ok(cpuid::live::identify(sysfs::processor(files))),
            Reader::Sysfs(files) => Ok(sysfs::processor(files)),
            Reader::Whole(whole) => Ok(whole.processor.clone()),
        }
    }

    fn nics(&self, node: &Node) -> Result<Vec<Nic>> {
        match self.reader()? {
            Reader::Sysfs(files) => Ok(tidy_nics(sysfs::nics(files), &node.cpus)),
            Reader::Whole(whole) => Ok(whole.nics.clone()),
        }
    }

    /// Reads all there is to know about the node.
    pub fn read(&self) -> Result<Inventory> {
        if let Reader::Whole(whole) = self.reader()? {
            return Ok(whole.into_owned());
        }
        let node = self.node()?;
        Ok(Inventory { structure: self.structure(&node)?, processor: self.processor()?, nics: self.nics(&node)?, node })
    }

    #[cfg(any(test, feature = "saved-topologies"))]
    fn open_folder(root: &std::path::Path) -> Self {
        Self(Source::Files(Files::under(root)))
    }

    #[cfg(any(test, feature = "testing"))]
    pub fn from_tree(tree: crate::host::files::Tree) -> Self {
        Self(Source::Files(Files::in_memory(tree)))
    }
}

#[cfg(feature = "saved-topologies")]
impl Topology {
    /// Another machine: an hwloc XML file, a capture, a folder holding `sys/`, a folder of CPUID dumps, or,
    /// where no such file exists, the name of a built-in node.
    pub fn open(path: &Path) -> Result<Self> {
        if path.join("hwloc-cpuid-info").exists() {
            cpuid::dump::read(path).map(Inventory::tidy).map(Self::described)
        } else if path.join("sys").is_dir() {
            // The detour keeps even `--topology /` apart from this process's affinity.
            Ok(Self::open_folder(if path == Path::new("/") { Path::new("/sys/..") } else { path }))
        } else if path.is_dir() {
            Err(Error::file(path, "holds neither sys/ nor hwloc-cpuid-info; name the folder that does"))
        } else if let (false, Some(name)) = (path.exists(), path.to_str().filter(|name| !name.contains(['/', '.']))) {
            let advice =
                || format!("is no file and no built-in node; {}", crate::wording::suggestion(name, &built_in::names()));
            built_in::named(name).map(Inventory::tidy).map(Self::described).ok_or_else(|| Error::file(path, advice()))
        } else {
            let file = std::fs::File::open(path).map_err(|error| Error::read(path, error))?;
            Self::from_bytes(&crate::host::files::read_limited(file, path, 32)?, path)
        }
    }

    /// An hwloc XML file or a capture that is already in memory, compressed or not. `name` stands for it in messages.
    pub fn from_bytes(bytes: &[u8], name: &Path) -> Result<Self> {
        let bytes = &*compressed::unpacked(bytes, name)?;
        if capture::is_archive(bytes) {
            return Ok(Self(Source::Files(Files::in_memory(capture::unpack(bytes, name)?))));
        }
        xml::read(bytes, name).map(Inventory::tidy).map(Self::described)
    }

    /// The files that discovery reads, as a tar archive without host names or serial numbers.
    pub fn capture(self) -> Result<Vec<u8>> {
        match self.0 {
            Source::Files(files) => capture::pack(files),
            _ => Err(Error::usage("only sysfs can be captured; pass on the XML file or dump as it is")),
        }
    }
}

fn read_node(files: &Files) -> Result<Node> {
    let node = sysfs::node(files)?;
    if files.is_live() && node.cores.is_empty() {
        Ok(without_sysfs(node)?.tidy())
    } else if node.cpus.is_empty() {
        Err(Error::file("sys/devices/system/cpu", "lists no CPUs; make the copy again with `launch capture`"))
    } else {
        Ok(node.tidy())
    }
}

/// Some containers and sandboxes show no topology, or no /sys at all.
fn without_sysfs(node: Node) -> Result<Node> {
    let (mut node, source) = match cpuid::live::read().map(Inventory::tidy) {
        Ok(Inventory { node: Node { cpus, cores, packages, l3_groups, core_kinds, .. }, .. }) => (
            Node { cpus, cores, packages, l3_groups, core_kinds, ..node },
            "CPUID is asked about the CPUs in the affinity mask",
        ),
        Err(_) => (Node { cpus: sys::own_affinity()?, ..node }, "each CPU in the affinity mask counts as a core"),
    };
    node.notes.push(format!("sysfs shows no CPU topology, so {source}; mount /sys to place by NUMA node"));
    Ok(node)
}

fn read_structure(files: &Files, node: &Node) -> Result<Structure> {
    let structure = sysfs::structure(files, node)?;
    let asked = (files.is_live() && !sysfs::has_topology(files, node)?).then(cpuid::live::read).and_then(Result::ok);
    let structure = match asked {
        Some(asked) => Structure { memory_bytes: structure.memory_bytes, ..asked.structure },
        None => structure,
    };
    Ok(structure.tidy(node))
}
