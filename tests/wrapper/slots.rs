//! `launch --slots`.

use super::running::eventually;
use super::*;

#[test]
fn a_task_waits_for_a_share_that_a_farm_of_another_size_holds_until_that_is_killed() {
    let scratch = Scratch::new();
    let mut whole = scratch.command("exec launch --slots 1 -- sh -c 'echo >held; exec sleep 600'").spawn().unwrap();
    eventually(|| !scratch.read("held").is_empty());
    let script = "exec launch --slots 2 -- sh -c 'echo $CPU_CONFIG_SLOT $CPU_CONFIG_LOCAL_SIZE >ran'";
    let mut half = scratch.command(script).spawn().unwrap();
    let holds_a_lock = || std::fs::read_to_string("/proc/locks").unwrap().contains(&format!(" {} ", half.id()));
    eventually(holds_a_lock);
    assert_eq!(scratch.read("ran"), "");
    whole.kill().unwrap();
    assert!(whole.wait().unwrap().code().is_none() && half.wait().unwrap().success());
    assert!(["0 1\n", "1 1\n"].contains(&scratch.read("ran").as_str()));
}
