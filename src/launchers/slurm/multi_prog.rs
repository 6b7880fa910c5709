//! `srun --multi-prog`, whose command is the name of a file, that file's text, and then arguments for every program.

use std::ffi::OsString;

use crate::ids::{Cpu, CpuSet};
use crate::programs::Command;

/// The command of the task with this global rank.
pub(super) fn command_of(step: &Command, rank: u32) -> Option<Command> {
    let text = step.0.get(1)?.to_string_lossy().replace("\\\n", " ");
    let is_own = |ranks: &str| ranks == "*" || ranks.parse::<CpuSet>().is_ok_and(|ranks| ranks.contains(Cpu(rank)));
    let mut lines = text.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    let (_, line) = lines.find(|(ranks, _)| is_own(ranks))?;
    let words = shlex::split(&line.replace("%t", &rank.to_string()))?;
    Some(Command::new(&words.into_iter().map(OsString::from).chain(step.0[2..].iter().cloned()).collect::<Vec<_>>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_holds_the_rank_counts() {
        let step = Command(["file", "# 1 no\n0,2-3 ocean 'a b' \\\n%t\n* io\n", "-v"].map(OsString::from).into());
        assert_eq!(command_of(&step, 2).unwrap().0, ["ocean", "a b", "2", "-v"]);
        assert_eq!(command_of(&step, 1).unwrap().0, ["io", "-v"]);
    }
}
