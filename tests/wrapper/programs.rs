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
        ("", "snakemake --cores 8", "the command runs snakemake"),
        ("echo 'module load java; nextflow run main.nf' >run", "sh run", "run:1 runs nextflow"),
        ("echo 'from distributed import Client' >a.py", "python a.py", "a.py:1 imports distributed.Client"),
        ("", "gmx_mpi_d mdrun -ntomp 3", "runs gmx_mpi_d -ntomp"),
        ("echo 'gmx mdrun \"$@\"' >run", "./run -nt 4", "run:1 runs gmx -nt"),
        ("printf 'export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}\\nmpirun a' >run", "sh run", "run:2 runs mpirun"),
        ("echo 'search.fit(x, n_jobs=-1)' >a.py", "python a.py", "a.py:1 calls fit() with n_jobs"),
    ] {
        let (threads, notes) = count(setup, &format!("-- {command}"));
        assert!(threads == "-" && notes.contains(named) && notes.contains("threads=N"), "{command}: {threads} {notes}");
    }
}

#[test]
fn a_mere_mention_changes_nothing() {
    for (setup, command) in [
        ("printf '# start with srun\\n./a # not mpirun\\n' >run", "-- ./run"),
        ("printf 'import deepspeed\\n\"\"\"Use torchrun.\"\"\"\\n' >a.py", "-- python a.py"),
        ("echo 'gmx mdrun -ntomp $OMP_NUM_THREADS' >run", "-- sh run"),
        ("echo 'from torch import distributed' >a.py", "-- python a.py"),
        ("echo 'make -j$(nproc)' >run", "-- sh run"),
        ("echo 'conda activate snakemake; n_jobs=2; ./a >nextflow.log' >run", "-- sh run"),
        ("mkfifo pipe", "-- sh pipe"),
        ("", "-- gmx mdrun"),
        ("", "-- echo srun -nt"),
        ("", "--threads 16 -- mpirun a"),
    ] {
        assert_eq!(count(setup, command), ("16".into(), "[]".into()), "{command}");
    }
}

#[test]
fn python_with_several_gpus_gets_only_the_counts_that_the_user_gives() {
    let names = ["OMP_NUM_THREADS", "PYTHON_CPU_COUNT", "JAX_LOCAL_DEVICE_IDS"];
    let told = |line: &str| variables_of(2, "#!/usr/bin/python3\n", line, &names);
    assert_eq!(["-- ./script", "-- sh -c 'python -m server'"].map(told), ["- - 0,1"; 2]);
    assert_eq!(["--threads 3 -- ./script", "--cpu-config pool -- ./script"].map(told), ["3 - 0,1", "1 - 0,1"]);
    assert_eq!(["-- Rscript a.R", "-- ./app"].map(told), ["32 32 0,1"; 2]);
}

#[test]
fn the_explanation_names_each_line_that_changed_the_task() {
    let script = "export XLA_FLAGS=--own\nmake\nsudo x\nsingularity exec -e x.sif app";
    let line = "launch plan -n 4 --topology $NODE --cpu-config pool,xla=auto,gpus=none,quiet --explain --format json -- sh job";
    let text = run(&format!("echo '{script}' >job; {line}")).json()["ranks"][0]["explanation"].to_string();
    for (cause, option) in [
        ("job:1 sets XLA_FLAGS", "xla=N"),
        ("job:2 runs make", "threads=1"),
        ("job:3 runs sudo", "mounts = true"),
        ("job:4 runs singularity -e", "container=none"),
    ] {
        assert!(text.contains(cause) && text.contains(option), "{cause}: {text}");
    }
}

#[test]
fn a_site_adds_and_replaces_entries() {
    let site = "printf '[program.own]\\ncommands = [\"solve*\"]\\nthread_flags = \"-t\"\\n[program.joblib]' >site; export CPU_CONFIG_FILE=site";
    assert_eq!(["-- solver -t 2", "-- python -m joblib"].map(|command| count(site, command).0), ["-", "16"]);
}

#[test]
fn ray_and_flux_are_launchers_only_with_a_subcommand() {
    for (setup, command, threads) in [
        ("", "ray start --head", "-"),
        ("echo '/opt/bin/flux start ./workflow' >run", "sh run", "-"),
        ("printf 'import ray\\nray.init()' >a.py; echo 'python a.py' >run", "./run", "-"),
        ("echo 'ray = table[\"flux\"]' >a.py", "python a.py", "16"),
        ("", "./flux input.dat", "16"),
    ] {
        assert_eq!(count(setup, &format!("-- {command}")).0, threads, "{setup}: {command}");
    }
}

#[test]
fn a_script_that_counts_the_node_hears_of_the_preset_that_it_needs() {
    let preset = |script: &str, command: &str| {
        let notes =
            count(&format!("cat >a.py <<'END'\n{script}\nEND\ncp a.py a.R; echo 'python3 -u a.py' >job"), command).1;
        notes.split("--cpu-config=").skip(1).map(|rest| rest.trim_end_matches(['"', ']'])).collect::<String>()
    };
    for (script, command, expected) in [
        ("with multiprocessing.Pool() as pool:", "-- python a.py", "pool"),
        ("ProcessPoolExecutor(max_workers=None)", "-- sh job", "pool"),
        ("n = os.cpu_count()\nPool(n)", "-- python a.py", "pool"),
        ("parallel::mclapply(x, f, mc.cores = detectCores() - 1)", "-- Rscript a.R", "pool"),
        ("train(threads=os.cpu_count())", "-- python a.py", "fit"),
        ("Pool(4); Pool(processes=n); ThreadPool()  # not Pool()", "-- python a.py", ""),
        ("Pool()", "--cpu-config fit -- python a.py", ""),
    ] {
        assert_eq!(preset(script, command), expected, "{script}");
    }
    let whole =
        run("echo 'Pool()' >a.py; launch plan --gpus none --topology $NODE --format json -- python a.py").json();
    assert_eq!(whole["notes"].to_string(), "[]");
}

#[test]
fn a_container_that_drops_the_variables_gets_copies_and_its_gpu_list() {
    let list = |command: &str| {
        let plan =
            run(&format!("CUDA_VISIBLE_DEVICES=2,3 launch plan -n 2 --topology $NODE --format json {command}")).json();
        plan["ranks"][1]["env"]["SINGULARITYENV_CUDA_VISIBLE_DEVICES"].as_str().unwrap_or("-").to_owned()
    };
    assert_eq!(list("-- singularity exec -e x.sif app"), "3");
    assert_eq!(list("--visible keep -- singularity exec -e x.sif app"), "2,3");
    assert_eq!(list("--container none -- singularity exec -e x.sif app"), "-");
    assert_eq!(list("-- singularity exec x.sif app -e"), "-");
}

fn variables(script: &str, line: &str, names: &[&str]) -> String {
    variables_of(4, script, line, names)
}

fn variables_of(ranks: usize, script: &str, line: &str, names: &[&str]) -> String {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("script"), script).unwrap();
    let plan = scratch.run(&format!("launch plan -n {ranks} --topology $NODE --format json {line}")).json();
    names.iter().map(|name| plan["ranks"][0]["env"][name].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

#[test]
fn under_pool_a_script_with_nproc_has_its_libraries_told_instead() {
    let told = |script, options| {
        variables(script, &format!("--cpu-config {options} -- sh script"), &["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
    };
    assert_eq!(told("xargs -P `nproc` ./a", "pool"), "- 1");
    assert_eq!(told("export OMP_NUM_THREADS=$(nproc)", "pool"), "- -");
    assert_eq!([told("torch --nproc 2", "pool"), told("make -j$(nproc)", "auto,threads=1")], ["1 -"; 2]);
}

#[test]
fn under_pool_nproc_also_counts_in_a_makefile_and_in_a_shell_without_a_script() {
    let show = "echo $(nproc) $MKL_NUM_THREADS";
    let pool = "launch --cpu-config pool,view=node,smt=on --";
    let expected = run("echo $(nproc) 1").stdout;
    let make = format!("printf 'all:\\n\\t@%s' '{}' >Makefile; {pool} make", show.replace('$', "$$"));
    for line in [make, format!("echo '{show}' | {pool} bash -e")] {
        assert_eq!(run(&line).ok().stdout, expected, "{line}");
    }
    assert!(run(&format!("{pool} env")).ok().stdout.contains("OMP_NUM_THREADS=1\n"));
}

#[test]
fn a_script_that_may_set_xla_flags_keeps_control_of_them() {
    let has_ours = |script, line| variables(script, &format!("--gpus none {line} script"), &["XLA_FLAGS"]) != "-";
    let python = "os.environ.setdefault('XLA_FLAGS', '--own')";
    assert!(!has_ours(python, "-- python") && has_ours(python, "--xla 2 -- python"));
    assert!(!has_ours("mpirun a", "-- sh") && has_ours("mpirun a", "--xla 2 -- sh"));
    for (script, expected) in [
        ("export XLA_FLAGS=${XLA_FLAGS:---own}", false),
        (": ${XLA_FLAGS:=--own}", false),
        ("[ -n \"$XLA_FLAGS\" ] || export XLA_FLAGS=--own", false),
        ("export XLA_FLAGS=\"$XLA_FLAGS --own\"", true),
    ] {
        assert_eq!(has_ours(script, "-- sh"), expected, "{script}");
    }
}

#[test]
fn a_preset_leaves_the_main_thread_of_a_rank_with_a_gpu_free() {
    let pinning =
        |options| variables("", &format!("--cpu-config {options} -- ./app"), &["OMP_PLACES", "OMP_PROC_BIND"]);
    assert_eq!(["kokkos", "openmp"].map(pinning), ["- false"; 2]);
    assert_eq!(["kokkos,gpus=none", "kokkos,pin=on"].map(pinning), ["cores spread"; 2]);
}
