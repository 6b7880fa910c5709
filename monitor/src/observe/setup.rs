//! Who started a running process, as its variables tell it.

use cpu_config::job::record;
use cpu_config::launchers::{self, Identity, LAUNCHERS, Nesting, slurm};
use cpu_config::options::OptionString;
use cpu_config::site::Site;

use crate::observation::{LauncherTraits, Position, Recorded, Setup};

/// The launcher's and the placement's part of a [`Setup`].
pub fn setup(identity: Option<&Identity>, nesting: &Nesting, site: &Site) -> Setup {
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
    // A batch script has no record.
    let recorded_options =
        placement.as_ref().map(|_| nesting.seen_value(record::USERS_OPTIONS).unwrap_or("auto").into());
    let text = recorded_options.or_else(|| slurm::submitted_options(environ));
    // The plugin may have a site file, and so presets, that the wrapper does not know.
    let known = |text: String| site.option_string(&text).ok().or_else(|| OptionString::parse(&text).ok());
    let world = |identity: &Identity| {
        let world = launchers::world(identity, environ)?;
        Some(Position { rank: world.first_rank + identity.rank, size: world.size? })
    };
    Setup {
        world: identity.and_then(world),
        position: if is_placed || launcher.is_some() { position } else { None },
        launcher: LauncherTraits::new(launcher, may_spin),
        lacks_process_manager: !launchers::has_process_manager(environ),
        options: text.and_then(known),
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
        site_options: word(record::SITES_OPTIONS).and_then(|text| OptionString::parse(&text).ok()).unwrap_or_default(),
        kept_for: word(record::KEPT_FOR).map(|cause| cause.replace('_', " ")),
        is_booked: word(record::BOOKED).is_some(),
        is_slot: word(record::SLOTS).is_some(),
    })
}
