//! The options in force: the user's and the site's in order of precedence, with the hardware that they name.
#![forbid(unsafe_code)]

use crate::discover::{Hardware, Topology};
use crate::error::{Error, Result};
use crate::failure::FailurePolicy;
use crate::job::Kokkos;
use crate::launchers::Nesting;
use crate::node::Node;
use crate::options::{
    Count, Head, Layer, NicVariable, OptionString, Options, Origin, Pin, Reach, Setting, Smt, View, Visible, Watch,
};
use crate::programs::{Command, kokkos};
use crate::site::{Site, Stage, Submission};

/// What the user asked for.
#[derive(Default)]
pub struct UserOptions {
    /// The head of the last option string.
    head: Option<Head>,
    /// Lowest first.
    layers: Vec<UserLayer>,
    is_for_script: bool,
    /// The one option that holds with `off`.
    pub unplaced_watch: Watch,
}

struct UserLayer {
    /// The preset is kept as a name until the site is known to be readable.
    preset: Option<String>,
    layer: Layer,
    reach: Reach,
}

/// Where the options are to hold.
pub struct Context<'a> {
    pub topology: &'a Topology,
    pub nesting: &'a Nesting,
    pub command: &'a Command,
    pub submission: &'a Submission,
    /// Read the adapters even if no option needs them.
    pub show_adapters: bool,
}

pub struct Resolved {
    pub node: Node,
    pub options: Options,
    pub kokkos: Kokkos,
    pub stage: Stage,
}

impl UserOptions {
    /// `string` is the value of `--cpu-config`. In a task that is already `placed`, the options that placed it go on.
    pub fn read(
        site: &Site,
        nesting: &Nesting,
        placed: bool,
        string: Option<&str>,
        flags: &[(String, String)],
    ) -> Result<Self> {
        let mut user = Self::default();
        if let Some(text) = string {
            user.add_string(site, text, "--cpu-config", Reach::Node)?;
        }
        // Switching off must work whatever else is wrong.
        if user.is_off() {
            return Ok(user);
        }
        let parent = nesting.parent.as_ref();
        match (nesting.inherited.users.get("CPU_CONFIG"), parent.is_some_and(|parent| parent.applied_variable)) {
            (Some(text), false) => user.add_string(site, &text, "CPU_CONFIG", Reach::Node)?,
            (Some(text), true) if !placed => user.add_string(site, &text, "CPU_CONFIG", Reach::Rank)?,
            _ => {}
        }
        if placed && let Some(lasting) = parent.and_then(|parent| parent.options.as_ref()) {
            user.add_string(site, lasting, "the outer placement", Reach::Rank)?;
        }
        for (name, value) in flags {
            let setting = Setting::parse(name, Some(value), &[]).map_err(Error::usage)?;
            let layer = Layer::new(Origin::User(format!("--{name}")), vec![setting]);
            user.layers.push(UserLayer { preset: None, layer, reach: Reach::Node });
        }
        Ok(user)
    }

    /// Adds a string that those before it beat.
    fn add_string(&mut self, site: &Site, text: &str, source: &str, reach: Reach) -> Result<()> {
        let OptionString { head, settings, .. } =
            site.parse(text).map_err(|problem| Error::usage(format!("{source}: {problem}")))?;
        let preset = if let Head::Preset(name) = &head { Some(name.clone()) } else { None };
        if head != Head::Off {
            self.layers
                .insert(0, UserLayer { preset, layer: Layer::new(Origin::User(source.into()), settings), reach });
        } else if let Some(watch) = settings.iter().rfind(|setting| setting.info.name == "watch" && self.head.is_none())
        {
            self.unplaced_watch = Watch::parse(&watch.value).map_err(Error::usage)?;
        }
        self.head.get_or_insert(head);
        Ok(())
    }

    /// For a batch script, which takes few of these options and of the site's.
    pub fn for_script(self) -> Self {
        Self { is_for_script: true, ..self }
    }

    pub fn is_off(&self) -> bool {
        self.head == Some(Head::Off)
    }

    pub fn has_asked(&self) -> bool {
        self.head.is_some()
    }

    /// Reads the node, and weighs these options against the site's. `policy` learns about `strict` as early as it can.
    pub fn resolve(&self, mut site: Site, context: &Context<'_>, policy: &mut FailurePolicy) -> Result<Resolved> {
        let mut early = defaults(policy.asked);
        for layer in site.defaults().chain(self.layers.iter().map(|user| &user.layer)) {
            early.apply(layer, Reach::Rank)?;
        }
        policy.strict = early.strict;
        site.check()?;
        policy.silent = !policy.asked && early.quiet;

        let environ = &context.nesting.inherited.users;
        let kokkos = if self.is_for_script { Kokkos::default() } else { kokkos::devices(environ, context.command)? };
        let as_options = if policy.asked { kokkos::as_options(environ, context.command)? } else { Vec::new() };
        let users = self.spelt_out(&site, as_options)?;
        let hardware = Hardware::read(context.topology)?;
        let rules = site.matching(&hardware, context.submission)?;

        let mut options = defaults(policy.asked);
        // What is placed inside a view counts on seeing only its own share.
        if context.topology.folder().is_some_and(|files| files.is_in_view) {
            options.view = View::Share;
        }
        let site_reach = if context.nesting.parent.is_some() { Reach::Rank } else { Reach::Node };
        let furthest = if self.is_for_script { Reach::Script } else { Reach::Node };
        for rule in &rules {
            options.apply(&rule.layer, site_reach.min(furthest))?;
        }
        for (layer, reach) in &users {
            options.apply(layer, furthest.min(*reach))?;
        }
        (policy.strict, policy.silent) = (options.strict, !policy.asked && options.quiet);
        options.preset = self.layers.iter().rev().find_map(|user| user.preset.clone());
        options.rules = rules.iter().filter_map(|rule| rule.name.clone()).collect();
        read_named_hardware(&mut options, &hardware, context.show_adapters)?;
        Ok(Resolved { node: hardware.node, options, kokkos, stage: Stage::of(&rules) })
    }

    /// The user's layers with their presets spelt out, above those that stand for Kokkos' settings.
    fn spelt_out(&self, site: &Site, kokkos: Vec<Layer>) -> Result<Vec<(Layer, Reach)>> {
        let mut layers: Vec<(Layer, Reach)> = kokkos.into_iter().map(|layer| (layer, Reach::Rank)).collect();
        for UserLayer { preset, layer, reach } in &self.layers {
            if let Some(name) = preset {
                let named = |error: Error| Error::usage(format!("{}: {error}", layer.origin));
                layers.push((site.preset(name).map_err(named)?, *reach));
            }
            layers.push((layer.clone(), *reach));
        }
        Ok(layers)
    }
}

/// What holds unless the site or the user says otherwise. A job that did not ask gets nothing that could break a
/// working program, and a count of threads that leaves `nproc` as it was.
fn defaults(asked: bool) -> Options {
    if asked {
        return Options::default();
    }
    Options {
        visible: Some(Visible::Keep),
        xla: Count::Off,
        pin: Pin::Off,
        smt: Smt::On,
        quiet: true,
        ..Options::default()
    }
}

fn read_named_hardware(options: &mut Options, hardware: &Hardware<'_>, show_adapters: bool) -> Result<()> {
    if show_adapters || options.nic != NicVariable::None {
        options.nics = hardware.nics()?.to_vec();
    }
    if let Some(subset) = &options.subset {
        let structure = hardware.structure()?;
        let levels = subset.items.iter().map(|item| item.level);
        options.subset_domains = levels.map(|level| (level, level.domains(&hardware.node, &structure))).collect();
    }
    Ok(())
}
