//! How a rank's time divides between work and MPI. Unlike CPU time, these times are not sums over its threads.

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub has_mpi: bool,
    /// Whether its MPI is linked statically, and has no symbols.
    pub hides_mpi: bool,
    pub mpi_ms: f64,
    pub working_ms: f64,
    /// The latest long stretch in which it was in MPI and ran none of its own code.
    pub stall_ms: Option<[u64; 2]>,
}

/// A shorter stall may be an ordinary wait.
pub const LEAST_STALL_MS: u64 = 30_000;
/// A program that is killed may run code of its own for so long before it ends.
const LAST_WORDS_MS: u64 = 5000;

impl Pace {
    /// Its stall, if that has lasted up to `end_ms`.
    pub fn stall_until(&self, end_ms: u64) -> Option<[u64; 2]> {
        self.stall_ms.filter(|[_, last_ms]| last_ms + LAST_WORDS_MS >= end_ms)
    }
}
