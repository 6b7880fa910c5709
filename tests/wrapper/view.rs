//! `view=share`, read back from /sys and /proc. These tests need root or user namespaces.

use super::*;

/// Runs a script in which `$ORDINARY` starts a command as an ordinary user.
fn for_anybody(script: &str) -> Outcome {
    let ordinary = "((EUID)) || export ORDINARY='setpriv --reuid=4321 --regid=4321 --clear-groups'";
    run(&format!("set -e; {ordinary}; chmod 755 .; cp $(command -v launch) .; PATH=$PWD:$PATH; {script}"))
}

#[test]
fn only_the_mask_is_online_and_keeps_its_numbers() {
    for_anybody("views numbers").ok();
}

#[test]
fn nothing_shows_outside_and_later_mounts_appear_inside() {
    assert_eq!(run("unshare -rm views mounts").ok().stdout, "appeared\n");
}

#[test]
fn a_launch_inside_reads_the_whole_node_and_gives_each_rank_a_view() {
    for_anybody("views nested").ok();
}

#[test]
fn without_namespaces_the_job_runs_with_one_note_unless_it_is_strict() {
    // In this user namespace no further one may be made, and the command has no capabilities.
    let refusing =
        "unshare -r sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all \"$@\"' sh";
    let outcome = run(&format!("{refusing} launch --cpu-config pool -n 2 -- printenv OMP_NUM_THREADS")).ok();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.lines().count()), ("1\n1\n", 1), "{outcome:?}");
    assert!(outcome.stderr.contains("refuses user namespaces"), "{outcome:?}");
    assert_eq!(run(&format!("{refusing} launch --cpu-config fit,strict --cores 1 -- true")).status, 125);
}

#[test]
fn a_user_namespace_is_withheld_from_what_it_would_break() {
    for (line, named) in [
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 $ORDINARY launch --view share -- sh job", "MPI"),
        ("echo 'false && podman run x' >>job; $ORDINARY launch --view share --cores 1 -- sh job", "podman"),
    ] {
        let outcome = for_anybody(&format!("echo cat /sys/devices/system/cpu/online >job; sh job; {line}"));
        let lines: Vec<&str> = outcome.stdout.lines().collect();
        assert!(lines[0] == lines[1] && outcome.stderr.contains(named), "{outcome:?}");
    }
}
