//! The one definition of each option, behind the flag, the option string, the TOML key, the help and the manual.

use super::subset::Subset;
use super::*;
use crate::wording::{quoted, suggestion};

/// The longest option string, and so the longest value.
pub const LONGEST: usize = 4096;

/// Earlier releases let presets and variables have these names, so a site's file still may.
pub const LATER_OPTIONS: [&str; 8] = ["roles", "helpers", "workers", "view", "watch", "head", "ports", "mps"];

/// How far an option's meaning reaches, which decides whether it holds for a batch script and in a nested launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The option binds and chooses nothing for a task's children, so even a batch script takes it.
    Script,
    /// The option says how a rank uses whatever it has.
    Rank,
    /// The option picks from the node. Applied again inside a rank's share, it would narrow that twice.
    Node,
}

/// What an option chooses. Where the launcher has already fixed that, the option has no say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Cpus,
    Memory,
    Gpus,
    Other,
}

/// An option. It has this one name as `--smt off`, as `auto,smt=off` and as `smt = "off"`.
#[derive(Debug)]
pub struct OptionInfo {
    /// The option's name.
    pub name: &'static str,
    /// The words that the option takes, default first.
    pub choices: &'static [&'static str],
    /// What else the option takes, such as `LIST`. A switch has neither this nor choices.
    pub placeholder: Option<&'static str>,
    /// What the option does, without a last full stop.
    pub help: &'static str,
    pub reach: Reach,
    pub subject: Subject,
    set: fn(&mut Options, &str) -> Result<(), String>,
}

macro_rules! option {
    ($name:ident, $reach:ident, $subject:ident, $choices:expr, $placeholder:expr, $parse:expr, $help:literal) => {
        OptionInfo {
            name: stringify!($name),
            choices: $choices,
            placeholder: $placeholder,
            help: $help,
            reach: Reach::$reach,
            subject: Subject::$subject,
            set: |options, text| $parse(text).map(|value| options.$name = value.into()),
        }
    };
}

/// Every option.
#[rustfmt::skip]
pub static OPTIONS: &[OptionInfo] = &[
    option!(cpus, Node, Cpus, &[], Some("LIST"), cpu_list,
        "Use only these CPUs of the allocation"),
    option!(reserve, Node, Cpus, &["none"], Some("CORES"), Reserve::parse,
        "Leave whole cores to the system. Give a CPU list, or a count to take from the start of each L3, NUMA node or \
        socket, as in 1@l3, 1@numa or 2@socket"),
    option!(subset, Node, Cpus, &[], Some("SUBSET"), Subset::parse,
        "Use only a part of the allocation, written as for KMP_HW_SUBSET. 2s,4c,1t is two sockets, four cores of \
        each, and one hardware thread of each core"),
    option!(cores, Node, Cpus, &[], Some("N"), positive,
        "Give each rank this many cores, in place of the largest equal share"),
    option!(roles, Node, Cpus, &[], Some("ROLES"), Roles::parse,
        "Give different kinds of rank their own numbers of cores, GPUs and helper cores. Each role is written \
        [NAME:]RANKS[x[Nc][Ng][Nh]], in rank order, as in solver:8x6c1g,io:restx1c0g"),
    option!(helpers, Script, Other, &[], Some("N"), whole,
        "Start no compute threads for the last N cores of each rank, so that they stay free for other work"),
    option!(spare, Rank, Other, Spare::NAMES, None, Spare::parse,
        "What becomes of the cores that an equal division leaves over. They stay idle, or the nearest ranks share \
        them"),
    option!(smt, Script, Cpus, Smt::NAMES, None, Smt::parse,
        "How to use a core's hardware threads. With auto, a rank may run on all of them and gets one thread for each \
        core. With on, it gets a thread for each hardware thread. With off, it runs on only one of each core"),
    option!(threads, Script, Other, Count::NAMES, Some("N"), Count::parse,
        "How many threads each rank is told to start. With auto, the number follows from its cores and smt. With off, \
        no number is set"),
    option!(pin, Rank, Other, Pin::NAMES, None, Pin::parse,
        "Whether each OpenMP thread is pinned to a core. With workers, the main thread stays free. With auto, threads \
        are pinned only where the program's libraries show that to be safe"),
    option!(mem, Rank, Memory, Mem::NAMES, None, Mem::parse,
        "Where a rank's memory comes from. With local, the kernel uses the NUMA node of the thread that first touches \
        it. preferred, bind and interleave apply that policy to the rank's NUMA nodes, and hbm prefers nearby fast \
        memory"),
    option!(gpus, Node, Gpus, GpuChoice::NAMES, Some("LIST"), GpuChoice::parse,
        "Which GPUs to divide among the ranks: those that the job sees, all that can be opened, none, or a list of \
        indexes or PCI addresses"),
    option!(near, Rank, Other, Near::NAMES, None, Near::parse,
        "How near to its GPU a rank's cores must be: on the same socket, among the cores that are local to the GPU, \
        or anywhere on the node"),
    option!(order, Node, Gpus, Order::NAMES, Some("LIST"), Order::parse,
        "Which rank gets which GPU. With gpu, rank r takes GPU r. With cpu, the ranks take the cores in order, and \
        with random they are shuffled. With block, neighbouring ranks share a GPU. A list gives the GPU indexes in \
        rank order"),
    option!(visible, Rank, Other, Visible::NAMES, None, Visible::parse,
        "Which GPUs a rank sees. With own, it sees only its own. With by-rank, the default under torchrun, all see \
        one list whose entry r is the GPU of rank r. With keep, the list stays as it was"),
    option!(mps, Script, Other, Mps::NAMES, None, Mps::parse,
        "Whether each NVIDIA GPU that ranks share gets a private daemon of the Multi-Process Service, so that those \
        ranks run on it side by side. A fatal GPU error in one of them then fails the others"),
    option!(nic, Rank, Other, NicVariable::NAMES, None, NicVariable::parse,
        "Tell this network library to use the adapter nearest to each rank"),
    option!(xla, Script, Other, Count::NAMES, Some("N"), Count::parse,
        "How many CPU devices XLA gives a JAX program. With auto, a rank without GPUs gets one for each core"),
    option!(workers, Script, Other, Workers::NAMES, None, Workers::parse,
        "Whether the workers that torchrun starts are placed too. With auto, they are if you asked for placement \
        yourself, and the command or its script runs torchrun or accelerate launch"),
    option!(head, Script, Other, &["auto"], Some("TEXT"), HeadAddress::parse,
        "The address at which the ranks reach the node of rank 0. With auto, it is the one that slurm.conf gives that \
        node, or else its name. In a text such as {host}-ib, {host} is Slurm's name for the node"),
    option!(ports, Script, Other, &[], Some("A-B"), Ports::parse,
        "The ports from which each job and step gets one for its ranks to meet on. The default is 20000-26764"),
    option!(container, Rank, Other, Container::NAMES, None, Container::parse,
        "Also set prefixed copies of the variables, which this runtime keeps under --cleanenv"),
    option!(view, Script, Other, View::NAMES, None, View::parse,
        "Whether the task sees all of the node's CPUs, or sees those outside its mask as offline"),
    option!(watch, Script, Other, &["off", "on"], Some("PATH"), Watch::parse,
        "Watch the job, and end with a verdict on what it used and what to ask for next time. The verdict goes to \
        standard error and to your store, or as JSON into the file or folder PATH. The word alone means on. It is the one \
        option that works even when placement is off"),
    option!(strict, Script, Other, &[], None, switch,
        "Fail if a rank cannot be placed, rather than run it as it is"),
    option!(verbose, Rank, Other, &[], None, switch,
        "Print what each rank gets"),
    option!(quiet, Script, Other, &[], None, switch,
        "Print no notes"),
];

impl OptionInfo {
    /// Whether the option stands alone, without a value.
    pub fn is_switch(&self) -> bool {
        self.choices.is_empty() && self.placeholder.is_none()
    }

    /// Whether the option's name alone means `on`.
    pub fn can_stand_alone(&self) -> bool {
        self.is_switch() || self.name == "watch"
    }

    /// The option's values for a usage line, such as `auto|off|N`.
    pub fn syntax(&self) -> String {
        self.choices.iter().copied().chain(self.placeholder).collect::<Vec<_>>().join("|")
    }
}

/// An option with a value that is known to be well formed.
#[derive(Clone, Debug)]
pub struct Setting {
    pub info: &'static OptionInfo,
    pub value: String,
}

impl Setting {
    /// `others` are the words besides options that could have been meant.
    pub fn parse(name: &str, value: Option<&str>, others: &[&str]) -> Result<Self, String> {
        let Some(info) = OPTIONS.iter().find(|info| info.name.eq_ignore_ascii_case(name.trim())) else {
            let known: Vec<&str> = others.iter().copied().chain(OPTIONS.iter().map(|info| info.name)).collect();
            return Err(format!("{} is not an option; {}", quoted(name), suggestion(name.trim(), &known)));
        };
        let value = match value.map(str::trim) {
            None if info.can_stand_alone() || info.choices == Mps::NAMES => "on",
            None | Some("") if !info.is_switch() => {
                return Err(format!("{0} needs a value: {0}={1}", info.name, info.syntax()));
            }
            value => value.unwrap_or_default(),
        };
        if value.len() > LONGEST {
            return Err(format!("the value of {} is longer than the limit of {LONGEST} bytes", info.name));
        }
        (info.set)(&mut Options::default(), value).map_err(|problem| format!("{}: {problem}", info.name))?;
        Ok(Self { info, value: value.to_owned() })
    }

    pub(super) fn apply(&self, options: &mut Options) -> Result<()> {
        (self.info.set)(options, &self.value).map_err(|problem| Error::option(self.info.name, problem))
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.info.name == other.info.name && self.value == other.value
    }
}

/// Writes the setting as an option string has it.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.info.can_stand_alone() && self.value == "on" {
            f.write_str(self.info.name)
        } else {
            write!(f, "{}={}", self.info.name, self.value.replace(',', "+"))
        }
    }
}
