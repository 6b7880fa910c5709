//! The request for each kind of job, as a table and as flags.

use cpu_config_monitor::report::WithheldReason;
use cpu_config_monitor::summary::kinds::Kind;
use cpu_config_monitor::summary::{CommonRequest, outliers};
use itertools::Itertools;

use super::jobs;
use crate::output::{the_rest, wrapped};
use crate::show::table::table;

const MOST_ROWS: usize = 40;

fn why_not(common: &CommonRequest) -> &'static str {
    common.withheld.map_or("Slurm's record of the job's own flags is missing", WithheldReason::reason)
}

/// An array has its own request, and a job on its own has its verdict.
fn is_repeated(kind: &Kind<'_>) -> bool {
    kind.jobs.len() > 1 && kind.latest.name.array_id.is_none()
}

pub fn text(kinds: &[Kind<'_>]) -> String {
    let all = kinds.iter().filter(|kind| kind.latest.is_of_workflow() || is_repeated(kind)).collect_vec();
    let shown = &all[all.len().saturating_sub(MOST_ROWS)..];
    let row = |kind: &&Kind<'_>| {
        let common = kind.request();
        let next = jobs::next_time(&common.request);
        let next = if next.is_empty() { format!("unknown, because {}", why_not(&common)) } else { next };
        [kind.name().into(), kind.jobs.len().to_string(), next]
    };
    let odd = shown.iter().rev().flat_map(|kind| {
        outliers::of(&kind.jobs).into_iter().map(|odd| format!("job {} of {}: {}", odd.job, kind.name(), odd.why))
    });
    let rows = table(["KIND", "JOBS", "NEXT TIME"], shown.iter().map(row));
    the_rest(all.len(), MOST_ROWS, "kinds") + &rows + &jobs::outliers(odd)
}

/// For `sbatch $(...)`.
pub fn flags(kinds: &[Kind<'_>]) -> Result<String, String> {
    match kinds {
        [] => Err("these reports are of no Slurm job".into()),
        [kind] => match kind.request() {
            none if none.request.flags.is_empty() => Err(format!("there is no request, because {}", why_not(&none))),
            common => Ok(common.request.flags.join(" ") + "\n"),
        },
        [.., other, latest] => {
            let ids = [other, latest].map(|kind| kind.latest.name.slurm_id()).join(" and ");
            Err(format!(
                "jobs {ids} have different names or users, and so no single request; choose with --job or --name"
            ))
        }
    }
}

/// The lines that fit the jobs that `--name` has chosen, if there are several.
pub fn lines(kind: &Kind<'_>) -> String {
    let request = kind.request().request;
    if !is_repeated(kind) || request.flags.is_empty() {
        return String::new();
    }
    let edits: String = request.edits.iter().map(|edit| wrapped("", edit)).collect();
    let whom = if kind.latest.is_of_workflow() { "them all" } else { "all that asked as the latest did" };
    format!("{edits}To fit {whom}, ask for:\n{}", request.sbatch_lines())
}
