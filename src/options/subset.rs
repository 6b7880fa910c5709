//! The grammar of `KMP_HW_SUBSET`: `[:][count|*]LEVEL[@offset][:attribute]`, joined by commas.

use crate::ids::CpuSet;
use crate::node::{Node, Structure};
use crate::wording::quoted;

/// From the outermost to the innermost, where the hardware does not say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Socket,
    Die,
    Numa,
    LastCache,
    L3,
    Tile,
    Module,
    L2,
    Core,
    L1,
    Thread,
}

impl Level {
    /// Tiles and modules are the cores around an L2 where the processor does not name them.
    pub fn domains(self, node: &Node, structure: &Structure) -> Vec<CpuSet> {
        match self {
            Self::Socket => node.packages.clone(),
            Self::Die => structure.dies.clone(),
            Self::Numa => node.numa_cpus().filter(|cpus| !cpus.is_empty()).cloned().collect(),
            Self::LastCache => structure.caches_at(structure.caches.iter().map(|cache| cache.level).max().unwrap_or(0)),
            Self::L3 => structure.caches_at(3),
            Self::Tile if !structure.tiles.is_empty() => structure.tiles.clone(),
            Self::Module if !structure.modules.is_empty() => structure.modules.clone(),
            Self::Tile | Self::Module | Self::L2 => structure.caches_at(2),
            Self::L1 => structure.caches_at(1),
            Self::Core => node.cores.clone(),
            Self::Thread => node.cpus.iter().map(|cpu| CpuSet::from_iter([cpu])).collect(),
        }
    }
}

/// Any start of a name that is at least as long as the number will do, as in LLVM's runtime. The first match counts.
const LEVELS: &[(&str, usize, Level)] = &[
    ("sockets", 1, Level::Socket),
    ("packages", 1, Level::Socket),
    ("dies", 1, Level::Die),
    ("dice", 1, Level::Die),
    ("numadomains", 1, Level::Numa),
    ("numas", 1, Level::Numa),
    ("nodes", 1, Level::Numa),
    ("llcaches", 2, Level::LastCache),
    ("l3caches", 2, Level::L3),
    ("l2caches", 2, Level::L2),
    ("l1caches", 2, Level::L1),
    ("threads", 1, Level::Thread),
    ("tiles", 2, Level::Tile),
    ("modules", 1, Level::Module),
    ("cores", 1, Level::Core),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    IntelCore,
    IntelAtom,
    /// 0 is the slowest kind.
    Efficiency(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// The item as it was written, for messages.
    pub text: String,
    pub level: Level,
    /// `None` takes all.
    pub count: Option<usize>,
    pub offset: usize,
    pub attribute: Option<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subset {
    /// A leading colon counts over the whole allocation rather than within each enclosing level.
    pub absolute: bool,
    pub items: Vec<Item>,
}

impl Subset {
    pub fn parse(text: &str) -> Result<Self, String> {
        let list = text.strip_prefix(':');
        let mut items: Vec<Item> = Vec::new();
        for part in list.unwrap_or(text).split([',', '&', 'x', 'X']) {
            let item = Item::parse(part.trim()).map_err(|problem| format!("{} {problem}", quoted(part)))?;
            let clashes = |earlier: &&Item| match (earlier.attribute, item.attribute) {
                _ if earlier.level != item.level => false,
                (Some(a), Some(b)) => {
                    a == b || matches!(a, Attribute::Efficiency(_)) != matches!(b, Attribute::Efficiency(_))
                }
                _ => true,
            };
            if let Some(earlier) = items.iter().find(clashes) {
                let advice = "name each level once; only cores can be repeated, with different types or efficiencies";
                return Err(format!("{} and {} overlap; {advice}", quoted(&earlier.text), quoted(&item.text)));
            }
            items.push(item);
        }
        Ok(Self { absolute: list.is_some(), items })
    }
}

impl Item {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let word = text.to_ascii_lowercase().replace([' ', '_'], "");
        let rest = word.strip_prefix('*').unwrap_or(word.trim_start_matches(|c: char| c.is_ascii_digit()));
        let count = match &word[..word.len() - rest.len()] {
            "" | "*" => None,
            digits => Some(digits.parse().ok().filter(|&count| count > 0).ok_or("needs a count above 0, or *")?),
        };
        let (name, mut suffixes) = rest.split_at(rest.find(['@', ':']).unwrap_or(rest.len()));
        let known = LEVELS.iter().find(|(full, shortest, _)| name.len() >= *shortest && full.starts_with(name));
        let level = known.ok_or("names no level; use s, d, n, ll, l3, ti, mo, l2, l1, c or t, as in 2s,4c@1,1t")?.2;
        let (mut offset, mut attribute) = (None, None);
        while let Some(tail) = suffixes.get(1..) {
            let (value, next) = tail.split_at(tail.find(['@', ':']).unwrap_or(tail.len()));
            let repeated = if suffixes.starts_with('@') {
                offset.replace(value.parse::<u16>().map_err(|_| "needs a number after @")?).is_some()
            } else {
                attribute
                    .replace(Attribute::parse(value).ok_or("needs intel_core, intel_atom or effN after the colon")?)
                    .is_some()
            };
            if repeated {
                return Err("has more than one offset or attribute");
            }
            suffixes = next;
        }
        if attribute.is_some() && level != Level::Core {
            return Err("has an attribute, which only cores can have");
        }
        Ok(Self { text: text.to_owned(), level, count, offset: offset.unwrap_or(0).into(), attribute })
    }
}

impl Attribute {
    fn parse(word: &str) -> Option<Self> {
        match word {
            "intelcore" => Some(Self::IntelCore),
            "intelatom" => Some(Self::IntelAtom),
            _ => word.strip_prefix("eff")?.parse::<u8>().ok().map(|level| Self::Efficiency(level.into())),
        }
    }
}
