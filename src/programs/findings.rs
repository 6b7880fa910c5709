//! What a script's commands, imports and assignments mean for its task, by the table of known programs.

use super::script::{Call, OldValue, Run, Script};
use super::table::{Kind, Known};
use super::{container, torchrun};
use crate::job::{Cause, CleanContainer, CountsNode, OwnThreads, Program};

const THREADS: &str = "OMP_NUM_THREADS";

/// All but what only the program's own file or a view concerns.
pub(super) fn program(script: &Script, table: &[Known]) -> Program {
    let uses = |kind: Kind| first_use(script, table, kind);
    let workers =
        || [Kind::Torchrun, Kind::Accelerate, Kind::Launcher].into_iter().find_map(uses).map(OwnThreads::Workers);
    let assignments = || script.assignments.iter();
    let setting = |name: &str| assignments().find(|set| set.name == name && set.old_value != OldValue::Extended);
    let exports = assignments().filter(|set| set.is_exported && set.old_value == OldValue::Replaced);
    Program {
        own_threads: uses(Kind::Manager)
            .map(OwnThreads::Managed)
            .or_else(workers)
            .or_else(|| thread_flag(script, table)),
        runs_python: script.python.as_ref().map(running),
        runs_nproc: uses(Kind::Nproc),
        sets_threads: setting(THREADS).is_some(),
        sets_xla_flags: setting("XLA_FLAGS").map(|set| format!("{} sets XLA_FLAGS", set.place)),
        torchrun: torchrun::read(script, table),
        needs_local_rank: script.reads.contains("LOCAL_RANK") && uses(Kind::Lightning).is_none(),
        clean_container: script.runs.iter().find_map(|run| clean_container(run, table)),
        counts_node: counts_node(script, table),
        places_tasks: script.runs.iter().any(|run| ["srun", "launch"].contains(&run.name.as_str())),
        exports: exports.map(|set| set.name.clone()).collect(),
        ..Program::default()
    }
}

pub(super) fn entries(table: &[Known], kind: Kind) -> impl Iterator<Item = &Known> {
    table.iter().filter(move |known| known.kind == kind)
}

/// Where the script runs, imports or calls a program of this kind.
pub(super) fn first_use(script: &Script, table: &[Known], kind: Kind) -> Option<Cause> {
    let run = script.runs.iter().find_map(|run| {
        let name = entries(table, kind).find_map(|known| known.name_in(run))?;
        Some(format!("{} runs {}", run.place, name.escape_debug()))
    });
    run.or_else(|| entries(table, kind).find_map(|known| library_use(script, known)))
}

fn library_use(script: &Script, known: &Known) -> Option<Cause> {
    for import in &script.imports {
        if let Some(module) = known.words.package_of(&import.module) {
            return Some(format!("{} imports {module}", import.place));
        }
    }
    script.calls.iter().find_map(|call| {
        if call.name.contains('.') && known.words.matches(&call.name) {
            return Some(calling(call));
        }
        let keyword = call.keywords.iter().find(|keyword| known.words.matches(keyword))?;
        Some(format!("{} with {keyword}", calling(call)))
    })
}

pub(super) fn running(run: &Run) -> Cause {
    let name = if run.name.is_empty() { "a program" } else { &run.name };
    format!("{} runs {}", run.place, name.escape_debug())
}

fn calling(call: &Call) -> Cause {
    format!("{} calls {}()", call.place, call.function())
}

/// A line that hands `OMP_NUM_THREADS` itself to the flag cannot disagree with it, and needs it to be set.
fn thread_flag(script: &Script, table: &[Known]) -> Option<OwnThreads> {
    script.runs.iter().find_map(|run| {
        let known = table.iter().find(|known| !known.thread_flags.0.is_empty() && known.name_in(run).is_some())?;
        let mut flags = run.arguments().iter().filter_map(|word| word.text().split('=').next());
        let flag = flags.find(|flag| known.thread_flags.matches(flag))?;
        let passes_variable = run.arguments().iter().any(|word| word.is_hidden() && word.text().ends_with(THREADS));
        (!passes_variable).then(|| OwnThreads::Flag(format!("{} {flag}", running(run))))
    })
}

fn clean_container(run: &Run, table: &[Known]) -> Option<CleanContainer> {
    let flag = container::cleaning_flag(run, table)?;
    let cause = format!("{} {}", running(run), flag.escape_debug());
    Some(CleanContainer { runtime: container::installed_as(run).to_owned(), cause })
}

/// A pool counts the node if it is left to choose its size, and is taken to if the script counts the node anywhere.
fn counts_node(script: &Script, table: &[Known]) -> Option<CountsNode> {
    let is_of = |kind: Kind, call: &Call| entries(table, kind).any(|known| known.calls.matches(call.function()));
    let counter = script.calls.iter().find(|call| is_of(Kind::Counter, call)).map(calling);
    let counter = counter.or_else(|| first_use(script, table, Kind::Counter));
    let pool = script.calls.iter().find(|call| is_of(Kind::Pool, call) && (call.takes_default || counter.is_some()));
    pool.map(calling).map(CountsNode::Workers).or(counter.map(CountsNode::Only))
}
