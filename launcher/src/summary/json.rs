//! The summary as JSON. Each row is worked out as it is written, so that they need not all be in memory.

use std::collections::BTreeMap;

use cpu_config_monitor::report::{Finding, JobName, Used};
use cpu_config_monitor::summary::Job;
use cpu_config_monitor::summary::arrays::Array;
use cpu_config_monitor::summary::idle::Idle;
use cpu_config_monitor::summary::kinds::Kind;
use cpu_config_monitor::summary::nodes::Group;
use cpu_config_monitor::summary::outliers::{self, Outlier};
use cpu_config_monitor::summary::steps::Steps;
use cpu_config_monitor::verdict::next::NextRequest;
use cpu_config_monitor::verdict::{JobAllocation, JobVerdict, State};
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::spool::Spool;

#[derive(Serialize)]
pub struct Json<'a> {
    pub schema: u32,
    pub nodes: usize,
    pub findings: BTreeMap<String, usize>,
    pub groups: &'a [Group<'a>],
    #[serde(serialize_with = "job_rows")]
    pub jobs: (&'a [Job], &'a Spool),
    #[serde(serialize_with = "array_rows")]
    pub arrays: &'a [Array<'a>],
    #[serde(serialize_with = "kind_rows")]
    pub kinds: &'a [Kind<'a>],
    pub idle: &'a Idle,
    pub steps: &'a Steps,
    pub unreadable: usize,
}

#[derive(Serialize)]
struct JobRow {
    #[serde(flatten)]
    name: Option<JobName>,
    state: State,
    status: Option<i32>,
    idle_nodes: Vec<String>,
    findings: Vec<Finding>,
    request: NextRequest,
    asked: JobAllocation,
    used: Used,
}

#[derive(Serialize)]
struct ArrayRow {
    array_id: u32,
    tasks: usize,
    unreported: usize,
    outliers: Vec<Outlier>,
    request: NextRequest,
}

#[derive(Serialize)]
struct KindRow<'a> {
    name: &'a str,
    jobs: usize,
    outliers: Vec<Outlier>,
    request: NextRequest,
}

fn job_rows<S: Serializer>((jobs, spool): &(&[Job], &Spool), serializer: S) -> Result<S::Ok, S::Error> {
    let mut rows = serializer.serialize_seq(Some(jobs.len()))?;
    for job in *jobs {
        let JobVerdict { job: name, status, idle_nodes, findings, request, asked, used, .. } =
            spool.verdict(job).map_err(S::Error::custom)?;
        rows.serialize_element(&JobRow { name, state: job.state, status, idle_nodes, findings, request, asked, used })?;
    }
    rows.end()
}

fn array_rows<S: Serializer>(arrays: &[Array<'_>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(arrays.iter().map(|array| ArrayRow {
        array_id: array.id,
        tasks: array.tasks.len(),
        unreported: array.unreported,
        outliers: outliers::of(&array.tasks),
        request: array.request().request,
    }))
}

fn kind_rows<S: Serializer>(kinds: &[Kind<'_>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(kinds.iter().map(|kind| KindRow {
        name: kind.name(),
        jobs: kind.jobs.len(),
        outliers: outliers::of(&kind.jobs),
        request: kind.request().request,
    }))
}
