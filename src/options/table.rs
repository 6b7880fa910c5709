//! The one definition of each option, behind the flag, the option string, the TOML key, the help and the manual.

use super::subset::Subset;
use super::*;
use crate::wording::{quoted, suggestion};

/// The longest option string, and so the longest value.
pub(crate) const LONGEST: usize = 4096;

/// The first release let presets and variables have these names, so a site's file still may.
pub(crate) const LATER_OPTIONS: [&str; 4] = ["roles", "helpers", "workers", "view"];

/// How far an option's meaning reaches, which decides whether it still holds in a nested launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// It says how a rank uses whatever it has.
    Rank,
    /// It picks from the node. Applied again inside a rank's share, it would narrow that twice.
    Node,
}

/// What an option chooses. Where the launcher has already fixed that, the option has no say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Cpus,
    Memory,
    Gpus,
    Other,
}

/// An option. It has this one name as `--smt off`, as `auto,smt=off` and as `smt = "off"`.
#[derive(Debug)]
#[non_exhaustive]
pub struct OptionInfo {
    /// Its name.
    pub name: &'static str,
    /// The words that it takes, default first.
    pub choices: &'static [&'static str],
    /// What else it takes, such as `LIST`. A switch has neither this nor choices.
    pub placeholder: Option<&'static str>,
    /// What it does, in a line.
    pub help: &'static str,
    pub(crate) reach: Reach,
    pub(crate) subject: Subject,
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
        "Whole cores to leave to the system: a CPU list, or the first N of each domain (1@l3, 1@numa, 2@socket)"),
    option!(subset, Node, Cpus, &[], Some("SUBSET"), Subset::parse,
        "Use part of the allocation, written as for KMP_HW_SUBSET (2s,4c,1t)"),
    option!(cores, Node, Cpus, &[], Some("N"), positive,
        "Cores for each rank, in place of the largest equal share"),
    option!(roles, Node, Cpus, &[], Some("ROLES"), Roles::parse,
        "Ranks that differ, in rank order, each role written [NAME:]RANKS[x[Nc][Ng][Nh]] (solver:8x6c1g,io:restx1c0g)"),
    option!(helpers, Rank, Other, &[], Some("N"), whole,
        "The last N cores of each rank stay in its mask, but are not counted in its threads"),
    option!(spare, Rank, Other, Spare::NAMES, None, Spare::parse,
        "Whether cores that are left over stay idle or go to the nearest ranks"),
    option!(smt, Rank, Cpus, Smt::NAMES, None, Smt::parse,
        "Hardware threads: auto binds to all and counts one a core, on counts all, off binds to one a core"),
    option!(threads, Rank, Other, Count::NAMES, Some("N"), Count::parse,
        "Threads for each rank: the count that smt gives, no count at all, or this many"),
    option!(pin, Rank, Other, Pin::NAMES, None, Pin::parse,
        "Whether OpenMP pins each thread, or all but the main one; auto pins what the program's libraries make safe"),
    option!(mem, Rank, Memory, Mem::NAMES, None, Mem::parse,
        "Memory policy over the rank's NUMA nodes; local is the kernel's first touch, hbm prefers near fast memory"),
    option!(gpus, Node, Gpus, GpuChoice::NAMES, Some("LIST"), GpuChoice::parse,
        "The GPUs to deal out: the visible ones, all that can be opened, none, or a list of indexes or PCI addresses"),
    option!(near, Rank, Other, Near::NAMES, None, Near::parse,
        "Where a rank's cores may be: on its GPU's socket, strictly local to its GPU, or anywhere on the node"),
    option!(order, Node, Gpus, Order::NAMES, Some("LIST"), Order::parse,
        "Whether ranks follow the GPUs, ascend through the cores, are shuffled, share GPUs in blocks, or take the indexes listed"),
    option!(visible, Rank, Other, Visible::NAMES, None, Visible::parse,
        "Show each rank its own GPUs, one list with entry r for rank r (the default under torchrun), or what it had"),
    option!(nic, Rank, Other, NicVariable::NAMES, None, NicVariable::parse,
        "The library whose variable is set to the rank's network adapter"),
    option!(xla, Rank, Other, Count::NAMES, Some("N"), Count::parse,
        "XLA's count of host devices; auto gives a rank without GPUs one for each core"),
    option!(workers, Rank, Other, Workers::NAMES, None, Workers::parse,
        "Whether torchrun's workers are placed too; auto does if the job asked and the command is torchrun"),
    option!(container, Rank, Other, Container::NAMES, None, Container::parse,
        "Also set the prefixed copies of our variables that survive this runtime's --cleanenv"),
    option!(view, Rank, Other, View::NAMES, None, View::parse,
        "Whether the task sees all of the node's CPUs, or sees those outside its mask as offline"),
    option!(strict, Rank, Other, &[], None, switch,
        "Fail rather than run unplaced"),
    option!(verbose, Rank, Other, &[], None, switch,
        "Print each rank's placement"),
    option!(quiet, Rank, Other, &[], None, switch,
        "Print no notes"),
];

impl OptionInfo {
    /// Whether it stands alone, without a value.
    pub fn is_switch(&self) -> bool {
        self.choices.is_empty() && self.placeholder.is_none()
    }

    /// Its values for a usage line, such as `auto|off|N`.
    pub fn syntax(&self) -> String {
        self.choices.iter().copied().chain(self.placeholder).collect::<Vec<_>>().join("|")
    }
}

/// An option with a value that is known to be well formed.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) info: &'static OptionInfo,
    pub(crate) value: String,
}

impl Setting {
    /// `others` are the words besides options that could have been meant.
    pub(crate) fn parse(name: &str, value: Option<&str>, others: &[&str]) -> Result<Self, String> {
        let Some(info) = OPTIONS.iter().find(|info| info.name.eq_ignore_ascii_case(name.trim())) else {
            let known: Vec<&str> = others.iter().copied().chain(OPTIONS.iter().map(|info| info.name)).collect();
            return Err(format!("{} is not an option; {}", quoted(name), suggestion(name.trim(), &known)));
        };
        let value = match value.map(str::trim) {
            None if info.is_switch() => "on",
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
