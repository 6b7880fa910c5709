//! One entry of the table of programs.

use crate::options::choice;

choice!(Kind {
    Unknown = "unknown",
    Launcher = "launcher",
    Manager = "manager",
    Torchrun = "torchrun",
    Daemon = "daemon",
    Shell = "shell",
    Container = "container",
    Setuid = "setuid",
    Owners = "owners",
    Ssh = "ssh",
    Python = "python",
    Pool = "pool",
    Counter = "counter",
    Nproc = "nproc",
    Threads = "threads",
    Libgomp = "libgomp",
    Openmp = "openmp",
    Plain = "plain",
    Mpi = "mpi",
    Gpu = "gpu",
    Polling = "polling",
    Lock = "lock"
});

const MOST_FLAGS: usize = 8;

/// Names, of which one that ends in `*` stands for all that start so.
#[derive(Clone, Debug, Default)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    /// The name of two words that is `first` and the next of `rest`. A flag may also come later in the statement.
    pub(super) fn pair(&self, first: &str, rest: &[String]) -> Option<&str> {
        let is_given = |name: &&String| {
            let Some(second) = name.strip_prefix(first).and_then(|tail| tail.strip_prefix(' ')) else { return false };
            let statement = rest.iter().take_while(|word| !word.is_empty());
            statement.take(if second.starts_with('-') { MOST_FLAGS } else { 1 }).any(|word| matches(second, word))
        };
        self.0.iter().find(is_given).map(|name| name.trim_end_matches('*'))
    }

    pub fn hold(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

#[derive(Clone, Debug, Default)]
pub struct Known {
    pub name: String,
    pub kind: Kind,
    /// File names up to their first dot, each with or without a subcommand or a flag after a space.
    pub commands: Patterns,
    /// What gives it away anywhere in a script, such as a Python module. For an MPI, texts in a program that holds it.
    pub words: Patterns,
    /// Functions that a script calls, without their module.
    pub calls: Patterns,
    /// Shared libraries up to their first dot.
    pub libraries: Patterns,
    /// Functions that a program imports, or that it holds because it is linked statically.
    pub symbols: Patterns,
    /// Its flags that `OMP_NUM_THREADS` could contradict.
    pub thread_flags: Patterns,
}

/// A file's name without its folder or a suffix such as `.openmpi` or `.so.1`.
pub fn stem(path: &str) -> &str {
    path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default()
}

/// The kind of the first entry of which something holds.
pub fn kind_of(table: &[Known], holds: impl Fn(&Known) -> bool) -> Option<Kind> {
    table.iter().find(|known| holds(known)).map(|known| known.kind)
}
