//! `launch --slots`. All of a user's farms on a node meet, so these tests take turns.

use std::process::Child;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::running::eventually;
use super::*;

struct Farm {
    scratch: Scratch,
    tasks: Vec<Child>,
    _turn: MutexGuard<'static, ()>,
}

impl Farm {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner), scratch: Scratch::new(), tasks: Vec::new() }
    }

    /// Starts a task that adds its name to the file `order`, and then runs `rest`.
    fn start(&mut self, flags: &str, name: &str, rest: &str) -> usize {
        let script = format!("exec launch {flags} -- bash -c 'echo {name} >>order; {rest}'");
        self.tasks.push(self.scratch.command(&script).spawn().unwrap());
        self.tasks.len() - 1
    }

    /// A task that runs until it is killed.
    fn holder(&mut self, flags: &str, name: &str, first: &str) -> usize {
        let task = self.start(flags, name, &format!("{first} echo >{name}; exec sleep 600"));
        eventually(|| !self.scratch.read(name).is_empty());
        task
    }

    /// A task that has come to stand in at least so many lines. With two, it has found no slot.
    fn waiter(&mut self, flags: &str, name: &str, lines: usize) -> usize {
        let task = self.start(flags, name, "");
        let pid = format!(" {} ", self.tasks[task].id());
        eventually(|| {
            assert!(!self.order().split(' ').any(|started| started == name), "{name} did not wait");
            std::fs::read_to_string("/proc/locks").unwrap().matches(&pid).count() >= lines
        });
        // Arrivals are told apart to a hundredth of a second.
        std::thread::sleep(std::time::Duration::from_millis(20));
        task
    }

    fn signal(&self, signal: &str, task: usize) {
        run(&format!("kill -{signal} {}", self.tasks[task].id())).ok();
    }

    fn order(&self) -> String {
        self.scratch.read("order").split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn comes_to(&self, order: &str) {
        eventually(|| self.order().len() >= order.len());
        assert_eq!(self.order(), order);
    }
}

impl Drop for Farm {
    fn drop(&mut self) {
        for task in &mut self.tasks {
            let _ = task.kill().and_then(|()| task.wait());
        }
    }
}

#[test]
fn a_task_waits_for_a_share_that_a_farm_of_another_size_holds_until_that_is_killed() {
    let mut farm = Farm::new();
    let whole = farm.holder("--slots 1", "whole", "");
    farm.waiter("--slots 2", "half", 2);
    farm.signal("KILL", whole);
    farm.comes_to("whole half");
    let told = farm.scratch.run("launch --slots 2 -- sh -c 'echo $CPU_CONFIG_SLOT $CPU_CONFIG_LOCAL_SIZE'").ok().stdout;
    assert!(["0 1\n", "1 1\n"].contains(&told.as_str()));
}

#[test]
fn a_slot_lasts_as_long_as_its_process_whatever_that_does_with_descriptors() {
    let mut farm = Farm::new();
    let careless = "for fd in {3..254}; do eval \"exec $fd>&-\"; done; : >/dev/shm/cpu-config-slots.$UID;";
    let holder = farm.holder("--slots 1", "careless", careless);
    farm.waiter("--slots 1", "next", 2);
    farm.signal("TERM", holder);
    farm.comes_to("careless next");
    // A child that is left behind holds nothing.
    let parent = "launch --slots 1 -- sh -c 'sleep 600 >/dev/null 2>&1 & echo $! >child'";
    farm.scratch
        .run(&format!("{parent}; timeout 60 launch --slots 1 -- true; status=$?; kill $(<child); exit $status"))
        .ok();
}

#[test]
fn a_task_needs_few_descriptors_and_inherits_none() {
    let farm = Farm::new();
    let list = |wrapper: &str| farm.scratch.run(&format!("ulimit -n 16; {wrapper} ls /proc/self/fd")).ok().stdout;
    assert_eq!(list("launch --slots 2 --"), list(""));
}

#[test]
fn tasks_start_in_order_and_nobody_waits_for_a_stopped_one() {
    let mut farm = Farm::new();
    let holder = farm.holder("--slots 1", "holder", "");
    let stopped = [farm.waiter("--slots 1", "a", 2), farm.waiter("--slots 1", "b", 1)];
    for name in ["c", "d", "f"] {
        farm.waiter("--slots 1", name, 1);
    }
    for &task in &stopped {
        farm.signal("STOP", task);
    }
    farm.signal("KILL", holder);
    farm.comes_to("holder c d f");
    farm.scratch.run("timeout 60 launch --slots 2 -- true").ok();
    farm.signal("CONT", stopped[0]);
    farm.comes_to("holder c d f a");
}

#[test]
fn narrow_tasks_leave_a_free_slot_to_a_wide_one_that_came_first() {
    let mut farm = Farm::new();
    let holder = farm.holder("--slots 2", "holder", "");
    farm.waiter("--slots 1", "wide", 2);
    farm.waiter("--slots 2", "narrow", 2);
    farm.signal("KILL", holder);
    farm.comes_to("holder wide narrow");
}

#[test]
fn off_keeps_the_limit_and_binds_nothing() {
    let mut farm = Farm::new();
    let unbound = "grep Cpus_allowed_list /proc/self/status";
    assert_eq!(run(&format!("CPU_CONFIG=off launch --slots 2 -- {unbound}")).ok().stdout, run(unbound).stdout);
    let holders = ["one", "two"].map(|name| farm.holder("--cpu-config off --slots 2", name, ""));
    farm.waiter("--cpu-config off --slots 2", "third", 2);
    farm.signal("KILL", holders[1]);
    farm.comes_to("one two third");
}

#[test]
fn a_farm_inside_a_task_divides_its_slot_or_is_refused() {
    let farm = Farm::new();
    let run = |script: &str| farm.scratch.run(&format!("timeout 60 {script}"));
    let mask = "grep Cpus_allowed_list /proc/self/status";
    // The two inner tasks can end only if they run at once.
    let pair = format!(
        "mkfifo pipe; launch --slots 2 -- sh -c '{mask}; echo >pipe' & launch --slots 2 -- sh -c '{mask}; read x <pipe'; wait"
    );
    std::fs::write(farm.scratch.0.path().join("pair"), pair).unwrap();
    assert_eq!(sorted(run("launch --slots 1 -- bash pair")), sorted(run(&format!("launch -n 2 -- {mask}"))));
    for inner in ["launch", "env -i $(command -v launch)", "launch --cpu-config off"] {
        run(&format!("launch --slots 2 -- launch --slots 1 -- {inner} --slots 1 -- /bin/true")).ok();
    }
    run("launch --cpu-config off --slots 1 -- launch --cpu-config off --slots 2 -- true").ok();
    let refused = run("launch --slots 2 --cores 1 --smt off -- launch --slots 2 -- true");
    assert!(
        refused.status == 125 && refused.stderr.contains("cannot divide the slot that it runs in, which has 1 CPU;")
    );
}

#[test]
fn a_lock_on_a_file_that_anybody_can_open_stops_no_farm() {
    let farm = Farm::new();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let all = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    nix::fcntl::fcntl(&full, nix::fcntl::FcntlArg::F_SETLK(&all)).unwrap();
    assert_eq!(farm.scratch.run("launch --slots 2 -- stat -c %a /dev/shm/cpu-config-slots.$UID").ok().stdout, "600\n");
}
