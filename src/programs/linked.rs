//! What an ELF program links: which of its threads can be pinned, and whether its MPI can reach a GPU.

use std::fs::File;

use elf::ElfStream;
use elf::abi::{DT_NEEDED, SHT_DYNAMIC, SHT_DYNSYM};
use elf::endian::AnyEndian;
use itertools::Itertools;

use super::open;
use super::script::Script;
use super::table::{Kind, Known, kind_of, stem};
use crate::job::Pinnable;

/// A program's lists of libraries and symbols are far smaller than this.
const LARGEST_SECTION: u64 = 64 << 20;

/// How the names of Cray MPICH's GPU transport libraries start.
const GPU_TRANSPORT: &str = "libmpi_gtl_";
/// Each program costs a look at its file.
const MOST_PROGRAMS: usize = 200;

type Elf = ElfStream<AnyEndian, File>;

pub(super) fn section(file: File, name: &str) -> Option<Vec<u8>> {
    let mut elf = Elf::open_stream(file).ok()?;
    let header = *elf.section_header_by_name(name).ok()?.filter(|header| header.sh_size <= LARGEST_SECTION)?;
    Some(elf.section_data(&header).ok()?.0.to_vec())
}

pub(super) fn pinnable(file: File, table: &[Known]) -> Option<Pinnable> {
    let mut elf = Elf::open_stream(file).ok()?;
    let library_kind = |name: &String| kind_of(table, |known| known.libraries.matches(stem(name))).unwrap_or_default();
    let mut kinds: Vec<Kind> = libraries(&mut elf)?.iter().map(library_kind).collect();
    let (has_libgomp, has_other) = (kinds.contains(&Kind::Libgomp), kinds.contains(&Kind::Openmp));
    if !has_libgomp && !has_other {
        return None;
    }
    let symbol_kind = |name: &String| kind_of(table, |known| known.symbols.matches(name));
    kinds.extend(imports(&mut elf)?.iter().filter_map(symbol_kind));
    Some(Pinnable {
        all_safely: kinds
            .iter()
            .all(|kind| matches!(kind, Kind::Libgomp | Kind::Openmp | Kind::Plain | Kind::Polling | Kind::Lock)),
        // The program's own threads might each start a team, and all teams would pin to the same places.
        workers_safely: !has_other && !kinds.contains(&Kind::Threads),
        never_workers: has_other,
        is_libgomp: !has_other,
    })
}

/// Whether an MPI program links the transport library. `None` for any other program.
pub(super) fn has_gpu_transport(file: File, table: &[Known]) -> Option<bool> {
    let libraries = libraries(&mut Elf::open_stream(file).ok()?)?;
    let is_mpi = |name: &String| kind_of(table, |known| known.libraries.matches(stem(name))) == Some(Kind::Mpi);
    libraries.iter().any(is_mpi).then(|| libraries.iter().any(|name| stem(name).starts_with(GPU_TRANSPORT)))
}

/// Whether a script runs MPI programs, all of which link the transport library. Python may load an MPI without it.
pub(super) fn runs_only_gpu_transport(script: &Script, table: &[Known]) -> bool {
    let is_known = |name: &str| table.iter().any(|known| known.commands.matches_program(name));
    let files = script.runs.iter().filter(|run| !is_known(&run.name)).filter_map(|run| run.file.as_ref());
    let mpi_programs = files.unique().take(MOST_PROGRAMS).filter_map(|path| has_gpu_transport(open(path)?, table));
    script.python.is_none() && mpi_programs.reduce(|all, one| all && one).unwrap_or(false)
}

pub(super) fn calls(file: File, function: &str) -> bool {
    let imports = Elf::open_stream(file).ok().and_then(|mut elf| imports(&mut elf));
    imports.is_some_and(|imports| imports.iter().any(|name| name == function))
}

/// The section of names that goes with a kind of section, unless either is absurdly large.
fn names_for(elf: &Elf, kind: u32) -> Option<elf::section::SectionHeader> {
    let section = elf.section_headers().iter().find(|section| section.sh_type == kind)?;
    let names = elf.section_headers().get(section.sh_link as usize)?;
    (names.sh_size.max(section.sh_size) < LARGEST_SECTION).then_some(*names)
}

fn libraries(elf: &mut Elf) -> Option<Vec<String>> {
    let names = names_for(elf, SHT_DYNAMIC)?;
    let offsets: Vec<u64> =
        elf.dynamic().ok()??.iter().filter(|entry| entry.d_tag == DT_NEEDED).map(|entry| entry.d_val()).collect();
    let names = elf.section_data_as_strtab(&names).ok()?;
    Some(offsets.into_iter().filter_map(|offset| names.get(offset as usize).ok()).map(str::to_owned).collect())
}

fn imports(elf: &mut Elf) -> Option<Vec<String>> {
    names_for(elf, SHT_DYNSYM)?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let undefined = symbols.iter().filter(|symbol| symbol.is_undefined());
    Some(undefined.filter_map(|symbol| names.get(symbol.st_name as usize).ok()).map(str::to_owned).collect())
}
