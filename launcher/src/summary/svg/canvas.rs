//! The parts of the picture, each drawn below the last.

use cpu_config_monitor::report::{Activity, Division};
use itertools::Itertools;

use super::series::Strip;
use crate::output::plain;
use crate::show::svg::{label, page};

const WIDTH: usize = 900;
/// The charts and strips share these edges, and so one time axis.
const LEFT: usize = 120;
const RIGHT: usize = WIDTH - 24;
const CHART: usize = 84;
const LINE: usize = 17;
const COLUMNS_OF_TEXT: usize = 112;
const INK: &str = "#145aa0";
const SMALL: &str = r##"font-size="11" fill="#444""##;
const SMALL_RIGHT: &str = r##"font-size="11" fill="#444" text-anchor="end""##;

#[derive(Default)]
pub struct Canvas {
    body: String,
    y: usize,
}

/// The left edge of one of so many columns.
fn edge(column: usize, columns: usize) -> f64 {
    (LEFT + (RIGHT - LEFT) * column / columns.max(1)) as f64
}

/// These colours can be told apart with the common kinds of colour blindness.
fn colour(activity: Activity) -> &'static str {
    match activity {
        Activity::Busy | Activity::Computing => INK,
        Activity::Mpi => "#e69f00",
        Activity::Openmp => "#cc79a7",
        Activity::Gpu => "#009e73",
        Activity::Files => "#d55e00",
        Activity::Taken => "#999",
        Activity::Idle => "#f1f4f8",
    }
}

impl Canvas {
    fn block(&mut self, [left, right]: [f64; 2], y: usize, height: usize, fill: &str) {
        let width = right - left;
        self.body += &format!(
            r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{fill}" shape-rendering="crispEdges"/>"#
        );
        self.body.push('\n');
    }

    fn caption(&mut self, text: &str) {
        self.y += LINE + 8;
        self.body += &label(LEFT, self.y - 5, r#"font-size="12" font-weight="bold""#, text);
    }

    pub fn heading(&mut self, text: &str) {
        self.y += if self.y == 0 { 6 } else { 24 };
        for line in textwrap::wrap(&plain(text), COLUMNS_OF_TEXT - 24).iter().take(3) {
            self.y += LINE + 3;
            self.body += &label(12, self.y, r#"font-size="15" font-weight="bold""#, line);
        }
    }

    /// `limit` is a line across the chart, with its name. `unit` writes a value.
    pub fn chart(&mut self, title: &str, values: &[f64], limit: Option<(&str, f64)>, unit: &dyn Fn(f64) -> String) {
        let peak = values.iter().copied().fold(0.0, f64::max);
        let top = limit.iter().map(|(_, limit)| *limit).fold(peak, f64::max).max(f64::MIN_POSITIVE);
        self.caption(title);
        let bottom = self.y + CHART;
        let height = |value: f64| bottom as f64 - value / top * CHART as f64;
        self.block([LEFT as f64, RIGHT as f64], self.y, CHART, "#f1f4f8");
        let step =
            |(column, &value): (usize, &f64)| format!("V{:.1}H{:.1}", height(value), edge(column + 1, values.len()));
        let outline = values.iter().enumerate().map(step).join("");
        self.body += &format!("<path d=\"M{LEFT} {bottom}{outline}V{bottom}Z\" fill=\"#7fb0dc\" stroke=\"{INK}\"/>\n");
        self.body += &label(LEFT - 6, self.y + 9, SMALL_RIGHT, &unit(top));
        self.body += &label(LEFT - 6, bottom, SMALL_RIGHT, "0");
        if let Some((name, limit)) = limit {
            let y = height(limit);
            self.body += &format!("<path d=\"M{LEFT} {y:.1}H{RIGHT}\" stroke=\"#c0392b\" stroke-dasharray=\"6 4\"/>\n");
            let style = r##"font-size="11" fill="#c0392b" text-anchor="end""##;
            self.body += &label(RIGHT, self.y - 5, style, &format!("dashed: {name} {}", unit(limit)));
        }
        self.y = bottom;
    }

    pub fn strips(&mut self, title: &str, strips: &[Strip]) {
        self.caption(title);
        let height = (256 / strips.len().max(1)).clamp(2, 13);
        for (index, (name, shares)) in strips.iter().enumerate() {
            self.name_row(index, height, name);
            let thickness = if height > 4 { height - 1 } else { height };
            self.block([LEFT as f64, RIGHT as f64], self.y, thickness, "#f1f4f8");
            let levels: Vec<u32> = shares.iter().map(|share| (share.clamp(0.0, 1.0) * 8.0 + 0.5) as u32).collect();
            let mut column = 0;
            for (length, level) in levels.iter().dedup_with_count() {
                if *level > 0 {
                    let [red, green, blue] =
                        [(241, 20), (244, 90), (248, 160)].map(|(idle, busy)| idle - (idle - busy) * level / 8);
                    let edges = [column, column + length].map(|column| edge(column, levels.len()));
                    self.block(edges, self.y, thickness, &format!("#{red:02x}{green:02x}{blue:02x}"));
                }
                column += length;
            }
            self.y += height;
        }
    }

    /// A column for each moment, divided from the bottom up.
    pub fn divided_columns(&mut self, title: &str, whole: &Division, columns: &[Division]) {
        self.caption(title);
        let mut x = LEFT;
        for (activity, part) in whole.parts().filter(|(_, part)| *part >= 0.005) {
            let text = format!("{:.0}% {}", part * 100.0, activity.name());
            self.block([x as f64, x as f64 + 10.0], self.y, 10, colour(activity));
            self.body += &label(x + 14, self.y + 9, SMALL, &text);
            x += text.len() * 6 + 28;
        }
        self.y += LINE;
        let heights = |column: &Division| {
            let tops = column.parts().scan(0.0, |top, (activity, part)| {
                *top += part;
                Some((activity, (*top * CHART as f64).round() as usize))
            });
            tops.collect_vec()
        };
        let mut column = 0;
        for (length, tops) in columns.iter().map(heights).dedup_with_count() {
            let (edges, mut bottom) = ([column, column + length].map(|column| edge(column, columns.len())), 0);
            for (activity, top) in tops {
                if top > bottom {
                    self.block(edges, self.y + CHART - top, top - bottom, colour(activity));
                }
                bottom = top;
            }
            column += length;
        }
        self.y += CHART;
    }

    /// A bar for each name, divided from the left.
    pub fn divided_bars(&mut self, title: &str, bars: &[(String, Division)]) {
        self.caption(title);
        let height = (256 / bars.len().max(1)).clamp(2, 13);
        for (index, (name, division)) in bars.iter().enumerate() {
            self.name_row(index, height, name);
            let mut left = LEFT as f64;
            for (activity, part) in division.parts().filter(|(_, part)| *part > 0.0) {
                let right = left + part * (RIGHT - LEFT) as f64;
                self.block([left, right], self.y, if height > 4 { height - 1 } else { height }, colour(activity));
                left = right;
            }
            self.y += height;
        }
    }

    /// Of thin rows, only some have room for their names.
    fn name_row(&mut self, index: usize, height: usize, name: &str) {
        if index.is_multiple_of(13_usize.div_ceil(height).next_power_of_two()) {
            self.body += &label(LEFT - 6, self.y + 9, SMALL_RIGHT, name);
        }
    }

    pub fn time_axis(&mut self, length_ms: f64) {
        let units = [("h", 3.6e6), ("min", 6e4)];
        let (unit, unit_ms) = units.into_iter().find(|(_, unit_ms)| length_ms >= unit_ms * 3.0).unwrap_or(("s", 1e3));
        let length = length_ms / unit_ms;
        // In thousandths of the unit: 1, 2, 5, 10, 20 and so on.
        let mut steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let step = steps.find(|&step| length * 1e3 / step as f64 <= 10.0).unwrap_or(u64::MAX);
        self.y += 3;
        self.body += &format!("<path d=\"M{LEFT} {}H{RIGHT}\" stroke=\"#444\"/>\n", self.y);
        for moment in (0..=10).map(|tick| f64::from(tick) * step as f64 / 1e3).take_while(|&moment| moment <= length) {
            let x = LEFT + ((RIGHT - LEFT) as f64 * moment / length) as usize;
            self.body += &format!("<path d=\"M{x} {}v4\" stroke=\"#444\"/>\n", self.y);
            self.body +=
                &label(x, self.y + 16, &format!(r#"{SMALL} text-anchor="middle""#), &format!("{moment} {unit}"));
        }
        self.y += 20;
    }

    /// Each bar has a name, a length and a text.
    pub fn bars(&mut self, title: &str, bars: &[(String, f64, String)]) {
        let Some(longest) = bars.iter().map(|(_, length, _)| *length).reduce(f64::max) else { return };
        self.caption(title);
        for (name, length, text) in bars {
            let end = LEFT as f64 + (length / longest * (RIGHT - LEFT - 220) as f64).max(1.0);
            self.body += &label(LEFT - 6, self.y + 11, SMALL_RIGHT, &name.chars().take(16).collect::<String>());
            self.block([LEFT as f64, end], self.y, 13, INK);
            self.body += &label(end as usize + 6, self.y + 11, SMALL, text);
            self.y += LINE;
        }
    }

    pub fn paragraph(&mut self, lead: &str, text: &str) {
        self.y += 8;
        let colour = if lead == "Fault" { "#c0392b" } else { "#444" };
        let style = format!(r#"font-size="12" font-weight="bold" fill="{colour}" text-anchor="end""#);
        self.body += &label(LEFT - 6, self.y + LINE - 4, &style, lead);
        self.text(r#"font-size="12""#, textwrap::wrap(&plain(text), COLUMNS_OF_TEXT).iter().map(AsRef::as_ref));
    }

    /// Draws lines as they would stand in a terminal.
    pub fn lines(&mut self, text: &str) {
        self.y += 8;
        self.text(r#"font-size="12" font-family="monospace""#, text.lines());
    }

    fn text<'a>(&mut self, style: &str, lines: impl Iterator<Item = &'a str>) {
        for line in lines.take(24) {
            self.y += LINE;
            self.body += &label(LEFT, self.y - 4, style, line);
        }
    }

    pub fn finish(self) -> String {
        page(WIDTH, self.y + 12, &self.body)
    }
}
