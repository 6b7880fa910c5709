//! What is kept of a command's output, which may be of any length.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

use regex_lite::Regex;

const LAST_LINES: usize = 12;
const LONGEST_KEPT_LINE: usize = 200;
/// A longer line is read in pieces.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Default)]
pub struct Printed {
    pub last_lines: VecDeque<String>,
    /// What the metric's pattern found last.
    pub figure: Option<String>,
    /// Whether a rank printed the line that the option `verbose` asks for.
    pub shows_placement: bool,
}

/// Such as `cpu-config: node7 rank 0: cpus 0-3, ...`.
fn is_placement(line: &str) -> bool {
    let after_host = line.split_once("cpu-config: ").and_then(|(_, rest)| rest.split_once(' '));
    after_host.is_some_and(|(_, rest)| rest.starts_with("rank") && rest.contains(" cpus "))
}

impl Printed {
    pub fn read(output: impl Read, metric: Option<&Regex>) -> Self {
        let (mut printed, mut output, mut bytes) = (Self::default(), BufReader::new(output), Vec::new());
        while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).is_ok_and(|length| length > 0) {
            // A progress bar starts each of its lines with a carriage return.
            for line in String::from_utf8_lossy(&bytes).split(['\r', '\n']) {
                printed.add(line, metric);
            }
            bytes.clear();
        }
        printed
    }

    fn add(&mut self, line: &str, metric: Option<&Regex>) {
        if line.trim().is_empty() {
            return;
        }
        if is_placement(line) {
            self.shows_placement = true;
            return;
        }
        // Without parentheses, the whole match is the figure.
        let found = metric.and_then(|metric| metric.captures_iter(line).last());
        if let Some(figure) = found.and_then(|groups| groups.get(groups.len() - 1)) {
            self.figure = Some(figure.as_str().trim().chars().take(LONGEST_KEPT_LINE).collect());
        }
        if self.last_lines.len() == LAST_LINES {
            self.last_lines.pop_front();
        }
        self.last_lines.push_back(line.trim_end().replace('\t', " ").chars().take(LONGEST_KEPT_LINE).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_figure_counts_even_in_a_progress_bar_among_odd_bytes() {
        let output = b"3.5 it/s\n\xff\xfe\r4 it/s\r5.25 it/s, 6 it/s\r\ndone";
        let figure = |pattern| Printed::read(&output[..], Some(&Regex::new(pattern).unwrap())).figure;
        assert_eq!(figure("([0-9.]+) it/s").as_deref(), Some("6"));
        assert_eq!(figure("^[0-9.]+").as_deref(), Some("5.25"));
        assert_eq!(figure("ns/day"), None);
    }
}
