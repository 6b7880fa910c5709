//! The list of candidates, and the report as a table and sentences.

use cpu_config::wording::count;
use itertools::Itertools;

use super::candidates::Entry;
use super::report::{ENOUGH, Report, Row};
use super::search::{Answer, SMALLEST_GAIN};
use super::statistics::Ratio;
use super::trial::{Candidate, Goal};
use super::words::figure;
use crate::output::{plain, wrapped};
use crate::show::table::table;

/// The answer says so if its interval leaves room for this much.
const LARGE_GAIN: f64 = 0.1;

fn ranks(candidate: &Candidate) -> String {
    candidate.ranks.map(|ranks| ranks.to_string()).unwrap_or_default()
}

pub fn list(entries: &[Entry]) -> String {
    let row = |entry: &Entry| [entry.candidate.options.clone(), ranks(&entry.candidate), entry.cores.to_string()];
    table(["CPU_CONFIG", "RANKS", "CORES"], entries.iter().map(row))
}

fn results(report: &Report<'_>) -> String {
    let unit = if report.goal == Goal::LessTime { " s" } else { "" };
    let row = |row: &Row<'_>| {
        let range = if row.values.len() > 1 { row.values.iter().copied().minmax().into_option() } else { None };
        [
            row.candidate.options.clone(),
            ranks(row.candidate),
            row.cores.to_string(),
            row.runs.to_string(),
            row.median.map(|median| figure(median) + unit).unwrap_or_default(),
            range.map(|(least, most)| format!("{} to {}", figure(least), figure(most))).unwrap_or_default(),
            report.remark(row),
        ]
    };
    let names = ["CPU_CONFIG", "RANKS", "CORES", "RUNS", "MEDIAN", "RANGE", ""];
    table(names, report.ranked().into_iter().map(row))
}

/// Candidates that failed in the same way are named together.
fn failures(report: &Report<'_>) -> Vec<String> {
    let failed =
        report.candidates.iter().filter_map(|row| Some((row.failure?.to_string(), row.candidate))).collect_vec();
    let paragraph = |failure: &String| {
        let names = failed.iter().filter(|(own, _)| own == failure).map(|(_, candidate)| candidate).join("; ");
        let (reason, output) = failure.split_once('\n').unwrap_or((failure, ""));
        wrapped("", &format!("Under {names}, the command {reason}"))
            + &output.lines().map(|line| plain(line) + "\n").join("")
    };
    failed.iter().map(|(failure, _)| failure).unique().map(paragraph).collect()
}

/// Such as "took 0.81 times the time of the baseline (95% interval: 0.78 to 0.84, from 10 pairs of runs)".
fn comparison(goal: Goal, Ratio { value, low, high }: Ratio, pairs: usize) -> String {
    let (verb, noun, [value, low, high]) = match goal {
        Goal::LessTime => ("took", "time", [value, low, high]),
        Goal::LowerMetric => ("printed", "figure", [value, low, high]),
        Goal::HigherMetric => ("printed", "figure", [value, high, low].map(f64::recip)),
    };
    let [value, low, high] = [value, low, high].map(figure);
    format!(
        "{verb} {value} times the baseline's {noun} (95% interval: {low} to {high}, from {pairs} fresh pairs of runs)"
    )
}

/// The answer in a sentence or two.
pub fn verdict(report: &Report<'_>) -> String {
    let Some(answer @ Answer { leader, ratio, pairs, lacked_time }) = report.answer else {
        return "Undecided: tuning stopped early, so nothing is confirmed.".into();
    };
    let heading = if *lacked_time { "Undecided" } else { "No difference" };
    let Some(ratio) = *ratio else {
        return if leader.is_baseline() {
            format!("{heading}: no candidate did better than the baseline.")
        } else {
            format!("Undecided: {leader} led the race, but too few fresh runs followed to confirm it.")
        };
    };
    let comparison = comparison(report.goal, ratio, *pairs);
    if answer.gain().is_some() {
        return format!("Best: {leader}. It {comparison}.");
    }
    let why = if ratio.high < 1.0 {
        format!(" A gain under {}% does not count.", SMALLEST_GAIN * 100.0)
    } else if ratio.low < 1.0 - LARGE_GAIN {
        " The runs varied enough to hide a large gain, so try longer runs or a quieter node.".into()
    } else {
        String::new()
    };
    format!("{heading}: {leader} led the race, but then {comparison}.{why}")
}

fn fewer_cores(report: &Report<'_>) -> Option<String> {
    let most_cores = report.ranked().iter().map(|row| row.cores).max()?;
    let percent = ENOUGH * 100.0;
    let Some(smallest) = &report.smallest else {
        let were_tried = report.ranked().iter().any(|row| row.cores < most_cores && row.runs > 0);
        let is_known = were_tried && report.answer.is_some_and(|answer| !answer.lacked_time);
        return is_known.then(|| {
            wrapped("", &format!("No candidate on fewer than {most_cores} cores came within {percent}% of the best."))
        });
    };
    let lead = format!(
        "The smallest allocation within {percent}% of the best is {} of the {most_cores}",
        count(smallest.cores, "core")
    );
    if report.best.as_ref().is_some_and(|best| best.candidate == smallest.candidate) {
        return Some(wrapped("", &format!("{lead}, which is what that line uses.")));
    }
    let evidence =
        format!("{lead}. This rests on {} of the race, and is not confirmed:", count(smallest.rounds, "round"));
    Some(wrapped("", &evidence) + &to_paste(&smallest.command))
}

fn to_paste(command: &str) -> String {
    format!("\n    {}\n", plain(command))
}

pub fn write(report: &Report<'_>) -> String {
    let answer =
        wrapped("", &verdict(report)) + &report.best.as_ref().map(|best| to_paste(&best.command)).unwrap_or_default();
    [results(report)].into_iter().chain(failures(report)).chain([answer]).chain(fewer_cores(report)).join("\n")
}
