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
    attributes: Range<usize>,
    offset: usize,
    parent: Option<usize>,
    /// One past its last descendant.
    end: usize,
    text: Range<usize>,
}

pub(super) struct Document<'a> {
    text: &'a str,
    records: Vec<Record<'a>>,
    /// The names and values of all elements' attributes, as they are written.
    attributes: Vec<(&'a str, &'a str)>,
    /// The places of the elements that are not objects, which are few.
    others: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    document: &'a Document<'a>,
    position: usize,
}

/// Splits the attributes of a start tag. quick-xml walks each value byte by byte, which took half of the time here.
fn split<'a>(mut rest: &'a str, attributes: &mut Vec<(&'a str, &'a str)>) -> Option<()> {
    while let Some(equals) = rest.bytes().position(|byte| byte == b'=') {
        let quoted = rest[equals + 1..].trim_ascii_start();
        let quote = quoted.bytes().next().filter(|quote| matches!(quote, b'"' | b'\''))?;
        let end = 1 + memchr::memchr(quote, &quoted.as_bytes()[1..])?;
        attributes.push((rest[..equals].trim_ascii(), &quoted[1..end]));
        rest = &quoted[end + 1..];
    }
    rest.trim_ascii().is_empty().then_some(())
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let mut reader = Reader::from_str(text);
        let (mut records, mut open) = (Vec::<Record<'a>>::new(), Vec::<usize>::new());
        let (mut attributes, mut others) = (Vec::new(), Vec::new());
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
                    let first = attributes.len();
                    split(&tag[name.len()..], &mut attributes)
                        .ok_or_else(|| format!("line {}: an attribute is malformed", line_at(text, offset)))?;
                    others.extend((name != "object").then_some(records.len()));
                    records.push(Record {
                        name,
                        attributes: first..attributes.len(),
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
                    return Ok(Self { text, records, attributes, others });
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

    /// An attribute, as it is written.
    pub(super) fn get(self, name: &str) -> Option<&'a str> {
        let attributes = &self.document.attributes[self.record().attributes.clone()];
        attributes.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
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
