//! A batch script as a task of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::variables::{count, job_id};
use super::{SlurmConf, SrunLine, head};
use crate::env::Variable;
use crate::environ::Environ;
use crate::error::Result;
use crate::host::Host;
use crate::job::{Job, Kokkos, Program, Task, World};
use crate::launchers::{self, Identity, Nesting, Process};
use crate::node::Node;
use crate::programs::stem;

/// A batch script that could not be watched sets this, so that its steps do not say so again. Under `--export=NONE`
/// they get only names that begin like this one.
pub const UNWATCHED: &str = "SLURM_CPU_CONFIG_UNWATCHED";

/// A batch script that is watched sets this, to tell its steps where its reports go.
pub const WATCHED: &str = "SLURM_CPU_CONFIG_WATCHED";

/// The variable `name`, in which a script tells `words` to its steps. The job's id comes first, since a job that the
/// script submits inherits the variable too.
pub fn tell_steps(environ: &Environ, name: &str, words: &[&OsStr]) -> Option<Variable> {
    let id = job_id(environ)?.to_string();
    let words = [id.as_bytes()].into_iter().chain(words.iter().map(|word| word.as_bytes()));
    Some(Variable::new(name, Some(OsStr::from_bytes(&shlex::bytes::try_join(words).ok()?)), ""))
}

/// The words that [`tell_steps`] put into `name`, if they are from the script of this job.
pub fn told_by_script(environ: &Environ, name: &str) -> Option<Vec<OsString>> {
    let mut words = shlex::bytes::split(environ.raw(name)?.as_bytes())?.into_iter().map(OsString::from_vec);
    (words.next()? == *job_id(environ)?.to_string()).then(|| words.collect())
}

/// Whether the job has one task on one node. A job that gave no count of tasks has one, however many CPUs it holds.
pub fn is_only_task(environ: &Environ) -> bool {
    let is_several = |name: &str| count(environ, name).is_some_and(|count| count > 1);
    // A job that was submitted from inside another may inherit that one's counts, but never this list.
    let has_room_for_one = environ.get("SLURM_TASKS_PER_NODE").as_deref() == Some("1");
    let asked_for_more = is_several("SLURM_NTASKS") || is_several("SLURM_NTASKS_PER_NODE");
    !is_several("SLURM_JOB_NUM_NODES") && !is_several("SLURM_HET_SIZE") && (has_room_for_one || !asked_for_more)
}

/// The script that `host` is about to run, as a lone rank that holds all of its mask.
pub fn script(host: &Host, node: &Node, program: Program) -> Result<(Job, Task)> {
    let (identity, nesting) = (&Identity::new(0, 1, String::new(), "")?, &Nesting::afresh(&host.environ));
    let job = Process { host, node, identity, nesting }.job(Kokkos::default())?;
    let rendezvous = head::of_job(&host.environ).unwrap_or_default();
    let world = Some(World { first_rank: 0, size: Some(1) });
    Ok((job, Task { rendezvous, world, ..launchers::task(identity, nesting, program) }))
}

pub const SHELL: &str = "its shell";

/// What an salloc with these arguments runs on its own node, unless that only starts tasks.
pub fn local_command(arguments: &[OsString]) -> Option<String> {
    let words = arguments.split_first().filter(|(program, _)| stem(&program.to_string_lossy()) == "salloc")?.1;
    let line = SrunLine::read(words);
    match words[line.length..].iter().find(|word| *word != "--").map(|word| word.to_string_lossy()) {
        Some(word) => Some(stem(&word).to_owned()).filter(|name| !["srun", ""].contains(&name.as_str())),
        None => {
            let conf = SlurmConf::read().ok()?;
            let is_step =
                conf.get("LaunchParameters").is_some_and(|list| list.to_lowercase().contains("use_interactive_step"));
            (!is_step && line.flags.iter().all(|(name, _)| name != "no-shell")).then(|| SHELL.into())
        }
    }
}
