//! The command line, parsed into plain values for the command that it names.

mod advice;
pub mod manual;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, ValueHint, value_parser};
use cpu_config::Request;
use cpu_config::discover::Topology;
use cpu_config::options::{OPTIONS, OptionInfo};
use cpu_config::programs::launch::HANDSHAKE;
use cpu_config::watched::Places;
use itertools::Itertools;

use crate::run::{exec, ranks, role, slots};
use crate::summary::selection::{self, Selection};
use crate::tune::arguments as tune;
use crate::watch::{self, Settings, Target};
use crate::{Result, doctor, output, show, summary};

const USAGE: &str = "launch [OPTIONS] -- CMD...       place this process as its launcher's local rank
       launch -n N [OPTIONS] -- CMD...  start N placed copies here
       launch <COMMAND>";

/// Offers an option's words to the shell's completion, and leaves the checking to the library.
#[derive(Clone)]
struct Words(&'static [&'static str]);

impl TypedValueParser for Words {
    type Value = String;

    fn parse_ref(
        &self,
        _: &Command,
        _: Option<&Arg>,
        value: &std::ffi::OsStr,
    ) -> std::result::Result<String, clap::Error> {
        Ok(value.to_string_lossy().into_owned())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

pub fn flag(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

fn option(info: &'static OptionInfo) -> Arg {
    let arg = Arg::new(info.name)
        .long(info.name)
        .help(info.help)
        .help_heading("Placement")
        .value_parser(Words(info.choices))
        .hide_possible_values(true);
    if info.can_stand_alone() {
        let values = if info.is_switch() { "on|off".into() } else { info.syntax() };
        arg.num_args(0..=1).require_equals(true).default_missing_value("on").value_name(values)
    } else {
        arg.value_name(info.syntax()).allow_negative_numbers(true)
    }
}

fn identity() -> [Arg; 2] {
    [
        flag("local-rank", "R", "This process's rank on its node, if no launcher gives the right one")
            .alias("local_rank")
            .value_parser(value_parser!(usize)),
        flag("local-size", "N", "The number of ranks on this node, if no launcher gives the right one")
            .value_parser(value_parser!(usize)),
    ]
}

pub fn program() -> Arg {
    let command = Arg::new("command").value_name("CMD").help("The program and its arguments");
    command.num_args(1..).last(true).value_parser(value_parser!(OsString))
}

fn pid(help: &'static str) -> Arg {
    flag("pid", "PID", help)
        .num_args(1..)
        .value_delimiter(',')
        .action(ArgAction::Append)
        .value_parser(value_parser!(u32))
}

fn watch(command: Command) -> Command {
    let seconds = |text: &str| {
        let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
        seconds.map(Duration::from_secs_f64).ok_or("write a number of seconds from 0.01 to 3600")
    };
    let output = "Append the report to this file, or write a new file into this folder, instead of printing it on standard error";
    command
        .arg(
            flag(
                "interval",
                "S",
                "The longest time between samples, in seconds; samples are taken more often while they are cheap",
            )
            .value_parser(seconds)
            .default_value("2"),
        )
        .arg(output_flag(output))
        .arg(
            flag("format", "FORMAT", "What to write; json is the default with --output")
                .value_parser(["table", "json"]),
        )
        .arg(pid("Attach to these running processes"))
        .arg(flag("job", "ID", "Attach to this Slurm job's tasks on this node").value_parser(value_parser!(u32)))
        // The option `watch` starts us with these.
        .arg(flag("task", "PID", "").value_parser(value_parser!(u32).range(1..)).hide(true))
        .args(["store", "copy"].map(|name| {
            flag(name, "PATH", "")
                .value_parser(value_parser!(OsString))
                .action(ArgAction::Append)
                .requires("task")
                .hide(true)
        }))
        .arg(program())
        .group(ArgGroup::new("target").args(["command", "pid", "job", "task"]).required(true))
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

/// What running, `plan` and `batch-size` all take.
fn with_placement(command: Command) -> Command {
    let ranks =
        flag("ranks", "N", "Start or plan for this many ranks on this node, without another launcher").short('n');
    let slots = flag("slots", "N", "Divide the job into N equal shares for a task farm, and wait for a free one");
    let grace = flag("grace", "SECONDS", "With -n, how long the ranks have to end before they are killed [default: 5]");
    command
        .args_override_self(true)
        .arg(ranks.value_parser(value_parser!(u32).range(1..=65_536)).conflicts_with("local-size"))
        .arg(grace.value_parser(value_parser!(u32)).requires("ranks"))
        .arg(slots.value_parser(value_parser!(u32).range(1..=65_536)).conflicts_with_all([
            "ranks",
            "local-rank",
            "local-size",
        ]))
        .args(identity())
        .arg(flag(
            "cpu-config",
            "STRING",
            "A preset (auto, fit, pool, openmp, kokkos, jax, pytorch) and options, as in pool,smt=off",
        ))
        .arg(program())
        .args(OPTIONS.iter().map(option))
}

fn topology() -> Arg {
    let help =
        "Use another node: an hwloc XML file, a capture, a folder with sys/ or CPUID dumps, or a name like frontier";
    flag("topology", "PATH", help).value_parser(value_parser!(PathBuf)).value_hint(ValueHint::AnyPath)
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

fn size(name: &'static str, default: &'static str, help: &'static str) -> Arg {
    flag(name, "N", help)
        .value_parser(value_parser!(i64).range(1..))
        .allow_negative_numbers(true)
        .default_value(default)
}

/// A subcommand's arguments are built only if it is used, since every rank of every job pays for them.
pub fn command() -> Command {
    let subcommands = [
        Command::new("plan").about("Show what each rank would get, without running anything").defer(|plan| {
            let explain = Arg::new("explain").long("explain").action(ArgAction::SetTrue);
            let explain = explain.help("Say why each rank got what it got, and where each variable came from");
            with_placement(plan.args([topology(), format(&["table", "json", "svg", "shell", "slurm"]), explain]))
        }),
        Command::new("info").about("Show the node's cores, memory, GPUs and adapters").defer(|info| {
            let source = flag("source", "SOURCE", "Ask the kernel (sysfs) or the processor (cpuid)")
                .value_parser(["sysfs", "cpuid"]);
            info.args([topology(), format(&["table", "json", "svg", "ctest"]), source.conflicts_with("topology")])
        }),
        Command::new("check")
            .about("Run this in place of your program, to find faults in what the ranks were given")
            .defer(|check| {
                check.args(identity()).args([pid("Judge these running processes instead"), format(&["table", "json"])])
            }),
        Command::new("watch").about("Follow a program's threads, and report what they really did").defer(watch),
        Command::new("summary")
            .about("Show your recent jobs, or sum up many reports or slurmd's logs on one page")
            .defer(|summary| {
                let paths = Arg::new("path")
                    .value_name("PATH")
                    .help("Read these reports, logs or folders, instead of your own stored reports");
                let paths = paths.num_args(1..).value_parser(value_parser!(PathBuf));
                summary.arg(paths).args(selection::flags()).arg(format(&["table", "json", "svg", "slurm", "snakemake"]))
            }),
        Command::new("tune").about("Time a command under several placements, and name the best").defer(tune::define),
        Command::new("batch-size").about("Print the batch size that fills half of the rank's share of L3").defer(
            |batch| {
                let sizes = [
                    size("elements", "1000", "Elements in one item"),
                    size("element-bytes", "8", "Bytes in one element"),
                ];
                with_placement(batch.args(sizes).arg(topology()))
            },
        ),
        Command::new("capture").about("Save the files that describe this node, for --topology or a ticket").defer(
            |capture| {
                let file =
                    Arg::new("file").value_name("FILE").help("The tar archive to write [default: standard output]");
                capture.args([file.value_parser(value_parser!(PathBuf)), topology()])
            },
        ),
        Command::new("doctor").about("Check the site's file, Slurm's configuration and the hardware").defer(|doctor| {
            doctor
                .arg(flag("node", "NAME", "This node's name in slurm.conf, if that is not its host name"))
                .arg(format(&["table", "json"]))
        }),
        Command::new("manual")
            .about("Write the man pages, shell completions and option table")
            .hide(true)
            .defer(|manual| manual.arg(Arg::new("folder").required(true).value_parser(value_parser!(PathBuf)))),
    ];
    let launch = Command::new("launch").version(env!("CARGO_PKG_VERSION")).override_usage(USAGE).max_term_width(100);
    let launch = launch.about("Give each local rank its cores, memory, GPUs, network adapter and thread count");
    let role = flag(
        "role",
        "NAME",
        "Name this program's part of an MPMD line, so that --cores, --helpers and --gpus none apply only to that part",
    );
    with_placement(launch.arg(role.conflicts_with_all(["ranks", "roles", "slots"])))
        .subcommands(subcommands)
        .args_conflicts_with_subcommands(true)
        .disable_help_subcommand(true)
}

pub fn value<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<T> {
    matches.try_get_one(name).ok().flatten().cloned()
}

pub fn values<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Vec<T> {
    matches.try_get_many(name).ok().flatten().into_iter().flatten().cloned().collect()
}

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
    // That is how torchrun starts Python.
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
    // Its argument parser, like torchrun's, swallows a `--` that comes right after our name.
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
        return crate::tune::run(&tune::Settings::read(matches));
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
