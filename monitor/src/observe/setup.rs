//! Who started a running process, as its variables tell it.

use cpu_config::job::record;
use cpu_config::launchers::{Identity, LAUNCHERS, Launcher, Nesting, slurm};

use crate::observation::{LauncherTraits, Position, Recorded, Setup};

const WITHOUT_LAUNCHER: &str = "start the program with launch --, or several copies with launch -n";

/// The launcher's and the placement's part of a [`Setup`].
pub fn setup(identity: Option<&Identity>, nesting: &Nesting) -> Setup {
    let launcher = identity.and_then(|identity| identity.launcher);
    let is_placed = identity.is_some_and(|identity| identity.placed);
    let position = identity.map(|identity| Position { rank: identity.rank, size: identity.size });
    // To its program, each task of a farm is rank 0 of 1.
    let slot = || {
        let rank = nesting.inherited.users.number(record::SLOT).ok()??;
        Some(Position { rank, size: nesting.seen_value(record::SLOTS)?.parse().ok()? })
    };
    let position = is_placed.then(slot).flatten().or(position);
    let environ = &nesting.inherited.users;
    let placement = is_placed.then(|| recorded(nesting)).flatten();
    let has_fellows = identity.is_some_and(|identity| identity.size > 1) || crate::slurm::has_other_nodes(environ);
    let may_spin = has_fellows && LAUNCHERS.iter().any(|launcher| launcher.rank_variable(environ).is_some());
    let traits = |launcher: &Launcher| LauncherTraits {
        name: Some(launcher.name),
        advice: launcher.advice,
        takes_options: launcher.takes_options,
        unbinding: launcher.unbinding,
        may_spin,
    };
    let without =
        LauncherTraits { advice: WITHOUT_LAUNCHER, takes_options: true, may_spin, ..LauncherTraits::default() };
    let recorded_options = || Some(nesting.seen_value(record::USERS_OPTIONS).unwrap_or("auto").to_owned());
    // A batch script has no record.
    let submitted = || slurm::submitted_options(environ).filter(|options| !options.starts_with("off"));
    Setup {
        position: position.filter(|_| is_placed || launcher.is_some()),
        launcher: launcher.map_or(without, traits),
        options: if placement.is_some() { recorded_options() } else { submitted() },
        placement,
        ..Setup::default()
    }
}

fn recorded(nesting: &Nesting) -> Option<Recorded> {
    let fact = |name: &str| nesting.inherited.users.get(&record::fact_variable(name));
    let word = |name: &str| nesting.seen_value(name).map(str::to_owned);
    Some(Recorded {
        cpus: fact("cpus")?.parse().ok()?,
        role: fact("role").map(Into::into),
        site_options: word(record::SITES_OPTIONS).unwrap_or_else(|| "auto".into()),
        kept_for: word(record::KEPT_FOR).map(|cause| cause.replace('_', " ")),
        is_booked: word(record::BOOKED).is_some(),
        is_slot: word(record::SLOTS).is_some(),
    })
}
