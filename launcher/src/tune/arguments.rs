//! The command line of `launch tune`, parsed into plain values.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use itertools::Itertools;
use regex_lite::Regex;

use super::line::LARGEST_COUNT;
use super::trial::Goal;
use crate::flags::{flag, format, output_flag, program, value, values};

/// The longest `--budget`, a month.
const MOST_SECONDS: f64 = 31.0 * 86_400.0;

const NOTES: &str = "\
CMD runs many times, so choose a short run that is safe to repeat. If CMD is a launcher's line, such as srun or \
mpirun, write {ranks} for the number of ranks and {cores} for the cores of each.

Examples:
  launch tune -- python3 analyse.py
  launch tune --ranks 8,16,32 -- srun -n{ranks} -c{cores} ./app";

pub struct Settings {
    pub vary: Vec<Variation>,
    pub ranks: Vec<usize>,
    pub budget: f64,
    pub metric: Option<Regex>,
    pub goal: Goal,
    pub prepare: Option<OsString>,
    pub output: Option<PathBuf>,
    pub format: String,
    pub command: Vec<OsString>,
}

/// One `--vary`.
#[derive(Clone)]
pub struct Variation {
    pub option: String,
    pub values: Vec<String>,
}

fn variation(text: &str) -> Result<Variation, &'static str> {
    let syntax = "write an option and its values with / between them, as in threads=1/2/4";
    let (option, list) = text.split_once('=').ok_or(syntax)?;
    // In an option string, + stands for a comma.
    let values = list.split('/').map(|value| value.trim().replace(',', "+")).unique().collect_vec();
    if option.contains(',') || option.trim().is_empty() || values.iter().any(String::is_empty) {
        return Err(syntax);
    }
    Ok(Variation { option: option.trim().to_ascii_lowercase(), values })
}

fn seconds(text: &str) -> Result<f64, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=MOST_SECONDS).contains(seconds));
    seconds.ok_or_else(|| format!("write a number of seconds from 0.1 to {MOST_SECONDS}"))
}

fn pattern(text: &str) -> Result<Regex, String> {
    let example = "put one pair of parentheses around the number, as in 'Performance: +([0-9.]+)'";
    match Regex::new(text) {
        Ok(pattern) if pattern.captures_len() > 2 => Err(format!("{example}; write (?:...) for other groups")),
        Ok(pattern) => Ok(pattern),
        Err(error) => Err(format!("it is not a regular expression: {error}; {example}")),
    }
}

pub fn define(tune: Command) -> Command {
    let vary = "Try these values of an option, in place of the usual candidates. Repeat it to try every combination";
    let ranks = "The values to try for {ranks}, with commas between them; the first is the baseline's \
        [default: a rank for each GPU, socket, NUMA node, L3 and core]";
    let metric = "Compare the last number that this pattern finds in CMD's output, in place of the time that CMD takes";
    let higher = Arg::new("higher").long("higher").help("A higher --metric is better, as for a rate");
    let output = "Keep the trials in this JSON file, and go on from those that it already holds";
    tune.after_help(NOTES).args([
        flag("vary", "OPTION=A/B/...", vary).action(ArgAction::Append).value_parser(variation),
        flag("ranks", "LIST", ranks)
            .value_delimiter(',')
            .value_parser(value_parser!(u32).range(1..=LARGEST_COUNT.into())),
        flag("budget", "SECONDS", "The most time to spend").value_parser(seconds).default_value("600"),
        flag("metric", "REGEX", metric).allow_hyphen_values(true).value_parser(pattern),
        higher.action(ArgAction::SetTrue).requires("metric"),
        flag("prepare", "COMMAND", "A shell command to run before each trial, untimed")
            .value_parser(value_parser!(OsString)),
        output_flag(output),
        format(&["table", "json", "svg"]),
        program().required(true),
    ])
}

impl Settings {
    pub fn read(matches: &ArgMatches) -> Self {
        let metric: Option<Regex> = value(matches, "metric");
        let goal = match metric {
            None => Goal::LessTime,
            Some(_) if matches.get_flag("higher") => Goal::HigherMetric,
            Some(_) => Goal::LowerMetric,
        };
        Self {
            vary: values(matches, "vary"),
            ranks: values::<u32>(matches, "ranks").into_iter().map(|ranks| ranks as usize).unique().collect(),
            budget: value(matches, "budget").unwrap_or_default(),
            metric,
            goal,
            prepare: value(matches, "prepare"),
            output: value(matches, "output"),
            format: value(matches, "format").unwrap_or_default(),
            command: values(matches, "command"),
        }
    }
}
