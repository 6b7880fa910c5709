//! What is worth trying for this command on this node.

#[cfg(test)]
mod tests;

use cpu_config::discover::Topology;
use cpu_config::environ::Environ;
use cpu_config::ids::CpuSet;
use cpu_config::mps::Control;
use cpu_config::options::View;
use cpu_config::options::{Head, OptionString};
use cpu_config::site::Site;
use cpu_config::{Decision, Placement, Request};
use itertools::Itertools;

use super::allocation::Allocation;
use super::arguments::Variation;
use super::line::{CORES, Line, RANKS};
use super::trial::Candidate;
use crate::Result;

const MOST_CANDIDATES: usize = 256;
/// `--vary` takes this name for the word that an option string starts with.
const PRESET: &str = "preset";
/// These variables spell out the options for a nested launch, and so differ between equal plans.
const RECORDS: [&str; 4] = ["CPU_CONFIG_OPTIONS", "CPU_CONFIG_SEEN", "CPU_CONFIG_SET", "CPU_CONFIG_NARROWED"];

/// A candidate, ready to be run.
pub struct Entry {
    pub candidate: Candidate,
    pub line: Line,
    /// How many cores the candidate's ranks hold on all nodes.
    pub cores: usize,
}

pub struct Chooser<'a> {
    line: &'a Line,
    allocation: &'a Allocation,
    /// The variables that the trials inherit.
    environ: &'a Environ,
    site: Site,
    /// The user's own `CPU_CONFIG`, which every candidate builds on.
    base: OptionString,
    /// The node to plan for, if it is not this one.
    topology: fn() -> Option<Topology>,
}

/// Half, a quarter and an eighth of a count, as far as `steps` allows, and then 1.
fn fewer(count: usize, steps: usize) -> Vec<usize> {
    let halves = (1..=3).map(|step| count >> step).chain([1]);
    halves.filter(|fewer| (1..count).contains(fewer)).dedup().take(steps).collect()
}

/// All that the ranks would notice of a plan.
fn fingerprint(placement: &Placement) -> String {
    let of_rank = |rank: cpu_config::decide::Rank| {
        let variables = placement.variables(rank.local_rank).into_iter();
        let variables = variables.filter(|variable| !RECORDS.contains(&variable.name.as_str()));
        let variables = variables.map(|variable| (variable.name, variable.value)).sorted().collect_vec();
        let hides_cpus = placement.decision().options().view == View::Share && rank.cpus != placement.node().cpus;
        format!("{rank:?} {variables:?} {hides_cpus} {}", placement.needs_mps_daemon(rank.local_rank))
    };
    placement.ranks().into_iter().map(of_rank).join("\n")
}

impl<'a> Chooser<'a> {
    pub fn new(line: &'a Line, allocation: &'a Allocation, environ: &'a Environ) -> Result<Self> {
        let site = Site::for_wrapper(environ);
        let own = site.option_string(&environ.get("CPU_CONFIG").unwrap_or("auto".into()));
        let own = own.map_err(|error| format!("CPU_CONFIG: {error}"))?;
        let base = if own.head == Head::Off { own.with_head_of(&OptionString::default()) } else { own };
        Ok(Self { line, allocation, environ, site, base, topology: || None })
    }

    /// The baseline, and then the candidates from the plainest on. Of those with equal plans, only the first is kept.
    pub fn choose(&self, vary: &[Variation], ranks: &[usize]) -> Result<Vec<Entry>> {
        let counts = self.rank_counts(ranks)?;
        let varied = self.varied(vary, counts.len())?;
        let options_for =
            |&ranks: &Option<usize>| if vary.is_empty() { self.usual(ranks, counts.len() > 1) } else { varied.clone() };
        let wishes = counts.iter().flat_map(|ranks| {
            options_for(ranks).into_iter().map(|options| Candidate { options, ranks: *ranks }).enumerate()
        });

        let mut entries = vec![self.entry(Candidate { options: Candidate::OFF.into(), ranks: counts[0] })];
        let (mut plans, mut refusals) = (Vec::new(), Vec::new());
        for (_, candidate) in wishes.sorted_by_key(|(place, _)| *place) {
            let mut entry = self.entry(candidate);
            match self.plan(&entry) {
                Ok(placement) => {
                    let plan = (entry.candidate.ranks, fingerprint(&placement));
                    let cpus: CpuSet = placement.ranks().iter().map(|rank| &rank.cpus).collect();
                    let held = placement.node().cores_of(&cpus).count();
                    entry.cores = entry.cores.min(held * self.allocation.nodes);
                    if !plans.contains(&plan) {
                        plans.push(plan);
                        entries.push(entry);
                    }
                }
                Err(error) => refusals.push(format!("{} cannot be tried: {error}", entry.candidate)),
            }
        }
        if entries.len() == 1 {
            return Err(refusals.swap_remove(0).into());
        }
        if !vary.is_empty() {
            for refusal in refusals {
                log::warn!("{refusal}");
            }
        }
        Ok(entries)
    }

    fn rank_counts(&self, ranks: &[usize]) -> Result<Vec<Option<usize>>> {
        match (self.line.has(RANKS), ranks) {
            (false, []) => Ok(vec![None]),
            (false, _) => {
                Err(format!("--ranks needs {RANKS} in the command, as in srun -n{RANKS} -c{CORES} ./app").into())
            }
            (true, []) => Ok(self.allocation.natural_ranks().into_iter().map(Some).collect()),
            (true, _) if ranks.len() > MOST_CANDIDATES / 8 => {
                Err(format!("--ranks takes at most {} counts", MOST_CANDIDATES / 8).into())
            }
            (true, _) => Ok(ranks.iter().copied().map(Some).collect()),
        }
    }

    /// The user's own option string with some changes, each an option or [`PRESET`] and its value.
    fn changed(&self, changes: &[(&str, &str)]) -> Result<OptionString> {
        let mut string = self.base.clone();
        for &(option, value) in changes {
            string = match option {
                PRESET => string.with_head_of(&self.site.option_string(value)?),
                _ => string.with(OptionString::setting(&format!("{option}={value}"))?),
            };
        }
        Ok(string)
    }

    /// Every combination of the values of `--vary`.
    fn varied(&self, vary: &[Variation], rank_counts: usize) -> Result<Vec<String>> {
        if let Some(option) = vary.iter().map(|variation| &variation.option).duplicates().next() {
            return Err(
                format!("--vary names {option} twice; give all its values at once, as in {option}=A/B/C").into()
            );
        }
        let combinations =
            vary.iter().fold(rank_counts, |count, variation| count.saturating_mul(variation.values.len()));
        if combinations > MOST_CANDIDATES {
            return Err(format!("--vary and --ranks make {combinations} candidates, and the limit is {MOST_CANDIDATES}; try fewer values").into());
        }
        let changes = vary
            .iter()
            .map(|Variation { option, values }| values.iter().map(|value| (option.as_str(), value.as_str())));
        let string = |changes: Vec<(&str, &str)>| match self.changed(&changes) {
            Ok(string) if string.head == Head::Off => {
                Err("--vary: off is the baseline, which always runs; leave it out".into())
            }
            Ok(string) => Ok(string.to_string()),
            Err(error) => Err(format!("--vary: {error}; write / between the values to try").into()),
        };
        changes.multi_cartesian_product().map(string).collect()
    }

    /// One change at a time, the likeliest gains first. Where the ranks vary, their number already varies the threads.
    fn usual(&self, ranks: Option<usize>, ranks_vary: bool) -> Vec<String> {
        let allocation = self.allocation;
        let cores = allocation.cores_under(&allocation.fill(self.line, ranks, allocation.cores), ranks);
        let steps = if ranks_vary { 1 } else { 4 };
        let threads = fewer(cores / allocation.ranks_per_node(ranks), steps);
        let has_several_cores = !threads.is_empty();
        let has_several_numa_nodes = allocation.node.numa_of(&allocation.cpus).len() > 1;

        let mut options = vec![self.base.to_string()];
        let mut add = |matters: bool, option: &str, value: &str| {
            if matters && let Ok(string) = self.changed(&[(option, value)]) {
                options.push(string.to_string());
            }
        };
        let shares_gpus = (1..allocation.ranks_per_node(ranks)).contains(&allocation.gpus);
        add(shares_gpus && Control::find(self.environ).is_some(), "mps", "on");
        add(shares_gpus && self.base.value("mps") == Some("on"), "mps", "off");
        // A preset of the user's own stays.
        let is_auto = self.base.head == Head::Auto;
        add(is_auto && has_several_cores, PRESET, "pool");
        add(is_auto, PRESET, "fit");
        add(!is_auto, "view", "share");
        add(allocation.has_smt(), "smt", "on");
        for count in threads {
            add(true, "threads", &count.to_string());
        }
        add(has_several_cores, "pin", "on");
        add(has_several_cores, "pin", "off");
        add(has_several_cores, "helpers", "1");
        add(has_several_numa_nodes, "mem", "interleave");
        add(has_several_numa_nodes, "mem", "bind");
        add(allocation.has_smt(), "smt", "off");
        for count in fewer(cores / self.placed_ranks(ranks).unwrap_or(1), steps) {
            add(true, "cores", &count.to_string());
        }
        options
    }

    /// How many ranks a launcher starts on a node. Any other command is placed as one, whatever it does with `{ranks}`.
    fn placed_ranks(&self, ranks: Option<usize>) -> Option<usize> {
        self.line.launcher().map(|_| self.allocation.ranks_per_node(ranks))
    }

    fn value(&self, candidate: &Candidate, option: &str) -> Option<String> {
        self.site.option_string(&candidate.options).ok()?.value(option).map(str::to_owned)
    }

    fn entry(&self, candidate: Candidate) -> Entry {
        // `{cores}` follows a candidate's own count.
        let own_count = self.value(&candidate, "cores").and_then(|cores| cores.parse::<usize>().ok());
        let per_node = own_count.map(|cores| cores.saturating_mul(self.placed_ranks(candidate.ranks).unwrap_or(1)));
        let cores = per_node.map_or(self.allocation.cores, |cores| cores.min(self.allocation.cores));
        let line = self.allocation.fill(self.line, candidate.ranks, cores);
        let cores = self.allocation.cores_under(&line, candidate.ranks) * self.allocation.nodes;
        Entry { candidate, line, cores }
    }

    fn plan(&self, entry: &Entry) -> Result<Box<Placement>> {
        let Allocation { node, cpus, nodes, .. } = self.allocation;
        let mut environ = self.environ.clone();
        environ.set("CPU_CONFIG", Some(entry.candidate.options.as_ref()));
        let mut request = Request {
            environ,
            command: entry.line.program().to_vec(),
            ranks: self.placed_ranks(entry.candidate.ranks),
            topology: (self.topology)(),
            ..Request::default()
        };
        // Which cores Slurm will pick for a smaller step is not known, so the first ones stand for them.
        let step: CpuSet = node.cores_of(cpus).take(entry.cores / nodes).collect();
        if entry.line.launcher() == Some("srun")
            && !cpus.is_subset(&step)
            && self.value(&entry.candidate, "cpus").is_none()
        {
            request.flags.push(("cpus".into(), step.intersection(cpus).to_string()));
        }
        match request.decide()? {
            Decision::Place(placement) => Ok(placement),
            Decision::Unplaced(error) => Err(error.into()),
            Decision::Off => Err("it switches placement off".into()),
        }
    }
}
