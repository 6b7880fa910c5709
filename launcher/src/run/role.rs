//! `launch --role`: each part of an MPMD line says what it needs, and the node's ranks meet to make one plan.

use cpu_config::ids::CpuSet;
use cpu_config::wording::joined;
use cpu_config::{Placement, Request};

use super::exec;
use crate::Result;
use crate::process::meeting::Meeting;

const ADVICE: &str = "start every part of the line with launch --role";

/// A role's name, and its counts as `roles=` writes them.
type Need = (String, String);
/// A rank's CPUs, and whether its own plan lets ranks share them.
type Outcome = std::result::Result<(String, bool), String>;

pub fn run(mut request: Request, name: String) -> Result<i32> {
    if request.is_off()? {
        return exec::become_command(&request, None);
    }
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        return Err(format!("--role {name:?}: a name has only letters, digits, dashes, underscores and dots").into());
    }
    let identity = request.identity()?;
    let meeting = |purpose| Meeting { identity: &identity, purpose, advice: ADVICE };
    let need = (name, take_counts(&mut request));
    let roles = meeting("roles").attend(need, |needs| Ok(as_option(&needs)))?;
    request.flags.push(("roles".into(), roles));

    let placement = exec::decide(&request, || identity.rank == 0);
    let outcome = placement.as_ref().map(|placement| own_cpus(placement.as_deref())).map_err(ToString::to_string);
    meeting("plans").attend(outcome, check_agreement)?;
    exec::become_command(&request, placement?.as_deref().map(|placement| (placement, identity.rank)))
}

/// Takes out the flags that concern this rank alone.
fn take_counts(request: &mut Request) -> String {
    let mut counts = String::new();
    request.flags.retain(|(name, value)| {
        counts += &match name.as_str() {
            "cores" => format!("{}c", value.trim().trim_start_matches('+')),
            "helpers" => format!("{}h", value.trim().trim_start_matches('+')),
            "gpus" if value.eq_ignore_ascii_case("none") => "0g".into(),
            _ => return true,
        };
        false
    });
    counts
}

fn as_option(needs: &[Need]) -> String {
    joined(needs.chunk_by(|a, b| a == b).map(|run| format!("{}:{}x{}", run[0].0, run.len(), run[0].1)), ",")
}

fn own_cpus(placement: Option<&Placement>) -> (String, bool) {
    let Some(placement) = placement else { return (String::new(), false) };
    let ranks = placement.ranks();
    let own = ranks.iter().find(|rank| rank.local_rank == placement.local_rank());
    let is_crowded = ranks.len() == 1 || ranks.len() > placement.usable_cpus().len();
    (own.map(|rank| rank.cpus.to_string()).unwrap_or_default(), is_crowded)
}

/// Each rank has planned with its own options, which need not be the others'.
fn check_agreement(outcomes: Vec<Outcome>) -> Result<()> {
    let (mut taken, mut all_may_share) = (CpuSet::default(), true);
    for (rank, outcome) in outcomes.into_iter().enumerate() {
        let (cpus, may_share) = outcome?;
        let cpus: CpuSet = cpus.parse()?;
        all_may_share &= may_share;
        if !all_may_share && cpus.intersects(&taken) {
            let advice = "give all parts the same cpus, reserve, subset, spare, near and order";
            return Err(
                format!("rank {rank} has planned for CPUs {cpus}, which another rank has taken; {advice}").into()
            );
        }
        taken = [&taken, &cpus].into_iter().collect();
    }
    Ok(())
}
