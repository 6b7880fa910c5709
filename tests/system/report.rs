//! Reading the lines of tests/programs/report.c.

use std::collections::BTreeMap;

use cpu_config::ids::CpuSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Report(BTreeMap<String, String>);

impl Report {
    /// "-" for what is not set.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("-", |value| value.trim_end_matches([',', ';']))
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    /// The mask of each thread.
    pub fn masks(&self) -> Vec<CpuSet> {
        self.get("cpus").split(';').map(|list| list.parse().unwrap()).collect()
    }

    pub fn cpus(&self) -> CpuSet {
        self.masks().iter().collect()
    }

    pub fn is_placed(&self) -> bool {
        // The tests set two of these, and a batch script that has asked gets the others.
        let others = ["FILE", "TEST_PANIC", "HEAD", "PORT", "NODES", "NODE_RANK", "SET"];
        self.0.keys().filter_map(|name| name.strip_prefix("CPU_CONFIG_")).any(|name| !others.contains(&name))
    }
}

/// The reports in some output, by rank.
pub fn reports(output: &str) -> Vec<Report> {
    let fields = |line: &str| {
        line.split('\t')
            .filter_map(|field| field.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    };
    let mut reports: Vec<Report> =
        output.lines().filter(|line| line.contains("\tpolicy=")).map(|line| Report(fields(line))).collect();
    reports.sort_by_key(|report| {
        ["SLURM_PROCID", "CPU_CONFIG_LOCAL_RANK"].map(|name| report.get(name).parse::<usize>().ok())
    });
    reports
}

pub fn column<'a>(reports: &'a [Report], name: &str) -> Vec<&'a str> {
    reports.iter().map(|report| report.get(name)).collect()
}

/// Our own lines in some output.
pub fn messages(output: &str) -> Vec<&str> {
    output.lines().filter_map(|line| line.strip_prefix("cpu-config: ")).collect()
}
