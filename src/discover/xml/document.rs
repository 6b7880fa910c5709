//! An XML file as a flat list of elements that borrow from its text.
//!
//! A large node's file is megabytes of CPU masks. Streaming it keeps the limit on nesting ahead of any recursion, and
//! no entity is ever expanded.

use std::ops::Range;
use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::ids::{CpuSet, Id, Set};
use crate::wording::line_at;

const DEEPEST: usize = 128;

struct Record<'a> {
    name: &'a str,
    /// The rest of the start tag.
    attributes: &'a str,
    offset: usize,
    parent: Option<usize>,
    /// One past its last descendant.
    end: usize,
    text: Range<usize>,
}

pub(super) struct Document<'a> {
    text: &'a str,
    records: Vec<Record<'a>>,
    /// The places of the elements that are not objects, which are few.
    others: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    document: &'a Document<'a>,
    position: usize,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let mut reader = Reader::from_str(text);
        let (mut records, mut open) = (Vec::<Record<'a>>::new(), Vec::<usize>::new());
        let mut others = Vec::new();
        loop {
            let offset = reader.buffer_position() as usize;
            let event = reader.read_event().map_err(|error| format!("line {}: {error}", line_at(text, offset)))?;
            match &event {
                Event::Start(start) | Event::Empty(start) => {
                    if open.len() == DEEPEST {
                        return Err(format!(
                            "line {}: nested deeper than the limit of {DEEPEST}",
                            line_at(text, offset)
                        ));
                    }
                    let tag = text.get(offset + 1..offset + 1 + start.len()).ok_or("is not XML")?;
                    let (name, inside) = (&tag[..start.name().0.len()], reader.buffer_position() as usize);
                    others.extend((name != "object").then_some(records.len()));
                    records.push(Record {
                        name,
                        attributes: &tag[name.len()..],
                        offset,
                        parent: open.last().copied(),
                        end: records.len() + 1,
                        text: inside..inside,
                    });
                    if matches!(event, Event::Start(_)) {
                        open.push(records.len() - 1);
                    }
                }
                Event::End(_) => {
                    let (end, closed) = (records.len(), open.pop().ok_or("is not XML")?);
                    records[closed].end = end;
                    records[closed].text.end = offset;
                }
                Event::Eof if !open.is_empty() => return Err("ends before its elements are closed".into()),
                Event::Eof if records.first().is_some_and(|root| root.name == "topology") => {
                    return Ok(Self { text, records, others });
                }
                Event::Eof => return Err("is not hwloc's XML".into()),
                _ => {}
            }
        }
    }

    /// The elements other than objects that have this name, in the order of the file.
    pub(super) fn named(&'a self, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.among(self.others.iter().copied(), name)
    }

    /// The `object` elements with their types, in the order of the file.
    pub(super) fn objects(&'a self) -> impl Iterator<Item = (&'a str, Element<'a>)> {
        self.among(0..self.records.len(), "object").map(|object| (object.get("type").unwrap_or_default(), object))
    }

    fn among(&'a self, positions: impl Iterator<Item = usize>, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        let found = positions.filter(move |&position| self.records[position].name == name);
        found.map(|position| Element { document: self, position })
    }
}

impl<'a> Element<'a> {
    fn record(self) -> &'a Record<'a> {
        &self.document.records[self.position]
    }

    /// Several attributes as they are written, from one pass that stops at the last of them. quick-xml's own walk goes
    /// through each mask byte by byte, which took half of the time.
    pub(super) fn get_all<const N: usize>(self, names: [&str; N]) -> [Option<&'a str>; N] {
        let (text, mut found) = (self.record().attributes, [None; N]);
        let mut quotes = memchr::memchr2_iter(b'"', b'\'', text.as_bytes());
        let mut start = 0;
        while found.contains(&None)
            && let Some(open) = quotes.next()
            && let Some(close) = quotes.find(|&at| text.as_bytes()[at] == text.as_bytes()[open])
        {
            let key = text.as_bytes()[start..open].trim_ascii().strip_suffix(b"=").unwrap_or_default().trim_ascii_end();
            if let Some(place) = names.iter().position(|name| name.as_bytes() == key) {
                found[place] = Some(&text[open + 1..close]);
            }
            start = close + 1;
        }
        found
    }

    pub(super) fn get(self, name: &str) -> Option<&'a str> {
        self.get_all([name])[0]
    }

    pub(super) fn number<T: FromStr>(self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// A mask, unless it is missing or infinite.
    pub(super) fn mask<T: Id>(self, name: &str) -> Result<Option<Set<T>>, String> {
        let text = self.get(name).filter(|text| !text.starts_with("0xf...f"));
        text.map(|text| {
            Set::from_mask(text)
                .ok_or_else(|| self.problem(&format!("has a {name} that is no mask of numbers below 65536")))
        })
        .transpose()
    }

    pub(super) fn cpus(self) -> Result<CpuSet, String> {
        self.mask("cpuset")?.ok_or_else(|| self.problem("has no cpuset"))
    }

    pub(super) fn text(self) -> &'a str {
        self.document.text.get(self.record().text.clone()).unwrap_or_default()
    }

    pub(super) fn ancestors(self) -> impl Iterator<Item = Self> {
        let parent = |element: &Self| element.record().parent.map(|position| Self { position, ..*element });
        std::iter::successors(parent(&self), parent)
    }

    pub(super) fn children(self, name: &'a str) -> impl Iterator<Item = Self> {
        let below = self.document.among(self.position + 1..self.record().end, name);
        below.filter(move |element| element.record().parent == Some(self.position))
    }

    /// The value of an `info` child.
    pub(super) fn info(self, name: &str) -> Option<&'a str> {
        self.children("info").find(|info| info.get("name") == Some(name))?.get("value")
    }

    pub(super) fn problem(self, what: &str) -> String {
        format!("line {}: this {} {what}", line_at(self.document.text, self.record().offset), self.record().name)
    }
}
