//! The candidates as a picture: a bar to each one's median, and a dot for each of its runs.

use super::report::Report;
use super::text::verdict;
use super::trial::Goal;
use super::words::figure;
use crate::output::wrapped;
use crate::show::svg::{label, page, rect};

const PLOT: usize = 480;
const ROW: usize = 24;
const PAD: usize = 12;
const CHARACTER: usize = 7;
/// Room for the median and the remark.
const RIGHT: usize = 190;

/// A round step, of which three to eight reach `largest`.
fn tick_step(largest: f64) -> f64 {
    let power = libm::exp10(libm::floor(libm::log10(largest / 8.0)));
    [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|step| largest / step <= 8.0).unwrap_or(10.0 * power)
}

pub fn draw(report: &Report<'_>) -> String {
    let rows = report.ranked();
    let left = 2 * PAD + CHARACTER * rows.iter().map(|row| row.candidate.to_string().len()).max().unwrap_or(0);
    let largest = rows.iter().flat_map(|row| row.values.iter().copied()).reduce(f64::max).unwrap_or(1.0);
    let (step, bottom) = (tick_step(largest), PAD + rows.len() * ROW);
    let ticks = (largest / step) as usize + 1;
    let length = |value: f64| (value / (step * ticks as f64) * PLOT as f64) as usize;

    let mut body = String::new();
    for tick in (0..=ticks).map(|tick| tick as f64 * step) {
        body += &rect(left + length(tick), PAD, 1, bottom - PAD, "#cfd6de", "none");
        body += &label(
            left + length(tick),
            bottom + 14,
            r#"text-anchor="middle" font-size="11""#,
            &(tick as f32).to_string(),
        );
    }
    for (place, row) in rows.iter().enumerate() {
        let (top, remark) = (PAD + place * ROW, report.remark(row));
        let is_best = report.best.as_ref().is_some_and(|best| best.candidate == row.candidate);
        let colour = if is_best {
            "#ffc971"
        } else if row.candidate.is_baseline() {
            "#aab2bc"
        } else {
            "#8ecae6"
        };
        body += &label(left - PAD, top + 16, r#"text-anchor="end""#, &row.candidate.to_string());
        body += &rect(left, top + 4, length(row.median.unwrap_or(0.0)), ROW - 8, colour, "none");
        for &value in &row.values {
            body += &format!(
                "<circle cx=\"{}\" cy=\"{}\" r=\"3\" opacity=\"0.55\"/>\n",
                left + length(value),
                top + ROW / 2
            );
        }
        body += &label(left + PLOT + PAD, top + 16, "", &row.median.map(figure).unwrap_or_default());
        body += &label(left + PLOT + PAD + 56, top + 16, r#"font-weight="bold""#, &remark);
    }

    let measure = match report.goal {
        Goal::LessTime => "Seconds; lower is better.",
        Goal::LowerMetric => "The command's own figure; lower is better.",
        Goal::HigherMetric => "The command's own figure; higher is better.",
    };
    body += &label(
        left,
        bottom + 32,
        r#"font-size="11""#,
        &format!("{measure} A bar ends at the median, and each dot is a run."),
    );
    let mut height = bottom + 44;
    for line in wrapped("", &verdict(report)).lines() {
        height += 16;
        body += &label(PAD, height, "", line);
    }
    page(left + PLOT + RIGHT, height + PAD, &body)
}
