//! What is worth trying for this command on this node.

#[cfg(test)]
mod tests;

use std::ffi::OsString;

use cpu_config::discover::Topology;
use cpu_config::environ::Environ;
use cpu_config::ids::CpuSet;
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
/// These spell out the options for a nested launch, and so differ between equal plans.
const RECORDS: [&str; 4] = ["CPU_CONFIG_OPTIONS", "CPU_CONFIG_SEEN", "CPU_CONFIG_SET", "CPU_CONFIG_NARROWED"];

/// A candidate, ready to be run.
pub struct Entry {
    pub candidate: Candidate,
    pub line: Line,
    /// How many cores its ranks hold on all nodes.
    pub cores: usize,
}

pub struct Chooser<'a> {
    pub line: &'a Line,
    pub allocation: &'a Allocation,
    /// The variables that the trials inherit.
    pub variables: &'a [(OsString, OsString)],
    /// The node to plan for, if it is not this one.
    pub topology: fn() -> Option<Topology>,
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
        let hides_cpus = placement.has_view() && rank.cpus != placement.node().cpus;
        format!("{rank:?} {variables:?} {hides_cpus}")
    };
    placement.ranks().into_iter().map(of_rank).join("\n")
}

impl Chooser<'_> {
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
        refusals.iter().filter(|_| !vary.is_empty()).for_each(|refusal| log::warn!("{refusal}"));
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

    /// The first word and the other options of the user's own `CPU_CONFIG`, which every candidate builds on.
    fn base(&self) -> (String, Vec<String>) {
        let own =
            self.variables.iter().find(|(name, _)| name == "CPU_CONFIG").map(|(_, value)| value.to_string_lossy());
        let own = own.unwrap_or_default();
        let mut parts = own.split(',').map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned);
        let head = parts.next().filter(|head| !head.eq_ignore_ascii_case(Candidate::OFF));
        (head.unwrap_or("auto".into()), parts.collect())
    }

    /// The user's own option string with some changes, each an option or [`PRESET`] and its value.
    fn changed(&self, changes: &[(&str, &str)]) -> String {
        let (head, mut settings) = self.base();
        settings.retain(|setting| changes.iter().all(|(option, _)| setting.split('=').next() != Some(option)));
        let (presets, options): (Vec<_>, Vec<_>) = changes.iter().partition(|(option, _)| *option == PRESET);
        settings.extend(options.iter().map(|&&(option, value): &&(&str, &str)| format!("{option}={value}")));
        let head = presets.last().map_or(head.as_str(), |(_, preset)| preset);
        [head].into_iter().chain(settings.iter().map(String::as_str)).join(",")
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
        let site = Site::for_wrapper(&self.variables.iter().cloned().collect());
        site.check_option_string(&self.changed(&[])).map_err(|error| format!("CPU_CONFIG: {error}"))?;
        let changes = vary
            .iter()
            .map(|Variation { option, values }| values.iter().map(|value| (option.as_str(), value.as_str())));
        let strings = changes.multi_cartesian_product().map(|changes| self.changed(&changes)).collect_vec();
        for string in &strings {
            if string.split(',').next().is_some_and(|head| head.eq_ignore_ascii_case(Candidate::OFF)) {
                return Err("--vary: off is the baseline, which always runs; leave it out".into());
            }
            site.check_option_string(string)
                .map_err(|error| format!("--vary: {error}; write / between the values to try"))?;
        }
        Ok(strings)
    }

    /// One change at a time, the likeliest gains first. Where the ranks vary, their number already varies the threads.
    fn usual(&self, ranks: Option<usize>, ranks_vary: bool) -> Vec<String> {
        let allocation = self.allocation;
        let cores = allocation.cores_under(&allocation.fill(self.line, ranks, allocation.cores), ranks);
        let steps = if ranks_vary { 1 } else { 4 };
        let threads = fewer(cores / allocation.ranks_per_node(ranks), steps);
        let has_several_cores = !threads.is_empty();
        let has_several_numa_nodes = allocation.node.numa_of(&allocation.cpus).len() > 1;

        let mut options = vec![self.changed(&[])];
        let mut add = |matters: bool, option: &str, value: &str| {
            options.extend(matters.then(|| self.changed(&[(option, value)])));
        };
        // A preset of the user's own stays.
        let is_auto = self.base().0.eq_ignore_ascii_case("auto");
        add(is_auto && has_several_cores, PRESET, "pool");
        add(is_auto, PRESET, "fit");
        add(!is_auto, "view", "share");
        add(allocation.has_smt(), "smt", "on");
        threads.iter().for_each(|count| add(true, "threads", &count.to_string()));
        add(has_several_cores, "pin", "on");
        add(has_several_cores, "pin", "off");
        add(has_several_cores, "helpers", "1");
        add(has_several_numa_nodes, "mem", "interleave");
        add(has_several_numa_nodes, "mem", "bind");
        add(allocation.has_smt(), "smt", "off");
        fewer(cores / self.placed_ranks(ranks).unwrap_or(1), steps)
            .iter()
            .for_each(|count| add(true, "cores", &count.to_string()));
        options
    }

    /// How many ranks a launcher starts on a node. Any other command is placed as one, whatever it does with `{ranks}`.
    fn placed_ranks(&self, ranks: Option<usize>) -> Option<usize> {
        self.line.launcher().map(|_| self.allocation.ranks_per_node(ranks))
    }

    fn entry(&self, candidate: Candidate) -> Entry {
        // `{cores}` follows a candidate's own count.
        let own_count =
            candidate.options.rsplit(',').find_map(|setting| setting.strip_prefix("cores=")?.parse::<usize>().ok());
        let per_node = own_count.map(|cores| cores.saturating_mul(self.placed_ranks(candidate.ranks).unwrap_or(1)));
        let cores = per_node.map_or(self.allocation.cores, |cores| cores.min(self.allocation.cores));
        let line = self.allocation.fill(self.line, candidate.ranks, cores);
        let cores = self.allocation.cores_under(&line, candidate.ranks) * self.allocation.nodes;
        Entry { candidate, line, cores }
    }

    fn plan(&self, entry: &Entry) -> Result<Box<Placement>> {
        let Allocation { node, cpus, nodes, .. } = self.allocation;
        let others = self.variables.iter().filter(|(name, _)| name != "CPU_CONFIG").cloned();
        let mut request = Request {
            environ: others.chain([("CPU_CONFIG".into(), entry.candidate.options.clone().into())]).collect::<Environ>(),
            command: entry.line.program().to_vec(),
            ranks: self.placed_ranks(entry.candidate.ranks),
            topology: (self.topology)(),
            ..Request::default()
        };
        // Which cores Slurm will pick for a smaller step is not known, so the first ones stand for them.
        let step: CpuSet = node.cores_of(cpus).take(entry.cores / nodes).collect();
        if entry.line.launcher() == Some("srun") && !cpus.is_subset(&step) && !entry.candidate.options.contains("cpus=")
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
