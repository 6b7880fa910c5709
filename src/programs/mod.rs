//! What can be told about the command without running it.
#![forbid(unsafe_code)]

pub(crate) mod kokkos;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, SHT_DYNAMIC};
use elf::endian::AnyEndian;

use crate::environ::Environ;
use crate::job::Program;

/// Programs that start workers, each of which would inherit a thread count meant for all of them.
const LAUNCHERS: &[&str] =
    &["torchrun", "mpirun", "mpiexec", "orterun", "prterun", "srun", "jsrun", "aprun", "deepspeed", "accelerate"];
const LAUNCHER_MODULES: &[&str] = &["torch.distributed.run", "torch.distributed.launch"];
/// What mpirun starts on each node through srun.
const MPI_DAEMONS: &[&str] = &["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy", "mpispawn"];

const OPENMP_RUNTIMES: &[&str] = &["libgomp", "libomp", "libiomp5", "libnvomp", "libcraymp", "libxlsmp", "libfjomp"];
/// Their threads would inherit the one core to which OpenMP pins the main thread. A plain BLAS is usually OpenBLAS.
const THREAD_POOLS: &[&str] =
    &["libpython", "libopenblas", "libblas", "libflexiblas", "libtbb", "libmkl_tbb", "libtorch", "libjulia"];
/// A program's list of libraries and their names are far smaller than this.
const LARGEST_SECTION: u64 = 64 << 20;

/// The program and its arguments; empty when a plan is shown without one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Command(pub(crate) Vec<OsString>);

impl Command {
    /// The program's name, without its folder or a suffix such as `.openmpi`.
    fn name(&self) -> &str {
        let file = self.0.first().and_then(|program| Path::new(program).file_name()?.to_str());
        file.and_then(|name| name.split('.').next()).unwrap_or_default()
    }

    fn is_launcher(&self) -> bool {
        let runs_module =
            |pair: &[OsString]| pair[0] == "-m" && LAUNCHER_MODULES.iter().any(|module| pair[1] == *module);
        LAUNCHERS.contains(&self.name()) || self.name().starts_with("python") && self.0.windows(2).any(runs_module)
    }

    pub(crate) fn is_mpi_daemon(&self) -> bool {
        MPI_DAEMONS.contains(&self.name())
    }

    /// This opens a file that the user names, so the plugin asks only once it runs as the user.
    pub(crate) fn inspect(&self, environ: &Environ) -> Program {
        Program { starts_workers: self.is_launcher(), is_plain_openmp: self.is_plain_openmp(environ) }
    }

    fn is_plain_openmp(&self, environ: &Environ) -> bool {
        let libraries = self.0.first().and_then(|program| libraries(&find(program, environ)?)).unwrap_or_default();
        let links = |names: &[&str]| libraries.iter().any(|library| names.iter().any(|name| library.starts_with(name)));
        links(OPENMP_RUNTIMES) && !links(THREAD_POOLS) && !self.name().starts_with("python")
    }
}

fn find(program: &OsStr, environ: &Environ) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    if program.as_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_program);
    }
    std::env::split_paths(environ.raw("PATH")?).map(|folder| folder.join(program)).find(is_program)
}

fn libraries(path: &Path) -> Option<Vec<String>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    let dynamic = *elf.section_headers().iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let names = *elf
        .section_headers()
        .get(dynamic.sh_link as usize)
        .filter(|names| names.sh_size.max(dynamic.sh_size) < LARGEST_SECTION)?;
    let offsets: Vec<u64> =
        elf.dynamic().ok()??.iter().filter(|entry| entry.d_tag == DT_NEEDED).map(|entry| entry.d_val()).collect();
    let names = elf.section_data_as_strtab(&names).ok()?;
    Some(offsets.into_iter().filter_map(|offset| names.get(offset as usize).ok()).map(str::to_owned).collect())
}
