//! Which commands get a thread count.

use super::*;

fn count(setup: &str, command: &str) -> (String, String) {
    let plan = run(&format!("{setup}\nlaunch plan -n 4 --topology $NODE --format json {command}")).json();
    (plan["ranks"][0]["env"]["OMP_NUM_THREADS"].as_str().unwrap_or("-").into(), plan["notes"].to_string())
}

#[test]
fn none_where_workers_would_each_inherit_it_or_a_flag_would_contradict_it() {
    for (setup, command, named) in [
        ("echo 'exec /opt/bin/torchrun x.py' >run", "./run", "torchrun"),
        ("printf 'cd a\\r\\nmpiexec.hydra ./a\\r\\n' >'my run'", "bash -e 'my run'", "mpiexec"),
        ("echo 'import joblib.parallel' >a.py", "sh -c 'cd . && python3 -u a.py'", "joblib"),
        (r#"echo 'run(["mpirun", "a"])' >a.py"#, "env A=1 python a.py", "mpirun"),
        ("export CPU_CONFIG=auto,workers=off", "python -m torch.distributed.run a.py", "torch.distributed.run"),
        ("", "gmx_mpi_d mdrun -ntomp 3", ""),
        ("echo 'gmx mdrun \"$@\"' >run", "./run -nt 4", ""),
    ] {
        let (threads, notes) = count(setup, &format!("-- {command}"));
        assert!(threads == "-" && notes.contains(named), "{command}: {threads} {notes}");
    }
}

#[test]
fn a_mere_mention_or_a_script_that_reads_it_changes_nothing() {
    for (setup, command) in [
        ("printf '# start with srun\\n./a # not mpirun\\n' >run", "-- ./run"),
        ("printf 'import deepspeed\\n\"\"\"Use torchrun.\"\"\"\\n' >a.py", "-- python a.py"),
        ("echo 'gmx mdrun -ntomp $OMP_NUM_THREADS' >run", "-- sh run"),
        ("mkfifo pipe", "-- sh pipe"),
        ("", "-- gmx mdrun"),
        ("", "-- echo srun -nt"),
        ("", "--threads 16 -- mpirun a"),
    ] {
        assert_eq!(count(setup, command), ("16".into(), "[]".into()), "{command}");
    }
}

#[test]
fn a_site_adds_and_replaces_entries() {
    let site = "printf '[program.own]\\ncommands = [\"solve*\"]\\nthread_flags = \"-t\"\\n[program.joblib]' >site; export CPU_CONFIG_FILE=site";
    assert_eq!(["-- solver -t 2", "-- python -m joblib"].map(|command| count(site, command).0), ["-", "16"]);
}
