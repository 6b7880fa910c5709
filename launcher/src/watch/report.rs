//! The report that `check` and `watch` write for a node, and that `summary` reads.

use cpu_config::{Environ, Evidence, GpuIndex, Node, Observation, Timeline, Usage};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::output::{joined, wrapped};
use crate::show::table::{heading, table};

/// Fields may be added; those that are here keep their meaning.
pub const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub host: String,
    /// How long it was watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    pub ranks: Vec<Rank>,
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    pub local_rank: usize,
    pub pid: u32,
    pub cpus: String,
    /// `OMP_NUM_THREADS`, if it is set.
    pub threads: Option<usize>,
    pub memory: String,
    pub gpus: Vec<usize>,
    pub allocation: String,
    pub placed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finding {
    pub kind: String,
    pub fault: bool,
    pub problem: String,
    pub fix: String,
}

impl Rank {
    pub fn of(local_rank: usize, pid: u32, seen: &Observation) -> Self {
        Self {
            local_rank,
            pid,
            cpus: seen.cpus.to_string(),
            threads: seen.threads,
            memory: seen.memory.clone(),
            gpus: seen.gpus.iter().map(|gpu| gpu.0).collect(),
            allocation: seen.allocation.to_string(),
            placed: seen.placed,
            usage: seen.usage.clone(),
        }
    }

    /// Another rank's account of itself, with the `advice` for their launcher.
    pub fn observation(&self, advice: &str) -> Result<Observation> {
        let mut seen = Observation::default();
        (seen.cpus, seen.allocation) = (self.cpus.parse()?, self.allocation.parse()?);
        (seen.threads, seen.placed, seen.advice) = (self.threads, self.placed, advice.into());
        seen.gpus = self.gpus.iter().copied().map(GpuIndex).collect();
        Ok(seen)
    }

    fn row(&self, node: &Node) -> [String; 9] {
        let busy = |usage: &Usage| format!("{:.1}", usage.running_ms as f64 / usage.watched_ms.max(1) as f64);
        [
            self.local_rank.to_string(),
            self.pid.to_string(),
            self.cpus.clone(),
            self.threads.map_or("unset".into(), |threads| threads.to_string()),
            node.numa_of(&self.cpus.parse().unwrap_or_default()).to_string(),
            self.memory.clone(),
            joined(&self.gpus, ","),
            self.usage.as_ref().map(busy).unwrap_or_default(),
            self.usage.as_ref().map(|usage| format!("{}%", usage.percent(usage.waiting_ms))).unwrap_or_default(),
        ]
    }
}

impl Finding {
    pub fn text(&self) -> String {
        wrapped(if self.fault { "fault: " } else { "note:  " }, &format!("{}; {}", self.problem, self.fix))
    }
}

impl Report {
    /// `ranks` are the `observed` ones as they are to be shown.
    pub fn judged(ranks: Vec<Rank>, observed: &[Observation], node: &Node, evidence: Evidence) -> Result<Self> {
        let environ: Environ = std::env::vars_os().collect();
        let findings = Observation::judge(observed, node, &environ, evidence)?.into_iter();
        let finding = |found: cpu_config::Finding| Finding {
            kind: found.kind.into(),
            fault: found.fault,
            problem: found.problem,
            fix: found.fix,
        };
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        Ok(Self {
            schema: SCHEMA,
            host,
            seconds: None,
            ranks,
            findings: findings.map(finding).collect(),
            timeline: None,
        })
    }

    pub fn has_fault(&self) -> bool {
        self.findings.iter().any(|finding| finding.fault)
    }

    /// The JSON is one line, so that the output of several nodes stays readable.
    pub fn write(&self, node: &Node, json: bool) -> Result<String> {
        if json {
            return Ok(serde_json::to_string(self)? + "\n");
        }
        let names = ["RANK", "PID", "CPUS", "THREADS", "NUMA", "MEMORY", "GPUS", "BUSY", "WAITING"];
        let rows = table(heading(names).chain(self.ranks.iter().map(|rank| rank.row(node))));
        let time = self.seconds.map(|seconds| format!(", over {seconds:.1} s")).unwrap_or_default();
        let findings: String = self.findings.iter().map(Finding::text).collect();
        let verdict = if self.has_fault() { "" } else { "No faults.\n" };
        Ok(format!("{}{rows}{findings}{verdict}", wrapped("On ", &format!("{}{time}:", self.host))))
    }
}
