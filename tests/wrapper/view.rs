//! `view=share`, read back from /sys and /proc. These tests need root or user namespaces.

use super::*;

/// Runs a script in which `$LAST` is the last of this process's CPUs, and `$ORDINARY` starts a command as an ordinary user.
fn with_last_cpu(script: &str) -> Outcome {
    run(&format!(
        "LAST=$(grep Cpus_allowed_list /proc/self/status | grep -oE '[0-9]+$'); export LAST
        ((EUID)) || ORDINARY='setpriv --reuid=4321 --regid=4321 --clear-groups'
        chmod 755 .; cp $(command -v launch) .; PATH=$PWD:$PATH; CPUS=/sys/devices/system/cpu
        {script}"
    ))
}

#[track_caller]
fn assert_holds_for_anybody(script: &str) {
    with_last_cpu(&format!("set -ex; for who in '' \"$ORDINARY\"; do {script}\ndone")).ok();
}

#[test]
fn only_the_mask_is_online_and_keeps_its_numbers() {
    assert_holds_for_anybody(
        r#"seen() { $who launch --view share --cpus $LAST --strict -- "$@"; }
        test $(seen getconf _NPROCESSORS_ONLN) = 1
        test "$(seen cat $CPUS/online $CPUS/cpu$LAST/topology/core_siblings_list $CPUS/cpu0/online | xargs)" = "$LAST $LAST 0"
        test "$(seen grep ^processor /proc/cpuinfo | tr -dc 0-9)" = $LAST
        test "$(seen find $CPUS -name topology)" = $CPUS/cpu$LAST/topology
        for same in "cat $CPUS/possible $CPUS/present" "getconf _NPROCESSORS_CONF" "ls $CPUS" "id -u" umask pwd; do
            test "$(seen sh -c "$same")" = "$($who sh -c "$same")"
        done"#,
    );
}

#[test]
fn nothing_shows_outside_and_later_mounts_appear_inside() {
    // The outer namespace stands for a host whose mounts are shared, as they are under systemd.
    let host = r#"set -ex; mount --make-rshared /; mkdir late; before=$(cat /proc/self/mountinfo); mkfifo started mounted
        launch --view share --cpus $LAST --strict -- sh -c 'echo >started; read _ <mounted; cat late/file; kill -9 $$' &
        read _ <started; test "$before" = "$(cat /proc/self/mountinfo)"
        mount -t tmpfs none late; echo appeared >late/file; echo >mounted; wait
        umount late; test "$before" = "$(cat /proc/self/mountinfo)""#;
    let outcome = with_last_cpu(&format!("cat >host <<'END'\n{host}\nEND\nunshare -rm bash host"));
    assert_eq!(outcome.ok().stdout, "appeared\n");
}

#[test]
fn a_launch_inside_reads_the_whole_node_and_gives_each_rank_a_view() {
    assert_holds_for_anybody(
        r#"inside() { $who launch --view share --cpus $LAST --strict -- "$@"; }
        test "$(inside launch info --format json | grep -v allowed)" = "$($who launch info --format json | grep -v allowed)"
        inside launch watch -- true
        inside unshare -rpf --mount-proc true
        both=$(inside taskset -c 0,$LAST launch -n 2 --strict -- cat $CPUS/online | sort -n | xargs)
        test "$both" = "0 $LAST""#,
    );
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
        let outcome = with_last_cpu(&format!("echo \"cat $CPUS/online\" >job; cat $CPUS/online; {line}"));
        let lines: Vec<&str> = outcome.stdout.lines().collect();
        assert!(lines[0] == lines[1] && outcome.stderr.contains(named), "{outcome:?}");
    }
}
