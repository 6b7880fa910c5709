//! Whose code is at an address of a process: a runtime's, the C library's, or the program's own.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use cpu_config::host::Host;
use cpu_config::programs::{Kind, Known, kind_of, stem};

use itertools::Itertools;

use super::symbols::Symbols;
use crate::sample::{Linked, Runtime};

/// A job that runs more programs than this has their symbols read again.
const MOST_FILES: usize = 256;
/// These libraries serve runtimes as well as the program, unlike libm. Up to glibc 2.33 a file is named as in
/// `libc-2.28.so`.
const C_LIBRARY: [&str; 7] = ["libc", "libpthread", "librt", "ld", "ld64", "libatomic", "[vdso]"];

/// With one of these, an MPI finds the other ranks under srun without `--mpi`.
const PMI_LIBRARIES: [&str; 3] = ["libpmi", "libpmi2", "libpals"];

/// Reads for all of a job's processes, most of which have the same files.
pub struct CodeReader {
    /// The entries of the table of programs that say what a thread is doing.
    table: Vec<Known>,
    /// By device and inode.
    files: HashMap<String, Rc<Symbols>>,
}

/// The executable code of one process.
pub struct Code {
    /// In the order of their addresses.
    mappings: Vec<Mapping>,
    /// The runtime that is taken to poll a transport in a thread which was never found in MPI. NCCL has threads for that.
    pub polls_transports: Option<Runtime>,
}

struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    kind: Kind,
    symbols: Option<Rc<Symbols>>,
}

pub fn runtime_of(kind: Kind) -> Option<Runtime> {
    match kind {
        Kind::Mpi => Some(Runtime::Mpi),
        Kind::Libgomp | Kind::Openmp => Some(Runtime::Openmp),
        Kind::Gpu => Some(Runtime::Gpu),
        _ => None,
    }
}

impl CodeReader {
    pub fn new(mut table: Vec<Known>) -> Self {
        table.retain(|known| {
            runtime_of(known.kind).is_some() || [Kind::Transport, Kind::Polling, Kind::Lock].contains(&known.kind)
        });
        Self { table, files: HashMap::new() }
    }

    /// `None` if the process is ending, or may not be looked into. It has a [`Code`] only if sampling can tell anything.
    pub fn read(&mut self, host: &Host, pid: u32) -> Option<(Option<Code>, Linked)> {
        let maps = host.files.bytes(&format!("proc/{pid}/maps")).ok().filter(|maps| !maps.is_empty())?;
        let program = host.files.resolve(&format!("proc/{pid}/exe"));
        let maps = String::from_utf8_lossy(&maps);
        let lines: Vec<Line<'_>> = maps.lines().filter_map(Line::of_code).collect();
        let kinds: Vec<Kind> = lines.iter().map(|line| self.kind_of_library(line.path)).collect();
        let is_program = |line: &Line<'_>| line.path.trim_start_matches('/') == program;
        let own = lines.iter().find(|line| is_program(line));
        let own = own.and_then(|line| self.symbols(host, line, &format!("proc/{pid}/exe"))).unwrap_or_default();
        let runtimes: Vec<Runtime> = kinds.iter().copied().chain(own.kinds()).filter_map(runtime_of).collect();
        if own.hides_mpi || runtimes.is_empty() {
            return Some((None, if own.hides_mpi { Linked::HiddenMpi } else { Linked::NoRuntime }));
        }
        let starts_mpi = own.starts_mpi || lines.iter().any(|line| line.path.contains("/mpi4py/MPI."));
        let is_static = own.kinds().any(|kind| kind == Kind::Mpi);
        let linked = match runtimes.contains(&Runtime::Mpi) {
            false => Linked::OtherRuntime,
            true if !starts_mpi && !is_static => Linked::Mpi,
            true if is_static || lines.iter().any(|line| PMI_LIBRARIES.contains(&stem(line.path))) => {
                Linked::MpiWithPmi
            }
            true => Linked::MpiWithoutPmi,
        };
        let polls_transports = [Runtime::Gpu, Runtime::Mpi].into_iter().find(|runtime| runtimes.contains(runtime));
        let mapping = |(line, kind): (Line<'_>, Kind)| {
            let symbols = match kind {
                _ if is_program(&line) => Some(own.clone()),
                // The C library has the calls with which a runtime polls.
                Kind::Plain => self.symbols(host, &line, &format!("proc/{pid}/root{}", line.path)),
                _ => None,
            };
            Mapping { addresses: line.addresses, offset: line.offset, kind, symbols }
        };
        let mappings = lines.into_iter().zip(kinds).map(mapping).collect();
        Some((Some(Code { mappings, polls_transports }), linked))
    }

    fn kind_of_library(&self, path: &str) -> Kind {
        let name = stem(path);
        let is_c_library = name.split('-').next().is_some_and(|start| C_LIBRARY.contains(&start));
        kind_of(&self.table, |known| known.libraries.matches(name))
            .or(is_c_library.then_some(Kind::Plain))
            .unwrap_or_default()
    }

    fn symbols(&mut self, host: &Host, line: &Line<'_>, path: &str) -> Option<Rc<Symbols>> {
        if self.files.len() >= MOST_FILES {
            self.files.clear();
        }
        let key = line.file.join(" ");
        if !self.files.contains_key(&key) {
            let symbols = Symbols::read(File::open(host.files.full(path)).ok()?, &self.table);
            self.files.insert(key.clone(), Rc::new(symbols.unwrap_or_default()));
        }
        self.files.get(&key).cloned()
    }
}

/// A line of /proc/PID/maps.
struct Line<'a> {
    addresses: Range<u64>,
    offset: u64,
    /// The device and the inode.
    file: [&'a str; 2],
    path: &'a str,
}

impl<'a> Line<'a> {
    fn of_code(line: &'a str) -> Option<Self> {
        let [addresses, rights, offset, device, inode, path] = line.splitn(6, ' ').collect_array()?;
        if !rights.contains('x') {
            return None;
        }
        let (start, end) = addresses.split_once('-')?;
        let [start, end, offset] = [start, end, offset].map(|text| u64::from_str_radix(text, 16).ok());
        Some(Self { addresses: start?..end?, offset: offset?, file: [device, inode], path: path.trim_start() })
    }
}

impl Code {
    /// The kind of the code, and whether a system call that may be a poll has just returned there.
    pub fn at(&self, address: u64) -> (Kind, bool) {
        let next = self.mappings.get(self.mappings.partition_point(|mapping| mapping.addresses.end <= address));
        let Some(mapping) = next.filter(|mapping| mapping.addresses.contains(&address)) else {
            return (Kind::Unknown, false);
        };
        let Some(symbols) = &mapping.symbols else { return (mapping.kind, false) };
        let offset = address - mapping.addresses.start + mapping.offset;
        (symbols.kind_at(offset).unwrap_or(mapping.kind), symbols.is_return(offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_c_library_is_known_by_its_old_and_new_names() {
        let reader = CodeReader::new(Vec::new());
        let is_plain = |path| reader.kind_of_library(path) == Kind::Plain;
        assert!(
            ["/lib/libc.so.6", "/lib64/libc-2.28.so", "/lib/ld-linux-x86-64.so.2", "[vdso]"].into_iter().all(is_plain)
        );
        assert!(!["/lib/libm.so.6", "/lib64/libm-2.28.so", "/lib/libc++.so.1"].into_iter().any(is_plain));
    }
}
