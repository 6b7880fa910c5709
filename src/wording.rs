//! The pieces that messages are made of.

use std::fmt::Display;

use itertools::Itertools;

const LONGEST_QUOTE: usize = 60;
const MOST_RUNS: usize = 12;
const MOST_NAMES: usize = 6;

/// "4.2 s", "12 min", "3.5 h".
pub fn duration(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        ..100 => format!("{:.1} s", milliseconds as f64 / 1e3),
        100..6000 => format!("{} min", (milliseconds + 30_000) / 60_000),
        _ => format!("{:.1} h", milliseconds as f64 / 3.6e6),
    }
}

/// "200 MiB", "3.2 GiB".
pub fn size(kibibytes: u64) -> String {
    match kibibytes.div_ceil(1024) {
        mebibytes @ ..2048 => format!("{mebibytes} MiB"),
        mebibytes => format!("{:.1} GiB", mebibytes as f64 / 1024.0),
    }
}

/// A user's text in quotes, with control characters escaped and a long tail cut off.
pub fn quoted(text: &str) -> String {
    let head: String = text.chars().take(LONGEST_QUOTE).collect();
    format!("{head:?}{}", if head.len() < text.len() { "..." } else { "" })
}

/// The number of the line that holds a byte.
pub fn line_at(text: impl AsRef<[u8]>, offset: usize) -> usize {
    text.as_ref().iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}

/// "1 core", "2 cores".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "rank 2", "ranks 0-3,7", or the start of a longer list.
pub fn ranks(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let more = if runs.clone().count() > MOST_RUNS { ",..." } else { "" };
    format!("rank{} {}{more}", if numbers.len() == 1 { "" } else { "s" }, runs.take(MOST_RUNS).join(","))
}

/// "n1, n2", or the first few of a longer list and the count of the rest.
pub fn listed(names: &[String]) -> String {
    let more = if names.len() > MOST_NAMES { format!(" and {} more", names.len() - MOST_NAMES) } else { String::new() };
    names.iter().take(MOST_NAMES).join(", ") + &more
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().join(separator)
}

/// What to write in place of a word that is none of `known`: the likely one, or else all of them.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    match likely(word, known) {
        Some(name) => format!("did you mean {name:?}?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// The one of `known` that a word is a slip for, if any.
pub fn likely<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = word.chars().take(LONGEST_QUOTE).map(|c| c.to_ascii_lowercase()).collect();
    let distances = known.iter().map(|&name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name));
    distances
        .min_by_key(|found| found.0)
        .filter(|(distance, name)| *distance <= name.len().div_ceil(3))
        .map(|found| found.1)
}

/// FNV-1a, for a number that processes must agree on whatever built them.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
mod tests {
    use super::ranks;

    #[test]
    fn any_number_of_ranks_fits_on_a_line() {
        assert_eq!([ranks(&[1]), ranks(&Vec::from_iter(1..5000))], ["rank 1", "ranks 1-4999"]);
        assert_eq!(ranks(&Vec::from_iter((1..5000).step_by(2))), "ranks 1,3,5,7,9,11,13,15,17,19,21,23,...");
    }
}
