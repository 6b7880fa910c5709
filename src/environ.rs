//! The environment, read once into a value.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use crate::error::{Error, Result};
use crate::ids::LIMIT;
use crate::wording::quoted;

/// A process's variables, which need not be UTF-8.
// The variables share one buffer, since in a forked task each small allocation can cost a page fault.
#[derive(Clone, Default)]
pub struct Environ {
    bytes: Vec<u8>,
    /// Where each name and its value are.
    places: Vec<(Range<usize>, Range<usize>)>,
}

impl<N: AsRef<OsStr>, V: AsRef<OsStr>> FromIterator<(N, V)> for Environ {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut environ = Self::default();
        for (name, value) in pairs {
            environ.push(name.as_ref(), value.as_ref());
        }
        environ
    }
}

impl PartialEq for Environ {
    fn eq(&self, other: &Self) -> bool {
        self.pairs().eq(other.pairs())
    }
}

impl Eq for Environ {}

impl fmt::Debug for Environ {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.pairs()).finish()
    }
}

impl Environ {
    /// From `NAME=value` entries. Those longer than Linux lets a program start with are dropped unread.
    pub fn from_entries<'a>(entries: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let split = |entry: &'a [u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        };
        entries.into_iter().filter(|entry| entry.len() < 128 << 10).filter_map(split).collect()
    }

    fn push(&mut self, name: &OsStr, value: &OsStr) {
        let mut append = |part: &OsStr| {
            let start = self.bytes.len();
            self.bytes.extend(part.as_bytes());
            start..self.bytes.len()
        };
        self.places.push((append(name), append(value)));
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        let part = |place: &Range<usize>| OsStr::from_bytes(&self.bytes[place.clone()]);
        self.places.iter().map(move |(name, value)| (part(name), part(value)))
    }

    /// Lets the tests see what a panic in a hook of the plugin does.
    #[cfg(feature = "test-panics")]
    pub fn panic_on_request(&self, hook: &str) {
        assert!(self.get("CPU_CONFIG_TEST_PANIC").as_deref() != Some(hook), "on request, in {hook}");
    }

    /// Whether a shell would take this for a variable's name.
    pub fn is_name(name: &str) -> bool {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.pairs().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The value, even if it is empty.
    pub fn text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.raw(name).map(OsStr::to_string_lossy)
    }

    /// The value, unless it is empty.
    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        self.text(name).filter(|text| !text.trim().is_empty())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// A rank, a count or an index.
    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        self.get(name).map(|text| number(name, &text)).transpose()
    }

    /// Only the variables whose names start so.
    pub fn starting_with(&self, prefix: &str) -> Self {
        self.pairs().filter(|(name, _)| name.as_bytes().starts_with(prefix.as_bytes())).collect()
    }

    pub fn set(&mut self, name: &str, value: Option<&OsStr>) {
        self.places.retain(|(known, _)| self.bytes[known.clone()] != *name.as_bytes());
        if let Some(value) = value {
            self.push(name.as_ref(), value);
        }
    }
}

pub fn number(name: &str, text: &str) -> Result<usize> {
    let number = text.trim().parse().ok().filter(|&number| number <= LIMIT as usize);
    number.ok_or_else(|| {
        Error::variable(name, format!("is {}; it must be a whole number from 0 to {LIMIT}", quoted(text)))
    })
}
