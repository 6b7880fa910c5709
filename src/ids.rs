//! CPU and NUMA node numbers, and sets of them.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smallvec::SmallVec;

use crate::wording::quoted;

/// Ranks, CPUs and NUMA nodes are all numbered below this.
pub const LIMIT: u32 = 65_536;

/// A hardware thread, by the operating system's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cpu(pub u32);

/// A NUMA node, by the operating system's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NumaId(pub u32);

/// What a [`Set`] can hold.
pub trait Id: Copy {
    fn new(number: u32) -> Self;
    fn number(self) -> u32;
}

macro_rules! id {
    ($($name:ident),*) => {$(
        impl Id for $name {
            fn new(number: u32) -> Self {
                Self(number)
            }
            fn number(self) -> u32 {
                self.0
            }
        }
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}
id!(Cpu, NumaId);

/// A core, a cache or a NUMA node is at most two runs, which take no allocation.
type Runs = SmallVec<[(u32, u32); 2]>;

/// A set of numbers, written and parsed as a Linux list such as `0-7,64-71`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Set<T> {
    /// Inclusive, ascending and never touching, so that a core costs the same on any size of machine.
    runs: Runs,
    id: PhantomData<T>,
}

/// A set of CPUs.
pub type CpuSet = Set<Cpu>;
/// A set of NUMA nodes.
pub type NumaSet = Set<NumaId>;

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { runs: Runs::new(), id: PhantomData }
    }
}

impl<T: Id> Set<T> {
    fn from_runs(mut runs: Runs) -> Self {
        runs.sort();
        runs.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self { runs, id: PhantomData }
    }

    /// Reads a hexadecimal mask: one long number (Slurm), or 32-bit words between commas (Linux and hwloc).
    pub fn from_mask(text: &str) -> Option<Self> {
        let mut members = Vec::new();
        for (word, digits) in text.trim_ascii().rsplit(',').enumerate().filter(|(_, digits)| !digits.is_empty()) {
            for (place, digit) in digits.trim_start_matches("0x").chars().rev().enumerate() {
                let (value, lowest) = (digit.to_digit(16)?, word * 32 + place * 4);
                members.extend((0..4).filter(|bit| value >> bit & 1 == 1).map(|bit| lowest + bit));
            }
        }
        members.into_iter().map(|number| (number < LIMIT as usize).then(|| T::new(number as u32))).collect()
    }

    /// The members in ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = T> + '_ {
        self.runs.iter().flat_map(|&(first, last)| (first..=last).map(T::new))
    }

    /// How many members there are.
    pub fn len(&self) -> usize {
        self.runs.iter().map(|&(first, last)| (last - first) as usize + 1).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The lowest member.
    pub fn first(&self) -> Option<T> {
        self.runs.first().map(|run| T::new(run.0))
    }

    /// The runs that have a member between `first` and `last`.
    fn runs_across(&self, first: u32, last: u32) -> impl Iterator<Item = (u32, u32)> + '_ {
        let start = self.runs.partition_point(|run| run.1 < first);
        self.runs[start..].iter().copied().take_while(move |run| run.0 <= last)
    }

    /// Whether `id` is a member.
    pub fn contains(&self, id: T) -> bool {
        self.runs_across(id.number(), id.number()).next().is_some()
    }

    /// Whether the sets have a member in common.
    pub fn intersects(&self, other: &Self) -> bool {
        self.runs.iter().any(|&(first, last)| other.runs_across(first, last).next().is_some())
    }

    /// Whether every member is also in `other`.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.runs.iter().all(|&(first, last)| other.runs_across(first, last).any(|run| run.0 <= first && last <= run.1))
    }

    pub fn add(&mut self, other: &Self) {
        *self = [&*self, other].into_iter().collect();
    }

    /// The members of both.
    pub fn intersection(&self, other: &Self) -> Self {
        let common = |&(first, last): &(u32, u32)| {
            other.runs_across(first, last).map(move |run| (run.0.max(first), run.1.min(last)))
        };
        Self { runs: self.runs.iter().flat_map(common).collect(), id: PhantomData }
    }

    /// The members that are not in `other`.
    pub fn without(&self, other: &Self) -> Self {
        let mut runs = Runs::new();
        for &(first, last) in &self.runs {
            let mut next = u64::from(first);
            for hole in other.runs_across(first, last) {
                if u64::from(hole.0) > next {
                    runs.push((next as u32, hole.0 - 1));
                }
                next = u64::from(hole.1) + 1;
            }
            if next <= u64::from(last) {
                runs.push((next as u32, last));
            }
        }
        Self { runs, id: PhantomData }
    }
}

impl<T: Id> FromIterator<T> for Set<T> {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        Self::from_runs(ids.into_iter().map(|id| (id.number(), id.number())).collect())
    }
}

/// The union of several sets.
impl<'a, T: Id> FromIterator<&'a Set<T>> for Set<T> {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(sets: I) -> Self {
        let mut runs = Runs::new();
        for set in sets {
            runs.extend_from_slice(&set.runs);
        }
        Self::from_runs(runs)
    }
}

impl<T: Id> FromStr for Set<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |word: &str| match word.trim() {
            digits if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                Err(format!("{} is not a list such as 0-7,16", quoted(text)))
            }
            digits => (digits.parse::<u32>().ok().filter(|&number| number < LIMIT))
                .ok_or_else(|| format!("{} is beyond the limit: numbers go up to {}", quoted(digits), LIMIT - 1)),
        };
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first)?, number(last)?) {
                (first, last) if first > last => Err(format!("{first}-{last} runs backwards; write {last}-{first}")),
                run => Ok(run),
            }
        };
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        parts.map(run).collect::<Result<_, _>>().map(Self::from_runs)
    }
}

impl<T> fmt::Display for Set<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &(first, last)) in self.runs.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            if first == last { write!(f, "{comma}{first}")? } else { write!(f, "{comma}{first}-{last}")? }
        }
        Ok(())
    }
}

impl<T> Serialize for Set<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: Id> Deserialize<'de> for Set<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl<T> fmt::Debug for Set<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

/// Which of several domains holds each CPU, in constant time. Where domains overlap, the smallest wins.
pub struct Labels(Vec<Option<usize>>);

impl Labels {
    pub fn new<'a>(domains: impl IntoIterator<Item = &'a CpuSet>) -> Self {
        let mut domains: Vec<(usize, &CpuSet)> = domains.into_iter().enumerate().collect();
        domains.sort_by_key(|(_, cpus)| cpus.len());
        let mut labels = Vec::new();
        for (label, cpus) in domains {
            for cpu in cpus.iter().rev().map(|cpu| cpu.0 as usize) {
                if labels.len() <= cpu {
                    labels.resize(cpu + 1, None);
                }
                labels[cpu].get_or_insert(label);
            }
        }
        Self(labels)
    }

    /// The position of the domain that holds `cpu`.
    pub fn of(&self, cpu: Cpu) -> Option<usize> {
        self.0.get(cpu.0 as usize).copied().flatten()
    }

    /// The positions of the domains that hold any of `cpus`.
    pub fn of_all(&self, cpus: &CpuSet) -> Vec<usize> {
        let mut labels: Vec<usize> = cpus.iter().filter_map(|cpu| self.of(cpu)).collect();
        labels.sort();
        labels.dedup();
        labels
    }

    /// The position of the domain that holds the first of `cpus`.
    pub fn of_first(&self, cpus: &CpuSet) -> Option<usize> {
        self.of(cpus.first()?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{cpus, seeded};

    #[test]
    fn lists_are_tidied() {
        assert_eq!(cpus(" 8, 0-3,2-5,").to_string(), "0-5,8");
    }

    #[test]
    fn bad_lists_say_why() {
        let problem = |text: &str| text.parse::<CpuSet>().unwrap_err();
        assert!(problem("0-4294967295").contains("up to 65535"));
        assert!(problem("7-3").contains("write 3-7"));
        assert!(problem("-1").contains("not a list"));
    }

    #[test]
    fn masks_of_linux_hwloc_and_slurm() {
        assert_eq!(CpuSet::from_mask("00000001,000000f0"), Some(cpus("4-7,32")));
        assert_eq!(CpuSet::from_mask("0x00000001,,0x00000003"), Some(cpus("0-1,64")));
        assert_eq!(CpuSet::from_mask("0x30000000000000001"), Some(cpus("0,64-65")));
        assert_eq!(CpuSet::from_mask(&format!("1{}", ",".repeat(2048))), None);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn sets_agree_with_the_standard_library(
            a in prop::collection::btree_set(0..40u32, 0..30),
            b in prop::collection::btree_set(0..40u32, 0..30),
        ) {
            let set = |numbers: &BTreeSet<u32>| numbers.iter().copied().map(Cpu).collect::<CpuSet>();
            let (x, y) = (set(&a), set(&b));
            prop_assert_eq!(x.intersection(&y), set(&(&a & &b)));
            prop_assert_eq!(x.without(&y), set(&(&a - &b)));
            prop_assert_eq!(CpuSet::from_iter([&x, &y]), set(&(&a | &b)));
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(x.intersects(&y), !a.is_disjoint(&b));
            prop_assert_eq!(x.len(), a.len());
            prop_assert_eq!(cpus(&x.to_string()), x);
        }

        #[test]
        fn any_text_is_a_list_or_an_error(text in "[-0-9, x]{0,24}") {
            if let Ok(set) = text.parse::<CpuSet>() {
                prop_assert!(set.iter().all(|cpu| cpu.0 < LIMIT));
            }
        }
    }
}
