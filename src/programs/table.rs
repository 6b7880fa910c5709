//! One entry of the table of programs.

use crate::options::choice;

choice!(Kind {
    Unknown = "unknown",
    Launcher = "launcher",
    Torchrun = "torchrun",
    Daemon = "daemon",
    Shell = "shell",
    Container = "container",
    Python = "python",
    Pool = "pool",
    Counter = "counter",
    Threads = "threads",
    Libgomp = "libgomp",
    Openmp = "openmp",
    Plain = "plain"
});

/// Names, of which one that ends in `*` stands for all that start so.
#[derive(Clone, Debug, Default)]
pub struct Patterns(pub Vec<String>);

impl Patterns {
    /// The first word of a name of two that is these.
    pub(super) fn pair(&self, first: &str, second: &str) -> Option<&str> {
        let mut pairs = self.0.iter().filter_map(|name| name.split_once(' '));
        pairs.find(|&pair| pair == (first, second)).map(|(first, _)| first)
    }

    pub(super) fn hold(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Known {
    pub name: String,
    pub kind: Kind,
    /// File names up to their first dot, each with or without a subcommand after a space.
    pub commands: Patterns,
    /// What gives it away anywhere in a script, such as a Python module.
    pub words: Patterns,
    /// Functions that a script calls, without their module.
    pub calls: Patterns,
    /// Shared libraries up to their first dot.
    pub libraries: Patterns,
    /// Functions that a program imports.
    pub symbols: Patterns,
    /// Its flags that `OMP_NUM_THREADS` could contradict.
    pub thread_flags: Patterns,
}

/// A file's name without its folder or a suffix such as `.openmpi` or `.so.1`.
pub(super) fn stem(path: &str) -> &str {
    path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default()
}

/// The kind of the first entry of which something holds.
pub(super) fn kind_of(table: &[Known], holds: impl Fn(&Known) -> bool) -> Option<Kind> {
    table.iter().find(|known| holds(known)).map(|known| known.kind)
}
