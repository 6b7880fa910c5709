//! Kokkos' own settings, from its variables and from the `--kokkos-*` arguments that beat them.

use super::Command;
use crate::environ::{Environ, number};
use crate::error::{Error, Result};
use crate::job::Kokkos;
use crate::node::MOST_GPUS;
use crate::options::{Layer, Origin, Setting};
use crate::wording::quoted;

/// Kokkos' settings that mean to us what one of our options does.
const AS_OPTIONS: [(&str, &str); 3] =
    [("num-threads", "threads"), ("disable-warnings", "quiet"), ("print-configuration", "verbose")];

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

pub fn as_options(environ: &Environ, command: &Command) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    for (name, option) in AS_OPTIONS {
        if let Some((source, value)) = setting(name, environ, command) {
            let parsed = Setting::parse(option, Some(&value), &[])
                .map_err(|problem| Error::variable(&source, format!("sets {problem}")))?;
            layers.push(Layer::new(Origin::User(source), vec![parsed]));
        }
    }
    Ok(layers)
}

pub fn devices(environ: &Environ, command: &Command) -> Result<Kokkos> {
    const VISIBLE: &str = "KOKKOS_VISIBLE_DEVICES";
    let mut kokkos = Kokkos { ctest: environ.starting_with("CTEST_"), ..Kokkos::default() };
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
