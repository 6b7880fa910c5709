//! The user's command: which launcher it starts, what that launcher's flags say, and where `{ranks}` and `{cores}` go.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::SrunLine;
use cpu_config::programs::on_path;
use itertools::Itertools;

use super::trial::Candidate;
use super::words::for_shell;

pub const RANKS: &str = "{ranks}";
pub const CORES: &str = "{cores}";

/// Far more ranks, nodes or CPUs than any job has.
pub const LARGEST_COUNT: u32 = 1 << 24;

pub struct Line {
    pub words: Vec<OsString>,
    /// Where the launcher is named, if this is a launcher's line.
    launcher: Option<usize>,
    /// Where the program that the ranks run is named, or the end if that cannot be told.
    program: usize,
}

fn file_stem(word: &OsString) -> Option<&str> {
    Path::new(word).file_name()?.to_str()?.split('.').next()
}

fn replaced(word: &[u8], placeholder: &str, value: usize) -> Vec<u8> {
    // Only ASCII is replaced, so bytes that are not UTF-8 stay as they are.
    let chunks = word.utf8_chunks();
    chunks
        .flat_map(|chunk| [chunk.valid().replace(placeholder, &value.to_string()).as_bytes(), chunk.invalid()].concat())
        .collect()
}

impl Line {
    /// `known_launcher` is the place of `launch`, or of a launcher that the table of programs has. Any other program
    /// that runs `launch ... --` is taken for a launcher too.
    pub fn new(words: Vec<OsString>, known_launcher: Option<usize>, environ: &Environ) -> Self {
        let launch = words.iter().position(|word| Path::new(word).ends_with("launch"));
        let dashes = launch.and_then(|launch| Some(launch + words[launch..].iter().position(|word| word == "--")?));
        let launcher = known_launcher.or(dashes.map(|_| 0));
        let program = match (launcher, dashes) {
            (None, _) => 0,
            (_, Some(dashes)) => dashes + 1,
            (Some(srun), None) if file_stem(&words[srun]) == Some("srun") => {
                srun + 1 + SrunLine::read(&words[srun + 1..]).length
            }
            (Some(launcher), None) => (launcher + 1..words.len())
                .find(|&place| on_path(&words[place], environ).next().is_some())
                .unwrap_or(words.len()),
        };
        Self { words, launcher, program }
    }

    /// The launcher's name, such as `srun`.
    pub fn launcher(&self) -> Option<&str> {
        Some(file_stem(&self.words[self.launcher?]).unwrap_or_default())
    }

    pub fn has(&self, placeholder: &str) -> bool {
        self.words.iter().any(|word| word.to_string_lossy().contains(placeholder))
    }

    /// The value of the last of these flags of the launcher, in any of the forms `-n4`, `-n 4` and `--ntasks=4`.
    pub fn flag(&self, names: &[&str]) -> Option<String> {
        let own = self.words.get(self.launcher? + 1..self.program)?;
        let words = if self.launcher() == Some("srun") {
            SrunLine::read(own).flags.iter().map(|(name, value)| format!("--{name}={value}")).collect_vec()
        } else {
            own.iter().map(|word| word.to_string_lossy().into_owned()).collect_vec()
        };
        let value_at = |(place, name): (usize, &&str)| match words[place].strip_prefix(name)? {
            "" => Some(words.get(place + 1).cloned().unwrap_or_default()),
            rest if rest.starts_with('=') => Some(rest[1..].to_owned()),
            rest => {
                (name.len() == 2 && rest.starts_with(|c: char| c.is_ascii_digit() || c == '{')).then(|| rest.to_owned())
            }
        };
        (0..words.len()).rev().cartesian_product(names).find_map(value_at)
    }

    pub fn number(&self, names: &[&str]) -> Option<usize> {
        self.flag(names)?.parse().ok().filter(|number| (1..=LARGEST_COUNT as usize).contains(number))
    }

    pub fn filled(&self, ranks: usize, cores: usize) -> Self {
        let fill =
            |word: &OsString| OsString::from_vec(replaced(&replaced(word.as_bytes(), RANKS, ranks), CORES, cores));
        Self { words: self.words.iter().map(fill).collect(), ..*self }
    }

    /// What each rank runs.
    pub fn program(&self) -> &[OsString] {
        &self.words[self.program..]
    }

    /// Whether a trial with these options puts `launch --` before the command.
    pub fn needs_wrapper(&self, options: &str) -> bool {
        self.launcher.is_none() && options != Candidate::OFF
    }

    /// The line for a shell that runs the command as a trial with these options does.
    pub fn to_paste(&self, options: &str) -> String {
        let wrapper = if self.needs_wrapper(options) { "launch -- " } else { "" };
        format!("CPU_CONFIG={} {wrapper}{self}", for_shell(options.as_ref()))
    }
}

impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.words.iter().map(|word| for_shell(word)).format(" "))
    }
}
