//! Finding out what a node is made of: one reader for each source, each returning a [`Node`].
#![forbid(unsafe_code)]

#[cfg(feature = "saved-topologies")]
mod capture;
mod cpuid;
pub(crate) mod files;
#[cfg(any(test, target_os = "macos"))]
mod sysctl;
mod sysfs;
#[cfg(feature = "saved-topologies")]
mod xml;

use std::ops::BitOr;
#[cfg(feature = "saved-topologies")]
use std::path::Path;

use crate::error::{Error, Result};
use crate::node::Node;
use crate::sys;
use files::Files;

/// The parts of a node that plain placement does without. Each costs system calls on every start of every rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Detail {
    /// Modules, dies, every cache, and the sizes of caches and memory.
    pub(crate) structure: bool,
    pub(crate) fast_memory: bool,
    pub(crate) nics: bool,
    pub(crate) processor: bool,
}

impl Detail {
    pub(crate) const ALL: Self = Self { structure: true, fast_memory: true, nics: true, processor: true };
}

impl BitOr for Detail {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            structure: self.structure | other.structure,
            fast_memory: self.fast_memory | other.fast_memory,
            nics: self.nics | other.nics,
            processor: self.processor | other.processor,
        }
    }
}

/// Where the description of a node comes from.
pub struct Topology(Source);

enum Source {
    Files(Files),
    Cpuid,
    Read(Box<Node>),
}

/// A node that has been read stands for a machine of its own: all of its CPUs are allowed.
impl From<Node> for Topology {
    fn from(node: Node) -> Self {
        Self(Source::Read(Box::new(node.tidy())))
    }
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

    pub(crate) fn is_live(&self) -> bool {
        matches!(self.0, Source::Cpuid) || matches!(&self.0, Source::Files(files) if files.is_live())
    }

    /// Reads all there is to know about the node.
    pub fn read(&self) -> Result<Node> {
        self.read_some(Detail::ALL)
    }

    pub(crate) fn read_some(&self, detail: Detail) -> Result<Node> {
        match &self.0 {
            Source::Files(files) => read_files(files, detail),
            Source::Cpuid => cpuid::live::read().map(Node::tidy),
            Source::Read(node) => Ok(Node::clone(node)),
        }
    }

    #[cfg(test)]
    pub(crate) fn from_tree(tree: files::Tree) -> Self {
        Self(Source::Files(Files::in_memory(tree)))
    }
}

#[cfg(feature = "saved-topologies")]
impl Topology {
    /// Another machine: an hwloc XML file, a capture, a folder holding `sys/`, or a folder of CPUID dumps.
    pub fn open(path: &Path) -> Result<Self> {
        if path.join("hwloc-cpuid-info").exists() {
            cpuid::dump::read(path).map(Self::from)
        } else if path.join("sys").is_dir() {
            // The detour keeps even `--topology /` apart from this process's affinity.
            Ok(Self(Source::Files(Files::under(if path == Path::new("/") { Path::new("/sys/..") } else { path }))))
        } else if path.is_dir() {
            Err(Error::file(path, "holds neither sys/ nor hwloc-cpuid-info; name the folder that does"))
        } else {
            let file = std::fs::File::open(path).map_err(|error| Error::read(path, error))?;
            Self::from_bytes(&files::read_limited(file, path, 32)?, path)
        }
    }

    /// An hwloc XML file or a capture that is already in memory. `name` stands for it in messages.
    pub fn from_bytes(bytes: &[u8], name: &Path) -> Result<Self> {
        if capture::is_archive(bytes) {
            return Ok(Self(Source::Files(Files::in_memory(capture::unpack(bytes, name)?))));
        }
        xml::read(bytes, name).map(Self::from)
    }

    /// The files that discovery reads, as a tar archive without host names or serial numbers.
    pub fn capture(self) -> Result<Vec<u8>> {
        match self.0 {
            Source::Files(files) => capture::pack(files),
            _ => Err(Error::usage("only sysfs can be captured; pass on the XML file or dump as it is")),
        }
    }
}

/// This machine, without the other sources that a [`Topology`] would link into the plugin.
pub(crate) fn this_node(detail: Detail) -> Result<Node> {
    read_files(&Files::under("/"), detail)
}

/// Looks again at which of this machine's GPUs can be opened, and says whether that changed.
pub(crate) fn probe_gpus(node: &mut Node) -> bool {
    sysfs::probe(&Files::under("/"), node)
}

fn read_files(files: &Files, detail: Detail) -> Result<Node> {
    #[cfg(target_os = "macos")]
    if files.is_live() {
        return Ok(sysctl::read(sys::sysctl).tidy());
    }
    let mut node = sysfs::read(files, detail)?;
    if files.is_live() {
        if node.cores.is_empty() {
            read_without_sysfs(&mut node)?;
        }
        if detail.processor {
            cpuid::live::identify(&mut node.processor);
        }
    } else if node.cpus.is_empty() {
        let problem = "lists no CPUs; make the copy again with `launch capture`";
        return Err(Error::file("sys/devices/system/cpu", problem));
    }
    Ok(node.tidy())
}

/// Some containers and sandboxes show no topology, or no /sys at all.
fn read_without_sysfs(node: &mut Node) -> Result<()> {
    let source = if let Ok(found) = cpuid::live::read() {
        let Node { cpus, cores, modules, tiles, dies, packages, caches, core_kinds, .. } = found;
        *node = Node { cpus, cores, modules, tiles, dies, packages, caches, core_kinds, ..std::mem::take(node) };
        "asking CPUID about the CPUs in the affinity mask"
    } else {
        node.cpus = sys::own_affinity()?;
        "taking each CPU in the affinity mask for a core"
    };
    node.notes.push(format!("sysfs shows no CPU topology, so {source}; mount /sys to place by NUMA node"));
    Ok(())
}
