//! `launch check`: each rank reports what the kernel really gave it, and a node's ranks are judged together.

use cpu_config::{Finding, GpuIndex, Node, Observation, Request, Topology};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Result;
use crate::meeting::Meeting;
use crate::output::{self, joined, wrapped};
use crate::show::table::{heading, table};

/// One rank's account of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Report {
    local_rank: usize,
    pid: u32,
    cpus: String,
    /// `OMP_NUM_THREADS`, if it is set.
    threads: Option<usize>,
    memory: String,
    gpus: Vec<usize>,
    allocation: String,
    placed: bool,
}

impl Report {
    fn of(local_rank: usize, pid: u32, node: &Node) -> Result<Self> {
        let seen = Observation::of(pid, node)
            .map_err(|error| format!("{error}; is {pid} a running process of yours on this node?"))?;
        Ok(Self {
            local_rank,
            pid,
            cpus: seen.cpus.to_string(),
            threads: seen.threads,
            memory: seen.memory,
            gpus: seen.gpus.iter().map(|gpu| gpu.0).collect(),
            allocation: seen.allocation.to_string(),
            placed: seen.placed,
        })
    }

    fn observation(&self) -> Result<Observation> {
        let mut seen = Observation::default();
        (seen.cpus, seen.allocation) = (self.cpus.parse()?, self.allocation.parse()?);
        (seen.threads, seen.placed) = (self.threads, self.placed);
        seen.gpus = self.gpus.iter().copied().map(GpuIndex).collect();
        Ok(seen)
    }
}

pub fn run(request: &Request, pids: &[u32], json: bool) -> Result<i32> {
    if !cfg!(target_os = "linux") {
        return Err("only Linux says what a process is bound to".into());
    }
    let node = Topology::live().read()?;
    let conclude = |reports: Vec<Report>| {
        let ranks: Vec<Observation> = reports.iter().map(Report::observation).collect::<Result<_>>()?;
        let findings = Observation::judge(&ranks, &node, &request.environ)?;
        print(&node, &reports, &findings, json)?;
        Ok(i32::from(findings.iter().any(|finding| finding.fault)))
    };
    if !pids.is_empty() {
        let distinct = pids.iter().enumerate().filter(|&(place, pid)| !pids[..place].contains(pid));
        return conclude(
            (0..).zip(distinct).map(|(rank, (_, &pid))| Report::of(rank, pid, &node)).collect::<Result<_>>()?,
        );
    }
    let identity = request.identity()?;
    let advice = "run `launch check` on every rank, in one network namespace";
    Meeting { identity: &identity, purpose: "check", advice }
        .attend(Report::of(identity.rank, std::process::id(), &node)?, conclude)
}

fn print(node: &Node, reports: &[Report], findings: &[Finding], json: bool) -> Result<i32> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    if json {
        let value = |Finding { kind, fault, problem, fix }: &Finding| json!({"kind": kind, "fault": fault, "problem": problem, "fix": fix});
        let findings: Vec<_> = findings.iter().map(value).collect();
        // One line, so that the output of several nodes stays readable.
        return output::print(format!(
            "{}\n",
            json!({"schema": 1, "host": host, "ranks": reports, "findings": findings})
        ));
    }
    let row = |report: &Report| {
        let numa = node.numa_of(&report.cpus.parse().unwrap_or_default()).to_string();
        let threads = report.threads.map_or("unset".into(), |threads| threads.to_string());
        [
            report.local_rank.to_string(),
            report.pid.to_string(),
            report.cpus.clone(),
            threads,
            numa,
            report.memory.clone(),
            joined(&report.gpus, ","),
        ]
    };
    let rows =
        table(heading(["RANK", "PID", "CPUS", "THREADS", "NUMA", "MEMORY", "GPUS"]).chain(reports.iter().map(row)));
    let lines = findings.iter().map(|finding| {
        wrapped(if finding.fault { "fault: " } else { "note:  " }, &format!("{}; {}", finding.problem, finding.fix))
    });
    let verdict = if findings.iter().any(|finding| finding.fault) { "" } else { "No faults.\n" };
    output::print(format!("{}{rows}{}{verdict}", wrapped("On ", &format!("{host}:")), lines.collect::<String>()))
}
