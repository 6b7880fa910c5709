//! The table of programs, and what each entry says.

use super::script::{Run, Word};
use crate::options::choice;

choice!(Kind {
    Unknown = "unknown",
    Launcher = "launcher",
    Manager = "manager",
    Torchrun = "torchrun",
    Accelerate = "accelerate",
    Lightning = "lightning",
    Daemon = "daemon",
    Shell = "shell",
    Environment = "environment",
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
    Transport = "transport",
    Gpu = "gpu",
    Polling = "polling",
    Lock = "lock"
});

/// The entries of etc/programs.toml, in its order.
pub const BUILT_IN: &[Known] = include!(concat!(env!("OUT_DIR"), "/programs.rs"));

/// Names, of which one that ends in `*` stands for all that start so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Patterns(pub &'static [&'static str]);

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, name))
    }

    /// Whether a pattern names this program, with or without a subcommand.
    pub fn matches_program(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern.split(' ').next().unwrap_or_default(), name))
    }

    /// The one of these that is this module, or a package that holds it.
    pub(super) fn package_of(&self, module: &str) -> Option<&str> {
        let holds = |package: &&&str| {
            matches(package, module) || module.strip_prefix(**package).is_some_and(|rest| rest.starts_with('.'))
        };
        self.0.iter().find(holds).map(|package| package.trim_end_matches('*'))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Known {
    pub name: &'static str,
    pub kind: Kind,
    /// File names up to their first dot, each with or without a subcommand or a flag after a space.
    pub commands: Patterns,
    /// Modules that a script imports, functions with their module, and keyword arguments.
    /// For an MPI, texts in a program that holds it.
    pub words: Patterns,
    /// Functions that a script calls, without their module.
    pub calls: Patterns,
    /// Shared libraries up to their first dot.
    pub libraries: Patterns,
    /// Functions that a program imports, or that it holds because it is linked statically.
    pub symbols: Patterns,
    /// The program's flags that `OMP_NUM_THREADS` could contradict.
    pub thread_flags: Patterns,
    /// The program's flags whose value is the next word, and could be taken for a command or a subcommand.
    pub value_flags: Patterns,
    /// How many arguments besides flags and a subcommand come before the command that it runs.
    pub operands: usize,
}

impl Known {
    pub const EMPTY: Self = {
        let none = Patterns(&[]);
        Self {
            name: "",
            kind: Kind::Unknown,
            commands: none,
            words: none,
            calls: none,
            libraries: none,
            symbols: none,
            thread_flags: none,
            value_flags: none,
            operands: 0,
        }
    };

    /// The name by which this command is the program, if it is: `mpirun`, or `ray start`.
    pub fn name_in<'a>(&'a self, run: &'a Run) -> Option<&'a str> {
        // `gmx_*` stands for the builds of a program, and not for a user's gmx_run.sh.
        let is_script = is_script(&run.name);
        let is_program = |pattern: &str| if is_script { pattern == run.name } else { matches(pattern, &run.name) };
        self.commands.0.iter().find_map(|pattern| match pattern.split_once(' ') {
            None => is_program(pattern).then_some(run.name.as_str()),
            Some((program, _)) if !is_program(program) => None,
            Some((_, argument)) => self.has_argument(run, argument).then(|| pattern.trim_end_matches('*')),
        })
    }

    /// A flag may stand anywhere, and a subcommand comes first after the flags.
    fn has_argument(&self, run: &Run, pattern: &str) -> bool {
        let mut words = run.arguments();
        if pattern.starts_with('-') {
            return words.iter().any(|word| matches(pattern, word.text()));
        }
        while let Some((flag, rest)) = words.split_first().filter(|(first, _)| first.is_flag()) {
            words = &rest[usize::from(self.takes_value(flag, rest))..];
        }
        words.first().is_some_and(|word| matches(pattern, word.text()))
    }

    /// Whether the first of `rest` is the value of `word`.
    pub(super) fn takes_value(&self, word: &Word, rest: &[Word]) -> bool {
        let needs_value = self.value_flags.matches(word.text()) && word.text() != "--" && !word.text().contains('=');
        needs_value && rest.first().is_some_and(|next| !next.is_flag())
    }
}

/// Whether a file's name is that of a user's script, whatever program it is named after.
pub(super) fn is_script(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, suffix)| ["sh", "bash", "slurm", "sbatch", "py", "R", "r"].contains(&suffix))
}

/// A file's name without its folder or a suffix such as `.openmpi` or `.so.1`.
pub fn stem(path: &str) -> &str {
    path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or_default()
}

/// The kind of the first entry of which something holds.
pub fn kind_of(table: &[Known], holds: impl Fn(&Known) -> bool) -> Option<Kind> {
    table.iter().find(|known| holds(known)).map(|known| known.kind)
}
