//! Kokkos' own settings, from its variables and from the `--kokkos-*` arguments that beat them.

use super::environ::number;
use super::visible::Entry;
use super::{Command, Environ};
use crate::error::{Error, Result};
use crate::options::{Layer, MOST_GPUS, Origin, Setting};
use crate::wording::{count, quoted};

const VISIBLE: &str = "KOKKOS_VISIBLE_DEVICES";

/// Kokkos' settings that mean to us what one of our options does.
const AS_OPTIONS: [(&str, &str); 3] =
    [("num-threads", "threads"), ("disable-warnings", "quiet"), ("print-configuration", "verbose")];

#[derive(Clone, Debug, Default)]
pub(crate) struct Kokkos {
    /// Where the device id came from, and its value: an index into the visible devices.
    pub(crate) device: Option<(String, usize)>,
    /// Indexes into what the vendor's runtime shows.
    pub(crate) visible: Option<Vec<usize>>,
    pub(crate) random: bool,
    pub(crate) layers: Vec<Layer>,
}

/// Where a setting such as `device-id` was given, and its value. The last argument wins.
fn setting(name: &str, environ: &Environ, command: &Command) -> Option<(String, String)> {
    let flag = format!("--kokkos-{name}");
    let argument =
        command.0.iter().skip(1).rev().find_map(|argument| match argument.to_str()?.strip_prefix(&flag)? {
            "" => Some("true"),
            rest => rest.strip_prefix('='),
        });
    let variable = format!("KOKKOS_{}", name.to_ascii_uppercase().replace('-', "_"));
    argument
        .map(|value| (flag.clone(), value.to_owned()))
        .or_else(|| Some((variable.clone(), environ.get(&variable)?.into_owned())))
}

impl Kokkos {
    pub(crate) fn read(environ: &Environ, command: &Command) -> Result<Self> {
        let mut kokkos = Self::default();
        for (name, option) in AS_OPTIONS {
            if let Some((source, value)) = setting(name, environ, command) {
                let parsed = Setting::parse(option, Some(&value), &[])
                    .map_err(|problem| Error::variable(&source, format!("sets {problem}")))?;
                kokkos.layers.push(Layer::new(Origin::User(source), vec![parsed]));
            }
        }
        if let Some((source, value)) = setting("device-id", environ, command) {
            kokkos.device = Some((source.clone(), number(&source, &value)?));
        }
        if let Some(list) = environ.get(VISIBLE) {
            kokkos.visible =
                Some(list.split(',').take(MOST_GPUS).map(|index| number(VISIBLE, index)).collect::<Result<_>>()?);
        }
        kokkos.random = match setting("map-device-id-by", environ, command) {
            Some((source, value)) if value != "random" && value != "mpi_rank" => {
                return Err(Error::variable(source, format!("is {}; use mpi_rank or random", quoted(&value))));
            }
            found => found.is_some_and(|(_, value)| value == "random") && kokkos.device.is_none(),
        };
        Ok(kokkos)
    }

    /// An argument cannot be rewritten as a variable can, so the list that it indexes must stay as it is.
    pub(crate) fn has_device_argument(&self) -> bool {
        self.device.as_ref().is_some_and(|(source, _)| source.starts_with("--"))
    }

    /// The devices that Kokkos counts, given those that the vendor's runtime shows.
    pub(crate) fn devices(&self, shown: &[Entry]) -> Result<Vec<Entry>> {
        let Some(indexes) = &self.visible else { return Ok(shown.to_vec()) };
        indexes.iter().map(|&index| pick(shown, index, VISIBLE)).collect()
    }

    /// The devices that Kokkos may choose from.
    pub(super) fn choices(&self, shown: &[Entry]) -> Result<Vec<Entry>> {
        let mut choices: Vec<Entry> = Vec::new();
        for device in self.devices(shown)? {
            if !choices.contains(&device) {
                choices.push(device);
            }
        }
        self.device
            .as_ref()
            .map_or(Ok(choices), |(source, index)| Ok(vec![pick(&self.devices(shown)?, *index, source)?]))
    }
}

pub(super) fn pick(entries: &[Entry], index: usize, source: &str) -> Result<Entry> {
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
