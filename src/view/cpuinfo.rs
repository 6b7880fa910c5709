//! /proc/cpuinfo as the kernel writes it when only some CPUs are online.

use itertools::Itertools;

use crate::host::files::field;
use crate::ids::{Cpu, CpuSet};

/// Paragraphs that describe no single CPU, such as the last on POWER, stay as they are.
pub(super) fn of_only(cpus: &CpuSet, text: &str) -> String {
    let is_kept = |paragraph: &&str| {
        let number = field(paragraph, "processor").and_then(|number| number.parse().ok());
        number.is_none_or(|number| cpus.contains(Cpu(number)))
    };
    let kept: Vec<&str> = text.split_inclusive("\n\n").filter(is_kept).collect();
    let packages = kept.iter().copied().into_group_map_by(|paragraph| field(paragraph, "physical id"));
    let recounted = |paragraph: &&str| {
        let package = &packages[&field(paragraph, "physical id")];
        let cores = package.iter().map(|thread| field(thread, "core id")).unique().count();
        let line = |line: &str| match line.split_once(':') {
            Some((key, _)) if key.trim() == "siblings" => format!("{key}: {}\n", package.len()),
            Some((key, _)) if key.trim() == "cpu cores" => format!("{key}: {cores}\n"),
            _ => line.to_owned(),
        };
        paragraph.split_inclusive('\n').map(line).collect::<String>()
    };
    kept.iter().map(recounted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    fn x86(cpu: u32, siblings: u32, cores: u32) -> String {
        let (package, core) = (cpu / 4, cpu / 2 % 2);
        format!(
            "processor\t: {cpu}\nphysical id\t: {package}\nsiblings\t: {siblings}\ncore id\t\t: {core}\n\
            cpu cores\t: {cores}\npower management:\n\n"
        )
    }

    #[test]
    fn cpus_keep_their_numbers_and_each_package_is_counted_again() {
        let whole: String = (0..8).map(|cpu| x86(cpu, 4, 2)).collect();
        assert_eq!(of_only(&cpus("2-3,7"), &whole), [x86(2, 2, 1), x86(3, 2, 1), x86(7, 1, 1)].concat());
        assert_eq!(of_only(&cpus("0-7"), &whole), whole);
    }

    #[test]
    fn what_follows_the_cpus_stays() {
        let power = "processor\t: 0\ncpu\t\t: POWER9\n\nprocessor\t: 1\ncpu\t\t: POWER9\n\nplatform\t: PowerNV\n";
        assert_eq!(of_only(&cpus("1"), power), "processor\t: 1\ncpu\t\t: POWER9\n\nplatform\t: PowerNV\n");
    }
}
