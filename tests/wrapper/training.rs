//! What the presets tell PyTorch, torchrun and JAX on the second node of a step.

use super::*;

const STEP: &str = "export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2 SLURM_NODEID=1 SLURM_STEP_NODELIST=gpu[07,11] \
    SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE='1(x2)' CUDA_VISIBLE_DEVICES=0,1,2,3";
const TORCHRUNS: &str = "PET_NNODES PET_NODE_RANK PET_MASTER_ADDR PET_MASTER_PORT PET_NPROC_PER_NODE";

/// The values that the planned rank gets of some variables, and the notes.
fn planned(before: &str, flags: &str, names: &str) -> (String, String) {
    let plan = run(&format!("{before}\nlaunch plan --topology $NODE --format json {flags}")).json();
    let variables = &plan["ranks"][0]["env"];
    let values: Vec<&str> = names.split(' ').map(|name| variables[name].as_str().unwrap_or("-")).collect();
    (values.join(" "), plan["notes"].to_string())
}

/// The same for torchrun, in a task that runs a script.
fn torchruns(before: &str, script: &str) -> (String, String) {
    let before = format!("{STEP} {before}\ncat >run.sh <<'END'\n{script}\nEND");
    planned(&before, "--cpu-config pytorch,ports=5000 -- bash run.sh", TORCHRUNS)
}

#[test]
fn torchrun_is_told_all_where_its_line_says_nothing_of_the_rendezvous() {
    for line in [
        "torchrun train.py --nnodes 3 $(cat flags)",
        "python -m torch.distributed.run --nproc_per_node $(nproc) -r 2 --no-python ./app --standalone",
        "CMD='torchrun --max-restarts=3 -m package.train'; bash -c \"$CMD\"",
        "torchrun $(pwd)/train.py",
    ] {
        assert_eq!(torchruns("", line), ("2 1 gpu07 5000 4".into(), "[]".into()), "{line}");
    }
    assert_eq!(torchruns("MASTER_ADDR=mine PET_MASTER_PORT=6000", "torchrun a.py").0, "2 1 mine - 4");
    assert_eq!(torchruns("", "CUDA_VISIBLE_DEVICES=0,1 torchrun a.py").0, "2 1 gpu07 5000 gpu");
}

#[test]
fn and_nothing_where_it_does_or_may() {
    for (variables, line, note) in [
        ("", "torchrun --nproc_per_node 4 --standalone train.py", ""),
        ("", "torchrun --nnode=1 train.py", ""),
        ("", "torchrun -r 2 --rdzv_endpoint $HEAD train.py", ""),
        ("", "torchrun a.py; torchrun --master_port 1234 b.py", ""),
        ("", "export PET_RDZV_BACKEND=c10d; torchrun train.py", ""),
        ("PET_NNODES=1", "torchrun train.py", ""),
        ("", "accelerate launch --multi_gpu train.py", ""),
        (
            "",
            "true\ntorchrun $(cat flags) train.py",
            "run.sh:2 runs torchrun with an argument that is known only at run time",
        ),
        ("SLURM_NTASKS=3", "torchrun train.py", "needs one task on each node"),
    ] {
        let (values, notes) = torchruns(variables, line);
        assert!(values == "- - - - -" && notes.contains(note) && note.is_empty() == (notes == "[]"), "{line}: {notes}");
    }
    assert_eq!(planned(STEP, "-- torchrun train.py", TORCHRUNS).0, "- - - - -");
}

#[test]
fn workers_are_placed_under_auto_where_we_see_torchrun_and_under_pytorch_always() {
    for (flags, is_placed) in [
        ("-- sh -c 'accelerate launch a.py'", true),
        ("-- ./sites-own a.py", false),
        ("--cpu-config pytorch -- ./sites-own a.py", true),
        ("--cpu-config pytorch,workers=off -- torchrun a.py", false),
    ] {
        assert_eq!(planned("", flags, "PYTHON_EXEC").0.ends_with("/launch"), is_placed, "{flags}");
    }
}

#[test]
fn a_lone_task_is_a_world_of_one_unless_it_has_several_gpus() {
    let lone = |gpus: &str, code: &str| {
        let flags = format!("-n 1 --cpu-config pytorch,gpus={gpus} -- python a.py");
        planned(&format!("echo '{code}' >a.py"), &flags, "RANK WORLD_SIZE LOCAL_RANK MASTER_ADDR PL_TRAINER_DEVICES")
    };
    let reads = "import os; rank = os.environ[\"LOCAL_RANK\"]";
    assert_eq!(lone("none", "").0, "0 1 - 127.0.0.1 -");
    assert_eq!(lone("0", reads).0, "0 1 0 127.0.0.1 -");
    assert_eq!(lone("0", &format!("import lightning; {reads}")).0, "0 1 - 127.0.0.1 -");
    let (values, notes) = lone("0-1", reads);
    assert!(values == "- - - 127.0.0.1 -" && notes.contains("ask for a task for each GPU"), "{values} {notes}");
}

#[test]
fn jax_and_a_sites_variables_get_the_steps_endpoint() {
    let names = "JAX_COORDINATOR_ADDRESS JAX_COORDINATOR_PORT";
    assert_eq!(planned(STEP, "--cpu-config jax,ports=5000", names).0, "gpu07:5000 5000");
    assert_eq!(planned(&format!("{STEP} JAX_COORDINATOR_PORT=6000"), "--cpu-config jax", names).0, "- -");
    let site =
        "printf 'head = \"{host}.hsn\"\\nports = \"6000-6000\"\\nenv.AT = \"{head}:{port} {node_rank}/{nodes}\"' >site";
    assert_eq!(planned(&format!("{site}; {STEP} CPU_CONFIG_FILE=site"), "", "AT").0, "gpu07.hsn:6000 1/2");
}

#[test]
fn torchrun_in_a_farms_slot_has_one_node_whatever_is_known_of_the_launch_around_it() {
    for before in [STEP.to_owned(), format!("{STEP}; unset SLURM_NTASKS")] {
        let flags = "--slots 2 --cpu-config pytorch -- torchrun train.py";
        assert_eq!(planned(&before, flags, "PET_NNODES PET_NODE_RANK").0, "1 0", "{before}");
    }
}

#[test]
fn nothing_is_guessed() {
    for (before, flags) in [
        (&*format!("{STEP} SLURM_DISTRIBUTION=arbitrary"), ""),
        (&format!("{STEP} SLURMD_NODENAME=gpu07"), ""),
        ("export MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 PMI_RANK=1 PMI_SIZE=2", ""),
        ("", "--local-rank 0 --local-size 2"),
    ] {
        let (values, notes) = planned(before, &format!("--cpu-config pytorch {flags}"), "CPU_CONFIG_HEAD MASTER_PORT");
        assert!(values == "- -" && notes.contains("does not say where rank 0 runs"), "{before}: {notes}");
    }
}

#[test]
fn a_head_or_ports_that_cannot_be_used_are_refused() {
    for (option, fix) in
        [("head=gpu07", "{host}-ib"), ("head={host};x", "{host}-ib"), ("ports=80-90", "1024"), ("ports=9-", "1024")]
    {
        let outcome = run(&format!("launch --cpu-config 'auto,{option}' -- true"));
        assert!(outcome.status == 125 && outcome.stderr.contains(fix), "{outcome:?}");
    }
}
