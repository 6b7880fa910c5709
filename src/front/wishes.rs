//! Gathering the options of the user and the site, in order of precedence.

use super::Stakes;
use crate::discover::Hardware;
use crate::error::{Error, Result};
use crate::job::outer::Outer;
use crate::job::{Command, Kokkos};
use crate::options::{Enable, Head, Layer, NicVariable, OptionString, Options, Origin, Reach, Setting, Site};

/// What the user asked for.
pub(super) struct Wishes {
    /// The head of the last option string.
    head: Option<Head>,
    /// Lowest first. A preset stands as its name until the site is known to be readable.
    layers: Vec<(Option<String>, Layer, Reach)>,
    /// How far the site's options still reach.
    site_reach: Reach,
}

/// The options in force, and what went into them.
pub(super) struct Resolved {
    pub(super) options: Options,
    pub(super) preset: Option<String>,
    pub(super) rules: Vec<String>,
    pub(super) enable: Enable,
}

impl Wishes {
    /// `string` is the value of `--cpu-config`. In a task that is already `placed`, the options that placed it go on.
    pub(super) fn read(outer: &Outer, placed: bool, string: Option<&str>, flags: &[(String, String)]) -> Result<Self> {
        let site_reach = if outer.is_inside_placement() { Reach::Rank } else { Reach::Node };
        let mut wishes = Self { head: None, layers: Vec::new(), site_reach };
        // Switching off must work whatever else is wrong.
        if string.is_some_and(|text| OptionString::parse(text).is_ok_and(|string| string.head == Head::Off)) {
            return Ok(Self { head: Some(Head::Off), ..wishes });
        }
        if let Some(lasting) = outer.options().filter(|_| placed) {
            wishes.add_string(&lasting, "the outer placement", Reach::Rank)?;
        }
        match (outer.users.get("CPU_CONFIG"), outer.has_applied_variable()) {
            (Some(text), false) => wishes.add_string(&text, "CPU_CONFIG", Reach::Node)?,
            (Some(text), true) if !placed => wishes.add_string(&text, "CPU_CONFIG", Reach::Rank)?,
            _ => {}
        }
        if let Some(text) = string {
            wishes.add_string(text, "--cpu-config", Reach::Node)?;
        }
        for (name, value) in flags {
            let setting = Setting::parse(name, Some(value), &[]).map_err(Error::usage)?;
            wishes.layers.push((None, Layer::new(Origin::User(format!("--{name}")), vec![setting]), Reach::Node));
        }
        Ok(wishes)
    }

    fn add_string(&mut self, text: &str, source: &str, reach: Reach) -> Result<()> {
        let OptionString { head, settings } =
            OptionString::parse(text).map_err(|problem| Error::usage(format!("{source}: {problem}")))?;
        let preset = if let Head::Preset(name) = &head { Some(name.clone()) } else { None };
        if head != Head::Off {
            self.layers.push((preset, Layer::new(Origin::User(source.into()), settings), reach));
        }
        self.head = Some(head);
        Ok(())
    }

    pub(super) fn is_off(&self) -> bool {
        self.head == Some(Head::Off)
    }

    pub(super) fn has_asked(&self) -> bool {
        self.head.is_some()
    }

    /// Whether options that have not been applied yet would change a rank's CPUs.
    pub(super) fn reshapes(&self) -> bool {
        let fresh =
            self.layers.iter().filter(|(_, _, reach)| *reach == Reach::Node).flat_map(|(_, layer, _)| &layer.settings);
        fresh.into_iter().any(|setting| ["cpus", "reserve", "subset", "cores", "smt"].contains(&setting.info.name))
    }

    /// Fails if the site's configuration is broken, having first learnt from the rest whether that is fatal.
    pub(super) fn check(&self, site: &mut Site, stakes: &mut Stakes) -> Result<()> {
        let mut early = Options::default();
        for layer in site.defaults().chain(self.layers.iter().map(|(_, layer, _)| layer)) {
            early.apply(layer, Reach::Rank)?;
        }
        stakes.strict = early.strict;
        site.check()
    }

    /// The user's layers with their presets spelt out.
    pub(super) fn spelt_out(&self, site: &Site) -> Result<Vec<(Layer, Reach)>> {
        let mut layers = Vec::new();
        for (preset, layer, reach) in &self.layers {
            if let Some(name) = preset {
                layers.push((site.preset(name)?, *reach));
            }
            layers.push((layer.clone(), *reach));
        }
        Ok(layers)
    }
}

/// The user's wishes with everything that is needed to weigh them against the site's.
pub(super) struct Sources<'a> {
    wishes: &'a Wishes,
    site: &'a Site,
    partition: String,
    users: Vec<(Layer, Reach)>,
    pub(super) kokkos: Kokkos,
}

impl<'a> Sources<'a> {
    pub(super) fn new(wishes: &'a Wishes, site: &'a Site, outer: &Outer, command: &Command) -> Result<Self> {
        let kokkos = Kokkos::read(&outer.users, command)?;
        let mut users: Vec<(Layer, Reach)> = kokkos.layers.iter().map(|layer| (layer.clone(), Reach::Rank)).collect();
        users.extend(wishes.spelt_out(site)?);
        Ok(Self { wishes, site, partition: partition(outer), users, kokkos })
    }

    pub(super) fn resolve(
        &self,
        hardware: &Hardware<'_>,
        show_adapters: bool,
        stakes: &mut Stakes,
    ) -> Result<Resolved> {
        let mut options = Options::default();
        if !stakes.asked {
            // Both can break a program that works.
            let careful = OptionString::parse("auto,visible=keep,xla=off").map_err(Error::Panic)?.settings;
            options.apply(
                &Layer::new(Origin::Site("the defaults for a job that did not ask".into()), careful),
                Reach::Node,
            )?;
        }
        let rules = self.site.matching(hardware, &self.partition)?;
        for rule in &rules {
            options.apply(&rule.layer, self.wishes.site_reach)?;
        }
        for (layer, reach) in &self.users {
            options.apply(layer, *reach)?;
        }
        stakes.strict = options.strict;
        if show_adapters || options.nic != NicVariable::None {
            options.nics = hardware.nics()?.to_vec();
        }
        if let Some(subset) = &options.subset {
            let structure = hardware.structure()?;
            let domains = |level: crate::options::subset::Level| (level, level.domains(&hardware.node, &structure));
            options.subset_domains = subset.items.iter().map(|item| domains(item.level)).collect();
        }
        Ok(Resolved {
            options,
            preset: self.wishes.layers.iter().rev().find_map(|(preset, ..)| preset.clone()),
            rules: rules.iter().filter_map(|rule| rule.name.clone()).collect(),
            enable: rules.iter().rev().find_map(|rule| rule.enable).unwrap_or_default(),
        })
    }
}

pub(super) fn partition(outer: &Outer) -> String {
    outer.users.get("SLURM_JOB_PARTITION").unwrap_or_default().into_owned()
}
