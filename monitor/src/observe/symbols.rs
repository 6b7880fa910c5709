//! What the functions in a program's or a library's file are part of, by the table of programs.

use std::fs::File;
use std::ops::Range;

use cpu_config::programs::{Kind, Known, kind_of};
use elf::ElfStream;
use elf::abi::{SHT_DYNSYM, SHT_SYMTAB, STB_LOCAL, STT_FUNC};
use elf::endian::AnyEndian;
use elf::section::SectionHeader;
use elf::symbol::Symbol;
use itertools::Itertools;

/// What the watcher reads counts against the job's memory.
const LARGEST_SECTION: u64 = 16 << 20;

/// The instruction `svc #0`, or `syscall`.
const SYSTEM_CALL: &[u8] = if cfg!(target_arch = "aarch64") { &[0x01, 0, 0, 0xd4] } else { &[0x0f, 0x05] };

type Elf = ElfStream<AnyEndian, File>;

#[derive(Default)]
pub struct Symbols {
    /// Offsets in the file, in order.
    parts: Vec<(Range<u64>, Kind)>,
    /// Whether the file holds an MPI whose functions have no names.
    pub hides_mpi: bool,
    /// Whether it calls `MPI_Init` or its like in a shared library.
    pub starts_mpi: bool,
    /// The offsets at which a system call returns that may be a poll, though its function does not say so.
    returns: Vec<u64>,
}

impl Symbols {
    pub fn read(file: File, table: &[Known]) -> Option<Self> {
        let mut elf = Elf::open_stream(file).ok()?;
        let named = parts(&mut elf, SHT_SYMTAB, table);
        let hides_mpi = named.is_none() && has_texts_of_mpi(&mut elf, table).unwrap_or(false);
        let parts = named.or_else(|| parts(&mut elf, SHT_DYNSYM, table)).unwrap_or_default();
        let returns = returns(&mut elf).unwrap_or_default();
        Some(Self { parts, hides_mpi, starts_mpi: starts_mpi(&mut elf).unwrap_or(false), returns })
    }

    pub fn is_return(&self, offset: u64) -> bool {
        self.returns.binary_search(&offset).is_ok()
    }

    pub fn kind_at(&self, offset: u64) -> Option<Kind> {
        let (range, kind) = self.parts.get(self.parts.partition_point(|(range, _)| range.end <= offset))?;
        range.contains(&offset).then_some(*kind)
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.parts.iter().map(|(_, kind)| *kind).dedup()
    }
}

/// The linker keeps a library's functions together. So the private functions between two of its known ones are its too.
fn parts(elf: &mut Elf, section: u32, table: &[Known]) -> Option<Vec<(Range<u64>, Kind)>> {
    let sections: Vec<SectionHeader> = elf.section_headers().clone();
    let list = sections.iter().find(|header| header.sh_type == section)?;
    if list.sh_size.max(sections.get(list.sh_link as usize)?.sh_size) > LARGEST_SECTION {
        return None;
    }
    let (symbols, names) =
        if section == SHT_SYMTAB { elf.symbol_table() } else { elf.dynamic_symbol_table() }.ok()??;
    let function = |symbol: Symbol| {
        let (home, name) = (sections.get(usize::from(symbol.st_shndx))?, names.get(symbol.st_name as usize).ok()?);
        let start = symbol.st_value.checked_sub(home.sh_addr)?.checked_add(home.sh_offset)?;
        let kind = kind_of(table, |known| known.symbols.matches(name));
        (kind.is_some() || symbol.st_bind() != STB_LOCAL).then_some((start..start.saturating_add(symbol.st_size), kind))
    };
    let defined = symbols.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC && !symbol.is_undefined());
    // Of several names for one function, a known one counts.
    let functions = defined.filter_map(function).sorted_by_key(|(range, kind)| (range.start, kind.is_none()));
    let joined = functions.dedup_by(|a, b| a.0.start == b.0.start).coalesce(|a, b| match a.1 {
        kind if kind == b.1 && kind != Some(Kind::Polling) => Ok((a.0.start..b.0.end, kind)),
        _ => Err((a, b)),
    });
    Some(joined.filter_map(|(range, kind)| Some((range, kind?))).collect())
}

fn starts_mpi(elf: &mut Elf) -> Option<bool> {
    elf.section_headers().iter().find(|header| header.sh_type == SHT_DYNSYM && header.sh_size <= LARGEST_SECTION)?;
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let imported =
        symbols.iter().filter(Symbol::is_undefined).filter_map(|symbol| names.get(symbol.st_name as usize).ok());
    let is_start = |name: &str| name.starts_with("mpi_init_") || ["MPI_Init", "MPI_Init_thread"].contains(&name);
    Some(imported.into_iter().any(is_start))
}

/// From glibc 2.41 on, `poll` shares its system call with `read` and others, in a function without a name.
fn returns(elf: &mut Elf) -> Option<Vec<u64>> {
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let is_poll =
        |symbol: &Symbol| !symbol.is_undefined() && names.get(symbol.st_name as usize).is_ok_and(|name| name == "poll");
    let poll = symbols.iter().find(is_poll)?;
    let (section, code) = contents(elf, ".text")?;
    let ends = memchr::memmem::find_iter(code, SYSTEM_CALL).map(|at| (at + SYSTEM_CALL.len()) as u64).collect_vec();
    let is_own =
        |end: &u64| (section.sh_addr + end).checked_sub(poll.st_value).is_some_and(|inside| inside <= poll.st_size);
    (!ends.iter().any(is_own)).then(|| ends.iter().map(|end| section.sh_offset + end).collect())
}

fn contents<'a>(elf: &'a mut Elf, name: &str) -> Option<(SectionHeader, &'a [u8])> {
    let section = *elf.section_header_by_name(name).ok()?.filter(|section| section.sh_size <= LARGEST_SECTION)?;
    Some((section, elf.section_data(&section).ok()?.0))
}

/// An MPI names its own functions in its messages.
fn has_texts_of_mpi(elf: &mut Elf, table: &[Known]) -> Option<bool> {
    let (_, texts) = contents(elf, ".rodata")?;
    let mut words = table.iter().filter(|known| known.kind == Kind::Mpi).flat_map(|known| known.words.0);
    Some(words.any(|word| memchr::memmem::find(texts, word.as_bytes()).is_some()))
}
