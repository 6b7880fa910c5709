//! The keeper: the daemon's parent, which ends the daemon and removes its folder after the last client.

use std::fs::{self, File};
use std::io;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::control::{ADVICE, PROGRAM};
use super::folder::QUIT_TIMEOUT;
use super::{Control, Folder, KEEPER_NAME, wait_until};
use crate::env::RankView;
use crate::host::stat::descendants;
use crate::ids::CpuSet;
use crate::job::Entry;
use crate::job::gpus::MPS_LIMIT;
use crate::sys;
use crate::wording::quoted;

const LOGS: &str = "CUDA_MPS_LOG_DIRECTORY";
/// In the daemon's environment, one rank's limits would hold for all its clients.
const CLIENTS_LIMITS: [&str; 2] = [MPS_LIMIT, "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"];
/// The file that has what the daemon prints.
const OUTPUT: &str = "output";
const PAUSE: Duration = Duration::from_millis(50);
/// The keeper stays this long after the last client of a farm, whose next task is probably about to start. It does so
/// after a failure too, or ranks that end at once would each find that anew and mention it.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Keeper<'a> {
    view: RankView<'a>,
    gpu: &'a Entry,
    folder: &'a Folder,
    control: &'a Control<'a>,
}

impl<'a> Keeper<'a> {
    pub fn new(view: RankView<'a>, gpu: &'a Entry, folder: &'a Folder, control: &'a Control<'a>) -> Self {
        Self { view, gpu, folder, control }
    }

    /// The caller holds the folder's lock, and is a client already.
    pub fn start(&self) -> io::Result<()> {
        sys::detach(KEEPER_NAME, &self.folder.keep()?, || self.serve(self.start_daemon()), || self.serve(None))
    }

    /// The job's CPUs next to the GPU, or else all of the job's CPUs.
    fn cpus(&self) -> CpuSet {
        let RankView { node, allocation, .. } = self.view;
        let local = self.gpu.gpu.map(|gpu| node.gpus[gpu.0].local_cpus());
        let near = local.into_iter().flat_map(|local| [local.clone(), node.sockets_of(local)]);
        near.map(|cpus| cpus.intersection(allocation)).find(|cpus| !cpus.is_empty()).unwrap_or(allocation.clone())
    }

    fn command(&self) -> io::Result<Command> {
        let (mut command, folder) = (self.control.command(), self.folder.path());
        command.arg("-f").envs(self.view.mps_daemons_variables(self.gpu, folder));
        if !self.view.task.inherited.users.has(LOGS) {
            command.env(LOGS, folder);
        }
        for name in CLIENTS_LIMITS {
            command.env_remove(name);
        }
        let output = File::create(folder.join(OUTPUT))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(command)
    }

    fn start_daemon(&self) -> Option<Child> {
        // A daemon far from its GPU is better than none.
        let _ = sys::set_affinity(&self.cpus());
        let started = self.command().and_then(|mut command| command.spawn());
        let path = self.control.path().display();
        started.map_err(|error| self.folder.fail(format!("cannot run {path}: {error}; tell the site"))).ok()
    }

    fn note_end(&self, status: ExitStatus) {
        let output = fs::read(self.folder.path().join(OUTPUT)).unwrap_or_default();
        let output = String::from_utf8_lossy(&output);
        let last_line = output.lines().map(str::trim).rfind(|line| !line.is_empty());
        // The daemon starts its lines with the time, in brackets.
        let saying = last_line.map(|line| format!(", saying {}", quoted(line.rsplit("] ").next().unwrap_or(line))));
        self.folder.fail(format!("{PROGRAM} has ended ({status}){}; {ADVICE}", saying.unwrap_or_default()));
    }

    /// A rank may have left processes behind, which are clients too.
    fn has_clients(&self) -> bool {
        if self.folder.has_clients() {
            return true;
        }
        let (users, own) = (self.folder.users(), descendants(|_, _| false));
        let mut others = users.into_iter().filter(|pid| own.iter().all(|(ours, _)| ours != pid));
        others.any(|pid| self.folder.add_client(pid).is_ok() || !self.folder.path().exists())
    }

    fn serve(&self, mut daemon: Option<Child>) {
        let mut last_client = Instant::now();
        let lock = loop {
            std::thread::sleep(PAUSE);
            if let Some(Ok(Some(status))) = daemon.as_mut().map(Child::try_wait) {
                self.note_end(status);
                daemon = None;
            }
            if self.folder.has_clients() {
                last_client = Instant::now();
                continue;
            }
            let lingers = self.view.job.is_farm || self.folder.failure().is_some();
            if lingers && last_client.elapsed() < LINGER {
                continue;
            }
            let lock = self.folder.lock();
            if !self.has_clients() {
                break lock;
            }
        };
        self.end_daemon();
        if lock.is_ok() {
            let _ = self.folder.remove();
        }
    }

    fn end_daemon(&self) {
        let running = || descendants(|_, _| false).into_iter().filter(|(_, stat)| !stat.has_ended());
        if self.folder.was_ready() && self.folder.failure().is_none() {
            let deadline = Instant::now() + QUIT_TIMEOUT;
            self.control.quit(self.folder.path(), QUIT_TIMEOUT);
            wait_until(deadline.saturating_duration_since(Instant::now()), || running().next().is_none());
        }
        wait_until(QUIT_TIMEOUT, || {
            let mut is_done = true;
            for (pid, _) in running() {
                is_done &= kill(Pid::from_raw(pid as i32), Signal::SIGKILL).is_err();
            }
            is_done
        });
        // A container's first process may reap nothing.
        while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status != WaitStatus::StillAlive) {}
    }
}
