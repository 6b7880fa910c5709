//! Slurm's lists of hosts, such as `login,rack[1-2]n[001-064]`. Only [`hosts_of`] spells a list out.

use crate::ids::LIMIT;

/// Users write lists too, and the work grows steeply with a pattern's pairs of brackets. One with more is left out.
const MOST_BRACKETS: usize = 4;

/// The parts of a list, between its commas.
fn patterns(mut list: &str) -> impl Iterator<Item = &str> {
    let next = move || {
        let mut end = 0;
        while let Some(open) = list[end..].find(['[', ',']).filter(|&at| list[end + at..].starts_with('[')) {
            end = list[end + open..].find(']').map_or(list.len(), |close| end + open + close + 1);
        }
        let (pattern, rest) = list.split_at(list[end..].find(',').map_or(list.len(), |comma| end + comma));
        let is_over = list.is_empty();
        list = rest.get(1..).unwrap_or_default();
        (!is_over).then_some(pattern)
    };
    std::iter::from_fn(next).filter(|pattern| !pattern.is_empty() && pattern.matches('[').count() <= MOST_BRACKETS)
}

/// The numbers from `first` on, each written with at least `width` digits.
struct Range {
    first: usize,
    length: usize,
    width: usize,
}

/// A pattern's text before its first brackets, their ranges, and the pattern after them.
fn split(pattern: &str) -> Option<(&str, impl Iterator<Item = Range> + Clone, &str)> {
    let (prefix, rest) = pattern.split_once('[')?;
    let (ranges, suffix) = rest.split_once(']')?;
    let range = |text: &str| {
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let [first, last] = [low, high].map(|digits| digits.parse::<u32>().unwrap_or(0) as usize);
        Range { first, length: (last + 1).saturating_sub(first), width: low.len().min(32) }
    };
    Some((prefix, ranges.split(',').map(range), suffix))
}

fn pattern_length(mut pattern: &str) -> usize {
    let mut length: usize = 1;
    while let Some((_, ranges, suffix)) = split(pattern) {
        (length, pattern) = (length.saturating_mul(ranges.map(|range| range.length).sum()), suffix);
    }
    length
}

pub fn length(list: &str) -> usize {
    patterns(list).map(pattern_length).fold(0, usize::saturating_add)
}

fn pattern_host_at(mut pattern: &str, mut index: usize) -> Option<String> {
    let mut host = String::new();
    while let Some((prefix, mut ranges, suffix)) = split(pattern) {
        let inner = pattern_length(suffix);
        let mut place = index.checked_div(inner)?;
        let range = ranges.find(|range| {
            let is_inside = place < range.length;
            place -= if is_inside { 0 } else { range.length };
            is_inside
        })?;
        host += &format!("{prefix}{:0width$}", range.first + place, width = range.width);
        (pattern, index) = (suffix, index % inner);
    }
    (index == 0).then(|| host + pattern)
}

pub fn host_at(list: &str, mut index: usize) -> Option<String> {
    patterns(list).find_map(|pattern| {
        let host = pattern_host_at(pattern, index);
        if host.is_none() {
            index = index.saturating_sub(pattern_length(pattern));
        }
        host
    })
}

fn pattern_position(pattern: &str, host: &str) -> Option<usize> {
    let Some((prefix, ranges, suffix)) = split(pattern) else { return (pattern == host).then_some(0) };
    let rest = host.strip_prefix(prefix)?;
    let place_of = |digits: &str| {
        let (number, mut before) = (digits.parse::<usize>().ok()?, 0);
        for range in ranges.clone() {
            let is_inside = (range.first..range.first + range.length).contains(&number);
            if is_inside && format!("{number:0width$}", width = range.width) == digits {
                return Some(before + number - range.first);
            }
            before += range.length;
        }
        None
    };
    (1..=rest.bytes().take_while(u8::is_ascii_digit).count().min(32)).find_map(|end| {
        let outer = place_of(&rest[..end])?.checked_mul(pattern_length(suffix))?;
        outer.checked_add(pattern_position(suffix, &rest[end..])?)
    })
}

pub fn position(list: &str, host: &str) -> Option<usize> {
    let (place, inside) =
        patterns(list).enumerate().find_map(|(place, own)| Some((place, pattern_position(own, host)?)))?;
    Some(patterns(list).take(place).map(pattern_length).fold(inside, usize::saturating_add))
}

pub fn lists_host(list: &str, host: &str) -> bool {
    position(list, host).is_some()
}

/// The hosts of a list, up to a limit that no job reaches.
pub fn hosts_of(list: &str) -> Vec<String> {
    patterns(list).flat_map(expanded).take(LIMIT as usize).collect()
}

fn expanded(mut pattern: &str) -> Vec<String> {
    let mut hosts = vec![String::new()];
    while let Some((prefix, ranges, suffix)) = split(pattern) {
        let parts = ranges.flat_map(|Range { first, length, width }| {
            (first..first + length).map(move |number| format!("{prefix}{number:0width$}"))
        });
        let longer = hosts.iter().flat_map(|host| parts.clone().map(move |part| format!("{host}{part}")));
        (hosts, pattern) = (longer.take(LIMIT as usize).collect(), suffix);
    }
    hosts.into_iter().map(|host| host + pattern).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_agrees_with_spelling_out() {
        let list = "login,rack[1-2]n[008-011,100]-ib,,10.0.0.[9-10],nid[100000-100003]";
        let hosts = hosts_of(list);
        assert_eq!((hosts.len(), length(list), &*hosts[6]), (17, 17, "rack2n008-ib"));
        for (index, host) in hosts.iter().enumerate() {
            assert_eq!((host_at(list, index).as_ref(), position(list, host)), (Some(host), Some(index)));
        }
        assert_eq!([host_at(list, 17), host_at("", 0), host_at("n[5-1]", 0)], [None, None, None]);
        assert_eq!(position(&"[0-9]".repeat(20_000), &"1".repeat(20_000)), None);
        assert!(!["rack3n009-ib", "rack1n9-ib", "rack1n012-ib", "log"].iter().any(|host| lists_host(list, host)));
    }
}
