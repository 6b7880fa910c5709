//! What the user has told Kokkos, directly or through CTest, about which GPU to use.

use super::Entry;
use crate::environ::Environ;
use crate::error::{Error, Result};
use crate::wording::count;

const VISIBLE: &str = "KOKKOS_VISIBLE_DEVICES";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kokkos {
    /// Where the device id came from, and its value: an index into the visible devices.
    pub device: Option<(String, usize)>,
    /// Indexes into what the vendor's runtime shows.
    pub visible: Option<Vec<usize>>,
    pub random: bool,
    /// CTest's variables. Whether they must make sense depends on the options and on the count of ranks.
    pub ctest: Environ,
}

impl Kokkos {
    /// An argument cannot be rewritten as a variable can, so the list that it indexes must stay as it is.
    pub fn has_device_argument(&self) -> bool {
        self.device.as_ref().is_some_and(|(source, _)| source.starts_with("--"))
    }

    /// The devices that Kokkos counts, given those that the vendor's runtime shows.
    pub fn devices(&self, shown: &[Entry]) -> Result<Vec<Entry>> {
        let Some(indexes) = &self.visible else { return Ok(shown.to_vec()) };
        indexes.iter().map(|&index| pick(shown, index, VISIBLE)).collect()
    }

    /// The devices that Kokkos may choose from.
    pub fn choices(&self, shown: &[Entry]) -> Result<Vec<Entry>> {
        let mut choices: Vec<Entry> = Vec::new();
        for device in self.devices(shown)? {
            if !choices.contains(&device) {
                choices.push(device);
            }
        }
        match &self.device {
            Some((source, index)) => Ok(vec![pick(&self.devices(shown)?, *index, source)?]),
            None => Ok(choices),
        }
    }
}

pub fn pick(entries: &[Entry], index: usize, source: &str) -> Result<Entry> {
    entries.get(index).cloned().ok_or_else(|| {
        Error::variable(
            source,
            format!(
                "names device {index}, but it counts from 0 and has {} to choose from",
                count(entries.len(), "GPU")
            ),
        )
    })
}
