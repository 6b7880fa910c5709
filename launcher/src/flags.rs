//! The flags that several commands share, and the reading of a flag's value.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, ValueHint, value_parser};

pub fn flag(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

pub fn program() -> Arg {
    let command = Arg::new("command").value_name("CMD").help("The program and its arguments");
    command.num_args(1..).last(true).value_parser(value_parser!(OsString))
}

/// No shell expands the `~` in `--output=~/reports` or in a line of `#SBATCH`, and a folder of that name is a trap.
pub fn output_flag(help: &'static str) -> Arg {
    let expanded = |path: PathBuf| match (path.as_os_str().as_bytes().strip_prefix(b"~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(OsStr::from_bytes(rest)),
        _ => path,
    };
    flag("output", "PATH", help).value_parser(PathBufValueParser::new().map(expanded)).value_hint(ValueHint::AnyPath)
}

pub fn format(formats: &'static [&'static str]) -> Arg {
    flag("format", "FORMAT", "What to print").value_parser(formats.to_vec()).default_value(formats[0])
}

pub fn value<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<T> {
    matches.try_get_one(name).ok().flatten().cloned()
}

pub fn values<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.try_get_many(name).ok().flatten().into_iter().flatten().cloned().collect()
}
