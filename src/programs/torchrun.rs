//! What a script tells torchrun by itself.

use super::findings::{entries, running};
use super::script::{Run, Script, Word};
use super::table::{Kind, Known};
use crate::job::gpus::{AMD_FILTERS, variable};
use crate::job::{OwnRendezvous, Torchrun};
use crate::node::Vendor;

const RENDEZVOUS_FLAGS: &str =
    "nnodes node-rank standalone master-addr master-port local-addr rdzv-backend rdzv-endpoint rdzv-id rdzv-conf";
/// All of torchrun's other flags take a value.
const SWITCHES: &str = "m module no-python run-path use-env virtual-local-rank h help";

/// `None` if the script starts no workers of torchrun's.
pub(super) fn read(script: &Script, table: &[Known]) -> Option<Torchrun> {
    let runs_of = |kind: Kind| {
        script.runs.iter().filter(move |run| entries(table, kind).any(|known| known.name_in(run).is_some()))
    };
    let (direct, behind): (Vec<&Run>, _) = (runs_of(Kind::Torchrun).collect(), runs_of(Kind::Accelerate).next());
    let in_settings =
        behind.map(|run| OwnRendezvous::Given(format!("{}, which has settings of its own", running(run))));
    let in_variables = || {
        let set = script.assignments.iter().find(|set| Torchrun::OVERRULING_VARIABLES.contains(&set.name.as_str()))?;
        Some(OwnRendezvous::Given(format!("{} sets {}", set.place, set.name)))
    };
    let is_gpu_list = |name: &str| Vendor::ALL.map(variable).contains(&name) || AMD_FILTERS.contains(&name);
    (behind.is_some() || !direct.is_empty()).then(|| Torchrun {
        is_command: direct.iter().any(|run| run.place.file.is_none()),
        deals_gpus: direct.iter().any(|run| has_flag(run, "virtual-local-rank")),
        picks_gpus: script.assignments.iter().any(|set| is_gpu_list(&set.name)),
        own_rendezvous: in_settings.or_else(|| direct.iter().find_map(|run| in_flags(run))).or_else(in_variables),
    })
}

/// A flag's name, as torchrun reads it.
fn name_of(word: &Word) -> String {
    word.text().trim_start_matches('-').split('=').next().unwrap_or_default().replace('_', "-")
}

/// torchrun's own flags, and then its script.
fn own_words(run: &Run) -> Vec<&Word> {
    let (mut words, mut own) = (run.arguments().iter(), Vec::new());
    while let Some(word) = words.next() {
        own.push(word);
        if !word.is_flag() {
            break;
        }
        let (name, is_short) = (name_of(word), !word.text().starts_with("--"));
        let has_value = word.text().contains('=') || is_short && name.len() > 1;
        if !has_value && !SWITCHES.split(' ').any(|switch| switch == name) {
            words.next();
        }
    }
    own
}

fn has_flag(run: &Run, name: &str) -> bool {
    own_words(run).into_iter().any(|word| word.is_flag() && name_of(word) == name)
}

fn in_flags(run: &Run) -> Option<OwnRendezvous> {
    own_words(run).into_iter().find_map(|word| {
        let name = name_of(word);
        // `$DIR/train.py` is a script, whatever its folder is.
        let is_script = word.text().ends_with(".py") && !word.is_flag();
        if word.starts_hidden() && !is_script || word.is_flag() && name.contains('\0') {
            return Some(OwnRendezvous::Hidden(format!(
                "{} with an argument that is known only at run time",
                running(run)
            )));
        }
        // torchrun takes any start of a flag's name for that flag.
        let is_long = word.text().starts_with("--") && !name.is_empty();
        (is_long && RENDEZVOUS_FLAGS.split(' ').any(|flag| flag.starts_with(&name)))
            .then(|| OwnRendezvous::Given(format!("{} with --{name}", running(run))))
    })
}
