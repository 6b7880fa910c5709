//! Who started a running process, as its variables tell it.

use super::{Identity, Launcher, Nesting};
use crate::audit::{LauncherTraits, Position, Recorded, Setup};
use crate::job::record;

const WITHOUT_LAUNCHER: &str = "start the program with launch --, or several copies with launch -n";

/// The launcher's and the placement's part of a [`Setup`].
pub(crate) fn setup(identity: Option<&Identity>, nesting: &Nesting) -> Setup {
    let launcher = identity.and_then(|identity| identity.launcher);
    let is_placed = identity.is_some_and(|identity| identity.placed);
    let position = identity.map(|identity| Position { rank: identity.rank, size: identity.size });
    // To its program, each task of a farm is rank 0 of 1.
    let slot = || {
        let rank = nesting.inherited.users.number(record::SLOT).ok()??;
        Some(Position { rank, size: nesting.seen_value(record::SLOTS)?.parse().ok()? })
    };
    let position = is_placed.then(slot).flatten().or(position);
    let traits = |launcher: &Launcher| LauncherTraits {
        name: Some(launcher.name),
        advice: launcher.advice,
        takes_options: launcher.takes_options,
        unbinding: launcher.unbinding,
    };
    let without = LauncherTraits { advice: WITHOUT_LAUNCHER, takes_options: true, ..LauncherTraits::default() };
    Setup {
        position: position.filter(|_| is_placed || launcher.is_some()),
        launcher: launcher.map_or(without, traits),
        placement: is_placed.then(|| recorded(nesting)).flatten(),
        ..Setup::default()
    }
}

/// A placement by an earlier release has recorded only the options that last.
fn recorded(nesting: &Nesting) -> Option<Recorded> {
    let environ = &nesting.inherited.users;
    let word = |name: &str| nesting.seen_value(name).map(str::to_owned);
    let options = word(record::USERS_OPTIONS).or_else(|| nesting.parent.as_ref()?.options.clone());
    Some(Recorded {
        cpus: environ.get(&record::fact_variable("cpus"))?.parse().ok()?,
        options: options.unwrap_or_else(|| "auto".into()),
        site_options: word(record::SITES_OPTIONS).unwrap_or_else(|| "auto".into()),
        kept_for: word(record::KEPT_FOR).map(|cause| cause.replace('_', " ")),
        is_booked: word(record::BOOKED).is_some(),
        is_slot: word(record::SLOTS).is_some(),
    })
}
