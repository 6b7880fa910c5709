//! The command line, parsed into plain values for the command that it names.

mod advice;
mod definition;
mod manual;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use clap::error::ErrorKind;
use cpu_config::Request;
use cpu_config::discover::Topology;
use cpu_config::options::OPTIONS;
use cpu_config::programs::launch::HANDSHAKE;
use cpu_config::watched::Places;
use itertools::Itertools;

use self::definition::{USAGE, command};
use crate::flags::{value, values};
use crate::run::{exec, ranks, role, slots};
use crate::summary::selection::Selection;
use crate::watch::{self, Settings, Target};
use crate::{Result, doctor, output, show, summary, tune};

fn pids(matches: &ArgMatches) -> Vec<u32> {
    values(matches, "pid").into_iter().unique().collect()
}

fn request_for(command: Vec<OsString>) -> Request {
    Request { environ: std::env::vars_os().collect(), command, may_fork: true, ..Request::default() }
}

fn request(matches: &ArgMatches) -> Result<Request> {
    let mut request = request_for(values(matches, "command"));
    request.option_string = value(matches, "cpu-config");
    request.flags =
        OPTIONS.iter().filter_map(|info| Some((info.name.to_owned(), value(matches, info.name)?))).collect();
    let slots = value::<u32>(matches, "slots");
    request.is_farm = slots.is_some();
    request.ranks = value(matches, "ranks").or(slots).map(|ranks| ranks as usize);
    request.local_rank = value(matches, "local-rank");
    request.local_size = value(matches, "local-size");
    request.topology = value::<PathBuf>(matches, "topology").map(|path| Topology::open(&path)).transpose()?;
    if value::<String>(matches, "source").is_some_and(|source| source == "cpuid") {
        request.topology = Some(Topology::cpuid());
    }
    Ok(request)
}

pub fn run(mut words: Vec<OsString>) -> Result<i32> {
    // This process is root until it has read these arguments, so nothing may come before.
    #[cfg(target_os = "linux")]
    if words.get(1).is_some_and(|word| word == cpu_config::watched::message::STEP_WATCHER) {
        return watch::step::run(&words[2..]);
    }
    // The usual case has nothing to parse.
    if words.len() > 2 && words[1] == "--" {
        return exec::as_local_rank(&request_for(words.split_off(2)));
    }
    if words.len() == 2 && words[1] == HANDSHAKE {
        return output::print(HANDSHAKE);
    }
    // torchrun starts Python with -u.
    if words.get(1).is_some_and(|word| word == "-u") {
        let mut request = request_for(words[1..].to_vec());
        if request.become_worker() {
            return exec::as_local_rank(&request);
        }
    }
    // DeepSpeed puts the rank before a program's arguments, and so before our subcommand or program.
    let repeats_rank = |word: &OsString| {
        let given = ["--local_rank=", "--local-rank="].iter().find_map(|flag| word.to_str()?.strip_prefix(flag));
        given.is_some() && given == std::env::var("LOCAL_RANK").ok().as_deref()
    };
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    let has_rank_first = matches!(&words[..], [_, first, second, ..] if repeats_rank(first) && !is_flag(second));
    if has_rank_first {
        words.remove(1);
    }
    // DeepSpeed's argument parser, like torchrun's, swallows a `--` that comes right after our name.
    let is_program = |word: &OsString| !is_flag(word) && command().find_subcommand(word).is_none();
    if (has_rank_first || std::env::var_os("TORCHELASTIC_RUN_ID").is_some()) && words.get(1).is_some_and(is_program) {
        return exec::as_local_rank(&request_for(words.split_off(1)));
    }
    let matches = match command().try_get_matches_from(&words) {
        Ok(matches) => matches,
        Err(help) if !help.use_stderr() => return output::print(help.to_string()),
        Err(error) => {
            if let Some(advice) = advice::for_words(&words[1..], |name| command().find_subcommand(name).is_some()) {
                return Err(advice.into());
            }
            let is_stray = matches!(
                error.kind(),
                ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument | ErrorKind::ArgumentConflict
            );
            let advice = if is_stray && !words.iter().any(|word| word == "--") {
                "\nA program to run goes after --."
            } else {
                ""
            };
            return Err(format!("{}{advice}", error.to_string().trim_start_matches("error: ").trim_end()).into());
        }
    };
    let (name, matches) = matches.subcommand().unwrap_or(("", &matches));
    if name == "tune" {
        return tune::run(&tune::arguments::Settings::read(matches));
    }
    let (request, format) = (request(matches)?, value::<String>(matches, "format").unwrap_or_default());
    let size = |name: &str| value::<i64>(matches, name).unwrap_or(1) as u128;
    match name {
        "plan" => show::plan(request, &format, matches.get_flag("explain")),
        "info" => show::info(request, &format),
        "check" => watch::check::run(&request, &pids(matches), format == "json"),
        "watch" => run_watch(matches, request.command, &format),
        "summary" => summary::run(&values(matches, "path"), &Selection::read(matches)?, &format),
        "batch-size" => show::batch_size::print(request, size("elements") * size("element-bytes")),
        "capture" => {
            let archive = request.topology.unwrap_or_else(Topology::live).capture()?;
            output::save(&archive, value::<PathBuf>(matches, "file").as_deref())
        }
        "doctor" => doctor::run(value(matches, "node"), format == "json"),
        "manual" => manual::write(&value::<PathBuf>(matches, "folder").unwrap_or_default()),
        _ => run_command(request, matches),
    }
}

fn run_watch(matches: &ArgMatches, command: Vec<OsString>, format: &str) -> Result<i32> {
    let output: Option<PathBuf> = value(matches, "output");
    if let Some(task) = value(matches, "task") {
        let (store, copies) = (value(matches, "store"), values(matches, "copy"));
        let places = Places { store, output: output.map(Into::into), copies };
        return watch::run(Target::Task(task), Settings::of_option(places));
    }
    let target = match value(matches, "job") {
        Some(job) => Target::Job(job),
        None if command.is_empty() => Target::Pids(pids(matches)),
        None => Target::Command(command),
    };
    let json = format == "json" || format.is_empty() && output.is_some();
    let interval = value(matches, "interval").unwrap_or_default();
    watch::run(target, Settings { interval, output, json, store: None, copies: Vec::new(), is_silent: false })
}

fn run_command(request: Request, matches: &ArgMatches) -> Result<i32> {
    let advice = "put one after --, or write launch plan to see the plan";
    match (request.ranks, value(matches, "role")) {
        _ if request.command.is_empty() => {
            Err(format!("there is no command to run; {advice}\n\nUsage: {USAGE}").into())
        }
        (Some(_), _) if request.local_rank.is_some() => {
            Err("-n starts every rank; for just one, give --local-size with --local-rank".into())
        }
        (Some(_), _) if request.is_farm => slots::run(&request),
        (Some(_), _) => ranks::start(&request, value(matches, "grace").unwrap_or(5)),
        (None, Some(name)) => role::run(request, name),
        (None, None) => exec::as_local_rank(&request),
    }
}
