//! Tables that fit the terminal: long lists continue on the next line.

use crate::output::{WIDTH, plain};

const GAP: usize = 2;

/// A cell's lines, broken after commas and spaces where it can be.
fn lines(text: &str, width: usize) -> Vec<String> {
    let mut lines = vec![String::new()];
    for piece in text.split_inclusive([',', ' ']) {
        for part in piece.chars().collect::<Vec<_>>().chunks(width.max(1)) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + part.len() <= width => line.extend(part),
                _ => lines.push(part.iter().collect()),
            }
        }
    }
    lines
}

/// A column that is empty below its heading is left out.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> =
        [heading.map(str::to_owned)].into_iter().chain(rows).map(|row| row.map(|cell| plain(&cell))).collect();
    let columns: Vec<usize> = (0..N).filter(|&column| rows.iter().skip(1).any(|row| !row[column].is_empty())).collect();
    if columns.is_empty() {
        return String::new();
    }
    let widest = |&column: &usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDTH);
    let mut widths: Vec<usize> = columns.iter().map(widest).collect();
    while widths.iter().map(|width| width + GAP).sum::<usize>() > WIDTH + GAP
        && let Some(widest) = widths.iter_mut().max()
    {
        *widest -= 1;
    }
    let mut text = String::new();
    for row in &rows {
        let cells: Vec<Vec<String>> =
            columns.iter().zip(&widths).map(|(&column, &width)| lines(&row[column], width)).collect();
        for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let padded = |(cell, width): (&Vec<String>, &usize)| {
                format!("{:1$}", cell.get(line).map_or("", String::as_str), width + GAP)
            };
            text += cells.iter().zip(&widths).map(padded).collect::<String>().trim_end();
            text += "\n";
        }
    }
    text
}
