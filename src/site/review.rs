//! What in a site's configuration loads, and still cannot do on this cluster what its author meant.

use super::Site;
use super::rules::{Condition, Rule};
use super::submission::{JobKey, id};
use crate::discover::{Hardware, Topology};
use crate::error::Result;
use crate::launchers::SlurmConf;
use crate::node::microarchitectures;
use crate::options::{Layer, Options, Reach, Reserve, Supplied};
use crate::wording::{quoted, suggestion};

impl Site {
    /// Each mistake with its fix, judged against this node and slurm.conf.
    pub fn mistakes(&self, topology: &Topology, conf: Option<&SlurmConf>) -> Result<Vec<(String, String)>> {
        let hardware = Hardware::read(topology)?;
        let mut found = Vec::new();
        let mut layers: Vec<&Layer> = self.contents.presets.iter().map(|(_, layer)| layer).collect();
        for rule in &self.contents.rules {
            found.extend(unknown_names(rule, &hardware.processor()?.microarchitecture, conf));
            found.extend(ignored_mounts(rule));
            if rule.fits(&hardware)? {
                found.extend(missing_cpus(&rule.layer, &hardware)?);
            }
            layers.push(&rule.layer);
        }
        let misspelt = layers.iter().flat_map(|layer| &layer.variables).filter_map(Supplied::misspelling);
        found.extend(misspelt.filter_map(|note| note.rsplit_once("; ").map(|(what, fix)| (what.into(), fix.into()))));
        Ok(found)
    }
}

fn ignored_mounts(rule: &Rule) -> Option<(String, String)> {
    let key = JobKey::NAMES[rule.forgeable_key_to_setuid()? as usize];
    let problem = format!("mounts = true in {} has no effect, since users can forge their {key}", rule.layer.origin);
    Some((
        problem,
        "put it at the top of the file, or into a rule that matches only on user, group, node or hardware".into(),
    ))
}

fn unknown_names(rule: &Rule, own: &str, conf: Option<&SlurmConf>) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for condition in &rule.conditions {
        let (key, names, known) = match (condition, conf) {
            (Condition::Job(JobKey::Partition, names), Some(conf)) => ("partition", names.clone(), conf.partitions()),
            (&Condition::Job(key @ (JobKey::User | JobKey::Group), ref names), _) => {
                let unknown = names.iter().filter(|name| id(key, name).is_none());
                let problem = |name: &String| {
                    format!("{} names the unknown {} {}", rule.layer.origin, JobKey::NAMES[key as usize], quoted(name))
                };
                found.extend(
                    unknown.map(|name| (problem(name), "write it as `getent` does, or give its number".into())),
                );
                continue;
            }
            (Condition::Microarchitecture(names), _) => {
                let names =
                    names.iter().map(|name| name.to_ascii_lowercase()).filter(|name| !name.starts_with("power"));
                ("microarchitecture", names.collect(), [microarchitectures(), vec![own]].concat())
            }
            _ => continue,
        };
        for name in names.iter().filter(|name| !known.contains(&name.as_str())) {
            found.push((
                format!("{} names the unknown {key} {}", rule.layer.origin, quoted(name)),
                suggestion(name, &known),
            ));
        }
    }
    found
}

fn missing_cpus(layer: &Layer, hardware: &Hardware<'_>) -> Result<Option<(String, String)>> {
    let mut options = Options::default();
    options.apply(layer, Reach::Node)?;
    let online = &hardware.node.cpus;
    let (name, listed) = match (options.site_reserve, options.cpus) {
        (Some(Reserve::Cpus(cpus)), _) if !cpus.is_subset(online) => ("reserve", cpus),
        (_, Some(cpus)) if !cpus.intersects(online) => ("cpus", cpus),
        _ => return Ok(None),
    };
    let problem = format!("{name} in {} names CPUs {}, which this node lacks", layer.origin, listed.without(online));
    Ok(Some((
        problem,
        format!("choose from {online}, write a count as in 1@socket, or move it into a rule for other nodes"),
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Machine;

    fn mistakes(site: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "PartitionName=gpu Nodes=ALL").unwrap();
        let conf = SlurmConf::open(file.path().into()).unwrap();
        let found = Site::from_text(site).unwrap().mistakes(&Machine::new(1, 1, 1, 4).topology(), Some(&conf));
        found.unwrap().iter().map(|(problem, fix)| format!("{problem}; {fix}")).collect()
    }

    #[test]
    fn each_kind_is_found_with_its_fix() {
        assert!(mistakes("[[rule]]\nmatch.partition = 'GPU'").ends_with("did you mean \"gpu\"?"));
        assert!(mistakes("[[rule]]\nmatch.microarchitecture = 'zen-4'").ends_with("did you mean \"zen4\"?"));
        assert!(mistakes("reserve = '900'").contains("CPUs 900, which this node lacks"));
        assert!(mistakes("[preset.p]\nenv.N = '{thread}'").ends_with("write {threads}"));
        assert!(mistakes("[[rule]]\nmatch = { user = 0, qos = 'high' }\nmounts = true").contains("forge their qos"));
        assert!(Site::from_text("[[rule]]\nmatch.partition = 'gpu*'").unwrap_err().contains("no wildcards"));
    }

    #[test]
    fn what_is_right_here_or_on_other_nodes_passes() {
        let site = "env = { A = '${CORES} {\"a\": 1} {threads}' }\n[[rule]]\nreserve = '900'\n\
            match = { partition = 'gpu', microarchitecture = 'Zen4' }\nmounts = false\n[[rule]]\nmatch.user = 0\nmounts = true";
        assert_eq!(mistakes(site), "");
    }
}
