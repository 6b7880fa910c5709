//! The subcommands and their flags, which the parser, the help, the man pages and the completions all follow.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgGroup, Command, ValueHint, value_parser};
use cpu_config::options::{OPTIONS, OptionInfo};

use crate::flags::{flag, format, output_flag, program};
use crate::summary::selection;
use crate::tune::arguments as tune;

pub const USAGE: &str = "launch [OPTIONS] -- CMD...       place this process as its launcher's local rank
       launch -n N [OPTIONS] -- CMD...  start N placed copies here
       launch <COMMAND>";

/// Offers an option's words to the shell's completion, and leaves the checking to the library.
#[derive(Clone)]
struct Words(&'static [&'static str]);

impl TypedValueParser for Words {
    type Value = String;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        Ok(value.to_string_lossy().into_owned())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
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
