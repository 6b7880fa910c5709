//! The watcher of a step on this node. slurmstepd starts it outside the processes that Slurm waits for, so that a report
//! which cannot be written holds up no step. Each task says when it starts, and slurmstepd says how it has ended.
//!
//! The watcher of a batch script also serves the steps on its node, so most of those need none of their own.
//!
//! slurmstepd is root, and the watcher is the user's. So slurmstepd reads nothing from it, and waits for a bounded time.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::geteuid;

use super::{Step, cgroups};
use crate::env::Variable;
use crate::environ::Environ;
use crate::host::Host;
use crate::host::files::Files;
use crate::host::stat::ProcessStat;
use crate::launchers::slurm::batch::UNWATCHED;
use crate::launchers::slurm::node_name;
use crate::launchers::slurm::variables::STEP_IDS;
use crate::options::Watch;
use crate::site::sites_launch;
use crate::sys::{self, page_kib, socket};
use crate::watched::message::{STEP_WATCHER, StepMessage, TaskStart, socket_name};
use crate::watched::{Ending, Places, WatchedScript, shell_status, watcher_timeout};

/// A watcher that takes no message for this long is stuck, and is told no more.
const SEND_TIMEOUT: Duration = Duration::from_secs(2);

/// What the user and the site want watched of a step.
pub(super) struct WatchRequest {
    pub watch: Watch,
    /// Whether the user has said `off`, and not `watch`.
    pub opts_out: bool,
    /// The path of the batch script, if the step is one.
    pub script: Option<OsString>,
    /// The site's folder, and its `launch=`.
    pub collect: Option<PathBuf>,
    pub launch: Option<PathBuf>,
}

pub(super) struct StepWatcher {
    request: WatchRequest,
    user: u32,
    stepd: u32,
    job_id: u32,
    /// No other user can foresee it, and take the socket's name first.
    key: u64,
    /// The command for a watcher of the step's own, until that is started.
    command: Option<Command>,
    /// The watchers that hear of the tasks: the step's own, and the script's.
    own_socket: Option<String>,
    scripts_socket: Option<String>,
    /// Why the step has no watcher of its own, though it should.
    problem: Option<String>,
    running_tasks: usize,
    /// What slurmstepd's children had used when the last task ended.
    reaped: Reaped,
}

#[derive(Clone, Copy, Default)]
struct Reaped {
    running_ms: u64,
    faults: u64,
    largest_kib: u64,
}

impl Reaped {
    /// Under `contain_spank` the hook runs in a child of slurmstepd, where only /proc has the time.
    fn by(stepd: u32) -> Self {
        let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return Self::default() };
        let exact_ms = (usage.user_time() + usage.system_time()).num_milliseconds() as u64;
        Self {
            running_ms: exact_ms.max(ProcessStat::of(stepd).map_or(0, |stat| stat.reaped_ms)),
            faults: (usage.minor_page_faults() + usage.major_page_faults()) as u64,
            largest_kib: usage.max_rss() as u64,
        }
    }
}

impl StepWatcher {
    /// `None` unless the option, the site's `collect` or a watched batch script wants the tasks watched.
    pub fn new(request: WatchRequest, step: &Step) -> Option<Self> {
        let script = if request.script.is_some() { None } else { WatchedScript::around(&step.environ) };
        if request.watch == Watch::Off && request.collect.is_none() && script.is_none() {
            return None;
        }
        let (user, node) = (step.user_id?, node_name().unwrap_or_default());
        let scripts_socket = script.as_ref().map(|script| socket_name(script.key, &node));
        let scripts_socket = scripts_socket.filter(|name| socket::connect(name, user, SEND_TIMEOUT).is_some());
        let is_covered =
            scripts_socket.is_some() && Places::new(&request.watch, &step.environ, script.as_ref()).is_silent();

        let key = RandomState::new().hash_one(0);
        let command = (!request.opts_out && !is_covered).then(|| command(&request, step, user)).transpose();
        let (command, problem) = command.map_or_else(|problem| (None, Some(problem)), |command| (command, None));
        if command.is_none() && scripts_socket.is_none() && problem.is_none() {
            return None;
        }
        Some(Self {
            own_socket: command.is_some().then(|| socket_name(key, &node)),
            running_tasks: step.tasks as usize,
            reaped: Reaped::default(),
            stepd: step.daemon.pid,
            job_id: step.job_id,
            request,
            user,
            key,
            command,
            scripts_socket,
            problem,
        })
    }

    /// For slurmstepd to call before it lets a task go on. The tasks find out if the watcher has not started.
    pub fn start(&mut self) {
        if let (Some(mut command), Some(name)) = (self.command.take(), &self.own_socket) {
            let cgroups = cgroups::outside_job(&Host::live(Environ::default()), self.job_id);
            sys::start_daemon(&mut command, name, self.user, &cgroups);
        }
        self.reaped = Reaped::by(self.stepd);
    }

    /// For a task to call just before its exec, which will apply `changes` to `environ`. A script gains the variable that
    /// its steps read. Returns a note if a task that asked has to run unwatched.
    pub fn announce(&self, environ: &Environ, changes: &mut Vec<Variable>) -> Option<String> {
        let is_script = self.request.script.is_some();
        let script = if is_script { None } else { WatchedScript::around(environ) };
        let mut places = Places::new(&self.request.watch, environ, script.as_ref());
        places.copies.extend(self.request.collect.clone().map(Into::into));

        let message = StepMessage::Start(Box::new(self.task_start(environ, changes, places.clone())));
        let tell = |name: &Option<String>, streams: &[BorrowedFd<'_>]| {
            // In a container the user may have another id.
            let stream = socket::connect(name.as_ref()?, geteuid().as_raw(), SEND_TIMEOUT)?;
            socket::send_with(&stream, &message, streams).ok()
        };
        tell(&self.scripts_socket, &[]);
        let (output, errors) = (io::stdout(), io::stderr());
        let streams = [output.as_fd(), errors.as_fd()];
        if tell(&self.own_socket, if places.is_silent() { &[] } else { &streams }).is_some() {
            if is_script {
                changes.extend(WatchedScript::variable(environ, self.key, &places));
            }
            return None;
        }
        let has_been_said = !is_script && environ.has(UNWATCHED);
        if places.is_silent() || has_been_said {
            return None;
        }
        if is_script {
            changes.push(Variable::new(UNWATCHED, Some("1".as_ref()), ""));
        }
        let problem = self.problem.as_deref().unwrap_or("the site's launch does not run on this node");
        Some(format!("running unwatched: {problem}"))
    }

    fn task_start(&self, environ: &Environ, changes: &[Variable], places: Places) -> TaskStart {
        let mut environ = environ.clone();
        for change in changes {
            environ.set(&change.name, change.value.as_deref());
        }
        if self.request.script.is_some() {
            // A job inherits these from a step that submits it.
            for name in STEP_IDS {
                environ.set(name, None);
            }
        }
        let text = |part: &std::ffi::OsStr| part.to_string_lossy().into_owned();
        let files = Files::under("/");
        let numbered = |folder: &'static str, prefix: &'static str| {
            files.numbered(folder, prefix).into_iter().map(move |number| format!("{folder}/{prefix}{number}"))
        };
        let gpu_files = numbered("dev", "nvidia").chain(numbered("dev/dri", "renderD"));
        TaskStart {
            step: self.stepd,
            variables: environ.pairs().map(|(name, value)| (text(name), text(value))).collect(),
            cpus: sys::own_affinity().unwrap_or_default(),
            numa_maps: files.line("proc/self/numa_maps").unwrap_or_default(),
            gpu_files: gpu_files.filter(|path| files.can_open(path)).collect(),
            script: self.request.script.clone(),
            places,
        }
    }

    /// For slurmstepd to call once it has reaped process `task`, with the status that `wait` gave.
    pub fn tell_end(&mut self, task: u32, status: i32) {
        let message = StepMessage::End { task, ending: self.ending(status) };
        let user = self.user;
        let tell = |name: &mut Option<String>| {
            let stream = socket::connect(name.as_ref()?, user, SEND_TIMEOUT);
            let stream = stream.filter(|stream| socket::send(stream, &message).is_ok());
            if stream.is_none() {
                *name = None;
            }
            stream
        };
        let (own, scripts) = (tell(&mut self.own_socket), tell(&mut self.scripts_socket));
        self.running_tasks = self.running_tasks.saturating_sub(1);
        if self.running_tasks == 0 {
            wait_for_hang_up(own, watcher_timeout(self.request.script.is_some(), true));
            // The script's watcher reads the step's cgroup once more, which Slurm is about to remove.
            wait_for_hang_up(scripts, SEND_TIMEOUT);
        }
    }

    fn ending(&mut self, status: i32) -> Ending {
        let now = Reaped::by(self.stepd);
        let before = std::mem::replace(&mut self.reaped, now);
        // The kernel keeps only the largest of all children. Unless that has just grown, this task's faults bound it.
        let has_grown = now.largest_kib > before.largest_kib;
        let faulted_kib = now.faults.saturating_sub(before.faults) * page_kib();
        Ending {
            status: shell_status(status),
            reaped_ms: now.running_ms.saturating_sub(before.running_ms),
            largest_kib: if has_grown { now.largest_kib } else { now.largest_kib.min(faulted_kib) },
            own_kib: getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64),
        }
    }
}

fn wait_for_hang_up(stream: Option<UnixStream>, timeout: Duration) {
    if let Some(mut stream) = stream {
        let _ = stream.set_read_timeout(Some(timeout)).and_then(|()| stream.read(&mut [0]));
    }
}

/// Root starts it, so it holds nothing that comes from the job: only numbers from Slurm, and slurmd's own variables.
fn command(request: &WatchRequest, step: &Step, user: u32) -> Result<Command, String> {
    let slurmds = &step.daemon.environ;
    let mut command = Command::new(sites_launch(request.launch.as_deref(), slurmds)?);
    command.arg(STEP_WATCHER).args([step.daemon.pid, step.tasks, user].map(|number| number.to_string()));
    command.args(step.group_ids.iter().rev().map(u32::to_string));

    // scontrol is installed beside slurmstepd, which need not be on slurmd's PATH.
    let slurms = std::env::current_exe().ok().and_then(|stepd| Some(stepd.parent()?.with_file_name("bin")));
    let folders = slurms.into_iter().chain(std::env::split_paths(slurmds.raw("PATH").unwrap_or_default()));
    let path = std::env::join_paths(folders).unwrap_or_default();
    command.env_clear().envs(slurmds.pairs()).env("PATH", path).current_dir("/");
    Ok(command)
}
