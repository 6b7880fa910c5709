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

/// Installs a stand-in that is rootless, and has the job run it.
const APPTAINER: &str = "starter=libexec/apptainer/bin/starter-suid; install -D /bin/true $starter; \
    install -D /bin/true bin/apptainer; PATH=$PWD/bin:$PATH; echo 'apptainer exec x.sif app # done at noon' >>job";

#[test]
fn a_rootless_apptainer_gets_its_view() {
    let line = "echo getconf _NPROCESSORS_ONLN >>job; $ORDINARY launch --view share --cpus 0 -- sh job";
    let outcome = for_anybody(&format!("{APPTAINER}; {line}")).ok();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("1\n", ""));
}

#[test]
fn a_word_that_is_not_run_costs_no_view() {
    let job = "echo 'echo \"no sudo or ssh\" >/dev/null; DATA=$HOME/shifter; getconf _NPROCESSORS_ONLN' >job";
    assert_eq!(for_anybody(&format!("{job}; $ORDINARY launch --view share --cpus 0 -- sh job")).ok().stdout, "1\n");
}

#[test]
fn cuda_gets_a_view_only_once_its_device_has_been_made() {
    // The model's namespace would let the task mount as root does, which takes no privileges away.
    let view = "setpriv --bounding-set=-all launch --view share --cpus 0 -- getconf _NPROCESSORS_ONLN";
    let gpu_node = repository().join("tests/programs/gpu-node");
    let outcome = run(&format!("{} nvidia sh -c '{view}; touch /dev/nvidia-uvm; {view}'", gpu_node.display())).ok();
    assert_eq!(outcome.stderr.matches("CUDA must first make /dev/nvidia-uvm").count(), 1, "{outcome:?}");
    assert!(!outcome.stdout.starts_with("1\n"), "{outcome:?}");
}

#[test]
fn a_flag_counts_only_for_the_command_of_its_statement() {
    let is_withheld = |statements: &str| {
        let script = format!("cat >job <<'END'\nexit\n{statements}\nEND");
        !for_anybody(&format!("{script}\n$ORDINARY launch --view share --cores 1 -- sh job")).ok().stderr.is_empty()
    };
    let apart = ["cp a b; mkdir -p c", "cp 'a' \"b\"\nmkdir -p c", "sed s/a/b/ c | grep -i d"];
    let together = ["sed 's/a/b/;s/c|d/e/' -i f", "cp a b \\\n -p", "sed 's/a/b/\ns/c/d/' -i e"];
    assert_eq!([apart.map(is_withheld), together.map(is_withheld)], [[false; 3], [true; 3]]);
}

#[test]
fn a_user_namespace_is_withheld_from_what_it_would_break() {
    for (line, named) in [
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 $ORDINARY launch --view share -- sh job", "MPI"),
        ("echo 'false && podman run x' >>job; $ORDINARY launch --view share --cores 1 -- sh job", "podman"),
        ("echo 'false && sed -e s/a/b/ -i.old x' >>job; $ORDINARY launch --view share --cores 1 -- sh job", "sed -i"),
        (
            "echo 'false && ssh x' >more.sh; echo . ./more.sh >>job; $ORDINARY launch --view share --cores 1 -- sh job",
            "ssh",
        ),
        (
            "mkdir ssh; echo ' EnableSSHKeysign yes' >ssh/ssh_config; echo 'false && scp a b:' >>job; \
            unshare -m $( ((EUID)) && echo -r) sh -c \"mount --bind ssh /etc/ssh; \
            ${ORDINARY:-setpriv --bounding-set=-all} launch --view share --cores 1 -- sh job\"",
            "runs scp, which needs a setuid",
        ),
        ("KRB5CCNAME=KEYRING:persistent:1 $ORDINARY launch --view share --cores 1 -- sh job", "Kerberos"),
        (&format!("{APPTAINER}; chmod u+s $starter; $ORDINARY launch --view share --cores 1 -- sh job"), "apptainer"),
    ] {
        let outcome = for_anybody(&format!("echo cat /sys/devices/system/cpu/online >job; sh job; {line} || :"));
        let lines: Vec<&str> = outcome.stdout.lines().collect();
        assert!(lines[0] == lines[1] && outcome.stderr.contains(named), "{outcome:?}");
    }
}
