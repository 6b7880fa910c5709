//! Finding reports and log lines in any text: in the middle of a job's output, spread over lines by jq, or in an array.
//!
//! Each report or line starts with a brace and one of a few keys, with which no object inside it starts. So it must end
//! before the next such start, and every byte is parsed at most three times.

use std::io::{self, Read};

use cpu_config::step::LogLine;
use cpu_config_monitor::report::{Check, NodeReport, SCHEMA};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const FIRST_KEYS: [&str; 12] = [
    "schema", "asked", "findings", "host", "job", "programs", "ranks", "request", "seconds", "status", "timeline",
    "used",
];
/// A longer report counts as cut short.
const LONGEST: usize = 16 << 20;
const CHUNK: u64 = 1 << 20;
/// More than a start, with the marker before it and any indentation in it, takes.
const OVERLAP: usize = 256;

pub enum Found {
    Report(Box<NodeReport>),
    Check(Check),
    Step(Box<LogLine>),
    /// The text starts like ours, but is cut short or of a later schema.
    Unreadable,
}

/// The key with which an object starts at the beginning of `text`, if that is one of ours.
fn first_key(text: &[u8]) -> Option<&'static str> {
    let head = &text[..text.len().min(OVERLAP / 2)];
    let rest = head.strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"")?;
    FIRST_KEYS.into_iter().find(|key| rest.strip_prefix(key.as_bytes()).is_some_and(|rest| rest.starts_with(b"\"")))
}

pub fn scan(mut file: impl Read, mut take: impl FnMut(Found)) -> io::Result<()> {
    // The start whose end is still to come, and how far the buffer has been searched for the next.
    let (mut buffer, mut open, mut searched) = (Vec::new(), None::<usize>, 0);
    loop {
        let is_last = (&mut file).take(CHUNK).read_to_end(&mut buffer)? == 0;
        let limit = if is_last { buffer.len() } else { buffer.len().saturating_sub(OVERLAP).max(searched) };
        for start in (searched..limit).filter(|&at| buffer[at] == b'{' && first_key(&buffer[at..]).is_some()) {
            if let Some(found) = open.replace(start).and_then(|earlier| read(&buffer[..start], earlier)) {
                take(found);
            }
        }
        let overdue = open.take_if(|start| is_last || buffer.len() - *start > LONGEST);
        if let Some(found) = overdue.and_then(|start| read(&buffer, start)) {
            take(found);
        }
        if is_last {
            return Ok(());
        }
        let done = open.unwrap_or(limit).saturating_sub(OVERLAP);
        buffer.drain(..done);
        (open, searched) = (open.map(|start| start - done), limit - done);
    }
}

/// The object at the beginning of `text`, whatever follows it.
fn object<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    serde_json::Deserializer::from_slice(text).into_iter().next()?.ok()
}

/// What starts at `start`, unless it is another program's JSON.
fn read(buffer: &[u8], start: usize) -> Option<Found> {
    #[derive(Deserialize)]
    struct Any {
        schema: Option<IgnoredAny>,
        findings: Option<IgnoredAny>,
    }

    let (before, text) = buffer.split_at(start);
    if before.ends_with(LogLine::MARKER.as_bytes()) {
        let step = object::<LogLine>(text).filter(|step| step.schema == SCHEMA);
        return Some(step.map_or(Found::Unreadable, |step| Found::Step(Box::new(step))));
    }
    if let Some(report) = object::<NodeReport>(text).filter(|report| report.schema == SCHEMA) {
        return Some(Found::Report(Box::new(report.migrated())));
    }
    if let Some(check) = object::<Check>(text).filter(|check| check.schema == SCHEMA) {
        return Some(Found::Check(check));
    }
    let is_ours = match object::<Any>(text) {
        Some(whole) => whole.schema.is_some() && whole.findings.is_some(),
        None => matches!(first_key(text), Some("schema" | "asked" | "findings")),
    };
    is_ours.then_some(Found::Unreadable)
}
