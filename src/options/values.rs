//! The values that options take, and how they are written.

use std::ops::RangeInclusive;

use crate::ids::{CpuSet, LIMIT};
use crate::node::{GpuIndex, MOST_GPUS, PciAddress};
use crate::wording::{quoted, suggestion};

/// The position of a word among `names`, in either case. Where there is an `on` or an `off`, any way of saying yes or
/// no will do for it.
pub fn choose(text: &str, names: &[&str]) -> Result<usize, String> {
    let word = match text.to_ascii_lowercase().as_str() {
        "true" | "yes" => "on",
        "false" | "no" => "off",
        _ => text,
    };
    let found = names.iter().position(|name| name.eq_ignore_ascii_case(word));
    found.ok_or_else(|| format!("{} is not a known value; {}", quoted(text), suggestion(text, names)))
}

/// Only a plain switch takes 0 and 1: `smt=1` could as well mean one thread for each core.
pub fn switch(text: &str) -> Result<bool, String> {
    choose(text, &["off", "on", "0", "1"]).map(|position| position % 2 == 1)
}

/// Whether a task is watched, and where its report goes in place of standard error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Off,
    On,
    Into(std::path::PathBuf),
}

impl Watch {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(switch(text).map_or_else(|_| Self::Into(text.into()), |is_on| if is_on { Self::On } else { Self::Off }))
    }
}

/// How the address of a launch's head follows from its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum HeadAddress {
    #[default]
    Auto,
    Pattern(String),
}

impl HeadAddress {
    const HOST: &str = "{host}";

    pub fn parse(text: &str) -> Result<Self, String> {
        let is_plain = text.replace(Self::HOST, "").chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match text {
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ if text.contains(Self::HOST) && is_plain => Ok(Self::Pattern(text.into())),
            _ => Err(format!(
                "{} is neither auto nor a host's name with {{host}} in it, such as {{host}}-ib",
                quoted(text)
            )),
        }
    }

    /// `usual` is the address that the node has without a pattern, unless that is its name.
    pub fn address(&self, host: &str, usual: Option<&str>) -> String {
        match self {
            Self::Auto => usual.unwrap_or(host).into(),
            Self::Pattern(pattern) => pattern.replace(Self::HOST, host),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ports(pub RangeInclusive<u16>);

/// The default ports lie above those of Ray's workers, and below torchrun's own and the kernel's ephemeral ones. Their
/// count is a Fibonacci number, which a golden section divides best.
impl Default for Ports {
    fn default() -> Self {
        Self(20_000..=26_764)
    }
}

impl Ports {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|word| word.trim().parse::<u16>()) {
            [Ok(first @ 1024..), Ok(last)] if first <= last => Ok(Self(first..=last)),
            _ => Err(format!("{} is not a range of ports from 1024 to 65535, such as 20000-20999", quoted(text))),
        }
    }
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=LIMIT as usize).contains(number));
    number.ok_or_else(|| format!("{} is not a whole number from 1 to {LIMIT}", quoted(text)))
}

pub fn whole(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number <= LIMIT as usize);
    number.ok_or_else(|| format!("{} is not a whole number from 0 to {LIMIT}", quoted(text)))
}

/// An enum of words, the first being the default.
macro_rules! choice {
    ($name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            #[default]
            $first,
            $($variant),*
        }

        impl $name {
            pub const NAMES: &[&str] = &[$first_word, $($word),*];

            pub fn parse(text: &str) -> Result<Self, String> {
                $crate::options::choose(text, Self::NAMES).map(|position| [Self::$first, $(Self::$variant),*][position])
            }
        }
    };
}
pub(crate) use choice;

choice!(Spare { Idle = "idle", Share = "share" });
choice!(Smt { Auto = "auto", On = "on", Off = "off" });
choice!(Pin { Auto = "auto", On = "on", Off = "off", Workers = "workers" });
choice!(Workers { Auto = "auto", On = "on", Off = "off" });
choice!(Mem { Local = "local", Preferred = "preferred", Bind = "bind", Interleave = "interleave", Hbm = "hbm" });
choice!(Near { Socket = "socket", Strict = "strict", Node = "node" });
choice!(Visible { Own = "own", ByRank = "by-rank", Keep = "keep" });
choice!(NicVariable { None = "none", Ucx = "ucx", Mvapich = "mvapich", Libfabric = "libfabric", Psm3 = "psm3", Cray = "cray" });
choice!(Container { None = "none", Apptainer = "apptainer", Singularity = "singularity" });
choice!(Mps { Off = "off", On = "on" });
choice!(View { Node = "node", Share = "share" });
choice!(Domain { L3 = "l3", Numa = "numa", Socket = "socket" });

impl Mem {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
}

pub fn cpu_list(text: &str) -> Result<CpuSet, String> {
    Some(text.parse::<CpuSet>()?)
        .filter(|cpus| !cpus.is_empty())
        .ok_or_else(|| "names no CPU; write a list such as 0-7".into())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reserve {
    Cpus(CpuSet),
    /// The first cores of each domain of the node, whichever of them the job holds.
    First(usize, Domain),
}

impl Reserve {
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        match text.split_once('@') {
            Some((count, domain)) => Ok(Some(Self::First(positive(count)?, Domain::parse(domain.trim())?))),
            None if text.eq_ignore_ascii_case("none") => Ok(None),
            None => cpu_list(text)
                .map(|cpus| Some(Self::Cpus(cpus)))
                .map_err(|problem| format!("{problem}, or a count such as 1@l3")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuName {
    Index(GpuIndex),
    Pci(PciAddress),
}

/// Indexes, ranges of them and PCI addresses, in the order given.
fn gpu_list(text: &str) -> Result<Vec<GpuName>, String> {
    let mut names = Vec::new();
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        match PciAddress::parse(part) {
            Some(address) => names.push(GpuName::Pci(address)),
            None if part.contains(':') => {
                return Err(format!("{} is not a PCI address such as 0000:c1:00.0", quoted(part)));
            }
            None => {
                names.extend(part.parse::<CpuSet>()?.iter().map(|number| GpuName::Index(GpuIndex(number.0 as usize))))
            }
        }
        if names.len() > MOST_GPUS {
            return Err(format!("names more than the limit of {MOST_GPUS} GPUs"));
        }
    }
    Ok(names)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum GpuChoice {
    #[default]
    Allocated,
    All,
    None,
    List(Vec<GpuName>),
}

impl GpuChoice {
    pub const NAMES: &[&str] = &["allocated", "all", "none"];

    pub fn parse(text: &str) -> Result<Self, String> {
        if starts_with_digit(text) || text.contains(':') {
            return gpu_list(text).map(Self::List);
        }
        Ok([Self::Allocated, Self::All, Self::None][choose(text, Self::NAMES)?].clone())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Gpu,
    Cpu,
    Random,
    Block,
    List(Vec<GpuName>),
}

impl Order {
    pub const NAMES: &[&str] = &["gpu", "cpu", "random", "block"];

    pub fn parse(text: &str) -> Result<Self, String> {
        if starts_with_digit(text) {
            return gpu_list(text).map(Self::List);
        }
        Ok([Self::Gpu, Self::Cpu, Self::Random, Self::Block][choose(text, Self::NAMES)?].clone())
    }
}

/// A count that we work out, none at all, or the user's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Count {
    #[default]
    Auto,
    Off,
    Exactly(usize),
}

impl Count {
    pub const NAMES: &[&str] = &["auto", "off"];

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) {
            return positive(text).map(Self::Exactly);
        }
        match switch(text) {
            Ok(on) => Ok(if on { Self::Auto } else { Self::Off }),
            Err(_) => Ok([Self::Auto, Self::Off][choose(text, Self::NAMES)?]),
        }
    }
}
