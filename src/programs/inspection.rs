//! Reading a command's scripts without holding its task up, and never with root's ids.
//!
//! A script may name a file on a file system that hangs, in a branch that the job never takes. So a child reads the
//! scripts, and the task goes on without its answer after a moment.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::script::{Reach, Script};
use super::{Command, Known, findings, linked, needs};
use crate::environ::Environ;
use crate::job::{OwnThreads, Program};
use crate::sys::{self, Child};

const TIMEOUT: Duration = Duration::from_secs(2);

/// What to find out, and how.
#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub environ: &'a Environ,
    pub table: &'a [Known],
    /// Whether to look for what the command would lose in a view.
    pub wants_view: bool,
    /// False in a process with several threads, which reads the scripts itself.
    pub may_fork: bool,
}

impl Inspection<'_> {
    /// For a process that has no ids but the user's.
    pub fn program(self, command: &Command) -> Program {
        // The task is about to run this file, so it would wait for it anyway.
        let file = if command.is_known(self.table) { None } else { command.file(self.environ) };
        let mut magic = [0; 4];
        let compiled = file.filter(|file| file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF");
        let mut program = if compiled.is_some() || command.0.is_empty() || !self.may_fork {
            let has_files = compiled.is_none() || self.wants_view;
            self.read(command, if has_files { Reach::Files } else { Reach::Text })
        } else {
            let read = || serde_json::to_vec(&self.read(command, Reach::Files)).unwrap_or_default();
            let answer = sys::in_child(Child::SameIds, TIMEOUT, read);
            answer.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_else(|| self.unread(command))
        };
        if let Some(file) = compiled {
            let transport = file.try_clone().ok().and_then(|file| linked::has_gpu_transport(file, self.table));
            program.links_gpu_transport = transport == Some(true);
            program.pinnable = linked::pinnable(file, self.table).unwrap_or_default();
        }
        if command.is_bare_shell(self.table) {
            program.runs_nproc = Some("the command is an interactive shell, where nproc may be run".into());
        }
        program
    }

    /// Whether the command surely works where it can gain no privileges. This is for slurmstepd, while its real id is
    /// root's and its effective id the user's. Only a child that has given up root looks at the command.
    pub fn needs_no_privileges(self, command: &Command) -> bool {
        let read = || vec![self.read(command, Reach::Files).needs.privileges.is_none().into()];
        sys::in_child(Child::WithoutRoot, TIMEOUT, read) == Some(vec![1])
    }

    fn read(self, command: &Command, reach: Reach) -> Program {
        let script = Script::of_command(&command.0, self.environ, self.table, reach);
        let mut program = findings::program(&script, self.table);
        program.links_gpu_transport = reach == Reach::Files && linked::runs_only_gpu_transport(&script, self.table);
        if self.wants_view {
            program.needs = needs::of(&script, self.environ, self.table);
        }
        program
    }

    /// Where the scripts are unknown, the task is left as it would be without us.
    fn unread(self, command: &Command) -> Program {
        let script = Script::of_command(&command.0, self.environ, self.table, Reach::Text);
        let mut program = findings::program(&script, self.table);
        let cause = format!("the command's scripts could not be read within {} s", TIMEOUT.as_secs());
        program.own_threads.get_or_insert_with(|| OwnThreads::Unknown(cause.clone()));
        program.needs.unknown = self.wants_view.then_some(cause);
        program
    }
}
