//! An XML file as a flat list of elements that borrow from its text.
//!
//! A large node's file is megabytes of CPU masks. Streaming it keeps the limit on nesting ahead of any recursion, and
//! no entity is ever expanded.

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use quick_xml::Reader;
use quick_xml::events::Event;
use quick_xml::events::attributes::Attributes;

use crate::ids::{CpuSet, Id, Set};

const DEEPEST: usize = 128;

struct Record<'a> {
    name: &'a str,
    /// The start tag, from its name on.
    tag: &'a str,
    offset: usize,
    parent: Option<usize>,
    /// One past its last descendant.
    end: usize,
    text: Range<usize>,
}

pub(super) struct Document<'a> {
    text: &'a str,
    records: Vec<Record<'a>>,
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    document: &'a Document<'a>,
    position: usize,
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let mut reader = Reader::from_str(text);
        let (mut records, mut open) = (Vec::<Record<'a>>::new(), Vec::<usize>::new());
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
                    records.push(Record {
                        name,
                        tag,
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
                    return Ok(Self { text, records });
                }
                Event::Eof => return Err("is not hwloc's XML".into()),
                _ => {}
            }
        }
    }

    /// The elements with this name, in the order of the file.
    pub(super) fn named(&'a self, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.among(0..self.records.len(), name)
    }

    fn among(&'a self, positions: Range<usize>, name: &'a str) -> impl Iterator<Item = Element<'a>> {
        let found = positions.filter(move |&position| self.records[position].name == name);
        found.map(|position| Element { document: self, position })
    }

    /// The `object` elements of one type.
    pub(super) fn objects(&'a self, kind: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.named("object").filter(move |object| object.get("type") == Some(kind))
    }
}

impl<'a> Element<'a> {
    fn record(self) -> &'a Record<'a> {
        &self.document.records[self.position]
    }

    /// An attribute, as it is written.
    pub(super) fn get(self, name: &str) -> Option<&'a str> {
        let mut attributes = Attributes::new(self.record().tag, self.record().name.len());
        match attributes.with_checks(false).map_while(Result::ok).find(|attribute| attribute.key.0 == name)?.value {
            Cow::Borrowed(value) => Some(value),
            Cow::Owned(_) => None,
        }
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
