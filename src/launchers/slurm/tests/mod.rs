//! Slurm steps, each described as data and decided as the plugin and the wrapper would.

mod srun;
mod unasked;

use proptest::prelude::*;

use super::gpu_bind::GpuBind;
use super::{bindings, step};
use crate::host::Host;
use crate::host::files::Files;
use crate::testing::{HDR, Machine, cpus, environ, lists, seeded, tree};
use srun::{Srun, cpu_lists, gpu_lists};

/// Two sockets, each with two NUMA nodes of two cores and a GPU.
fn gpu_node(tasks: usize) -> Srun {
    Srun::new(Machine::new(2, 2, 1, 2).nvidia(&[0, 1, 2, 3]), tasks).with("CUDA_VISIBLE_DEVICES", "0,1,2,3")
}

/// `--gpus-per-task=1` or the like, under ConstrainDevices.
fn confined(srun: Srun, minors: &[u32]) -> Srun {
    let srun = Srun { devices: Some(minors.iter().map(|&minor| vec![minor]).collect()), ..srun };
    srun.in_tasks("SLURMD_TRES_BIND", "gpu:per_task:1").in_tasks("CUDA_VISIBLE_DEVICES", "0")
}

#[test]
fn masks_and_maps_repeat_and_go_round() {
    let node = Machine::new(1, 3, 1, 2).node();
    let of = |binding| bindings::masks(&environ(&[("SLURM_CPU_BIND", binding)]), &node, 4).map(|masks| lists(&masks));
    assert_eq!(of("quiet,rank").unwrap(), ["0", "1", "2", "3"]);
    assert_eq!(of("quiet,rank_ldom").unwrap(), ["0-1", "2-3", "4-5", "0-1"]);
    assert_eq!(of("quiet,map_ldom:2,4").unwrap(), ["4-5", "2-3", "4-5", "2-3"]);
    assert_eq!(of("quiet,mask_ldom:0x3,4").unwrap(), ["0-3", "4-5", "0-3", "4-5"]);
    assert_eq!(of("quiet,mask_cpu:0x03,0x0C").unwrap(), ["0-1", "2-3", "0-1", "2-3"]);
    assert_eq!(of("quiet,map_cpu:5*3,0x10*99999999").unwrap(), ["5", "5", "5", "16"]);
    assert_eq!(of("quiet,none"), None);
}

#[test]
fn gpu_bindings_of_old_and_new_releases() {
    let of = |binding| GpuBind::read(&environ(&[("SLURMD_TRES_BIND", binding)]), 2);
    assert_eq!(of("gpu:per_task:1"), Some(GpuBind::PerTask));
    let listed = GpuBind::Listed(vec![vec!["1".into()], vec!["0".into()]]);
    assert_eq!(of("gres/nic:closest+gres/gpu:verbose,map_gpu:1,0"), Some(listed));
    assert_eq!(of("gres/gpu:none"), Some(GpuBind::None));
    assert_eq!(of("gres/shard:per_task:2"), Some(GpuBind::PerTask));
    let words = |list: &str| list.split(',').map(String::from).collect::<Vec<_>>();
    assert_eq!(of("gpu:mask_gpu:12,0x12"), Some(GpuBind::Listed(vec![words("2,3"), words("1,4")])));
}

#[test]
fn the_steps_cpuset_under_both_cgroup_versions() {
    let of = |cgroup: &str, file: &str| {
        let files = Files::in_memory(tree(&[("proc/self/cgroup", cgroup), (file, "2-3")]));
        step::cpuset(&Host { files, ..Host::detached(environ(&[])) }, 1)
    };
    let v2 = "sys/fs/cgroup/system.slice/n1_slurmstepd.scope/job_7/step_1/user/cpuset.cpus";
    assert_eq!(of("0::/system.slice/n1_slurmstepd.scope/job_7/step_1/slurm", v2), Some(cpus("2-3")));
    assert_eq!(of("0::/system.slice/n1_slurmstepd.scope/job_7/step_1/user/task_0", v2), Some(cpus("2-3")));
    assert_eq!(of("0::/system.slice/n1_slurmstepd.scope/job_7/step_10/slurm", v2), None);
    let v1 = "sys/fs/cgroup/cpuset/slurm/uid_0/job_7/step_1/cpuset.cpus";
    let component = "sys/fs/cgroup/job_7/step_1+1/user/cpuset.cpus";
    assert_eq!(of("0::/job_7/step_1+1/slurm", component), Some(cpus("2-3")));
    assert_eq!(of("4:memory:/other\n3:cpuset:/slurm/uid_0/job_7/step_1\n0::/", v1), Some(cpus("2-3")));
}

#[test]
fn slurm_counts_cores_socket_by_socket() {
    let mut node = Machine::new(2, 1, 1, 2).smt(2).node();
    node.packages = vec![cpus("0,2,4,6"), cpus("1,3,5,7")];
    node.numa_nodes.clear();
    node.l3_groups.clear();
    assert_eq!(lists(node.logical_cores()), ["0,4", "2,6", "1,5", "3,7"]);
}

#[test]
fn without_a_cpuset_the_plugin_goes_by_slurms_cores_where_the_masks_are_fewer() {
    let srun =
        Srun { cpus: cpus("2-5"), has_cpuset: false, ..Srun::new(Machine::new(1, 1, 1, 8), 2) }.masks(&["2", "3"]);
    assert_eq!(cpu_lists(&srun.plugin()), ["2-3", "4-5"]);
    assert_eq!(cpu_lists(&srun.wrapper()), ["2", "3"]);
}

#[test]
fn a_task_that_is_confined_to_a_gpu_gets_the_cores_and_adapter_planned_for_it() {
    let mut srun = confined(gpu_node(4), &[2, 0, 3, 1]).options("auto,nic=ucx");
    srun.machine = srun.machine.nic("mlx5_0", 9, 0, HDR).nic("mlx5_1", 9, 0, HDR);
    let tasks = srun.plugin();
    assert_eq!(
        (cpu_lists(&tasks), gpu_lists(&tasks).concat()),
        (["4-5", "0-1", "6-7", "2-3"].map(String::from).into(), "2031".into())
    );
    assert_eq!(
        tasks.iter().map(|task| &task.rank.nics[0]).collect::<Vec<_>>(),
        ["mlx5_0", "mlx5_0", "mlx5_1", "mlx5_1"]
    );
    assert_eq!([tasks[0].value("CUDA_VISIBLE_DEVICES"), tasks[0].value("CPU_CONFIG_ALLOCATION")], ["-", "0-7"]);
}

#[test]
fn tasks_that_share_a_gpu_each_claim_one_of_its_shares() {
    let tasks = confined(gpu_node(8), &[0, 0, 1, 1, 2, 2, 3, 3]).plugin();
    assert_eq!(cpu_lists(&tasks), ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[test]
fn the_wrapper_keeps_slurms_cpus_where_it_cannot_see_the_other_tasks_gpus() {
    let tasks = confined(gpu_node(2), &[0, 1]).masks(&["4-7", "0-3"]).wrapper();
    assert_eq!(cpu_lists(&tasks), ["4-7", "0-3"]);
    assert!(tasks[0].notes[0].contains("Slurm's CPUs are kept"));
}

#[test]
fn the_users_masks_are_kept_and_an_option_that_they_overrule_gets_a_note() {
    let srun = gpu_node(4).with("SLURM_CPU_BIND", "map_cpu:6,4,2,0").masks(&["6", "4", "2", "0"]);
    let tasks = srun.options("auto,cores=2").plugin();
    assert_eq!((cpu_lists(&tasks).concat(), gpu_lists(&tasks).concat()), ("6420".into(), "3210".into()));
    assert_eq!(tasks[0].notes, ["cores=2 gives way to --cpu-bind; leave one of them out"]);
}

#[test]
fn the_explanation_says_that_mem_gives_way_to_mem_bind() {
    let step = [
        ("SLURM_STEP_ID", "0"),
        ("SLURM_LOCALID", "0"),
        ("SLURM_STEP_TASKS_PER_NODE", "1"),
        ("SLURM_MEM_BIND", "none"),
    ];
    let placement = crate::testing::placed(&Machine::new(2, 1, 1, 2).request(0, "auto,mem=bind", &step)).unwrap();
    assert_eq!(placement.ranks()[0].memory_policy, "local");
    assert_eq!(placement.decision().explain()[1], "mem=bind comes from --cpu-config, but gives way to --mem-bind.");
}

prop_compose! {
    fn steps()(
        shape in (1..=2u32, 1..=2u32, 1..=2u32, 1..=4u32, 1..=2u32),
        gpus in prop::collection::vec(0..4u32, 0..5),
        keep in prop::collection::vec(prop::bool::weighted(0.8), 32),
        tasks in 1..10usize,
        has_cpuset in any::<bool>(),
        cpus_per_task in prop::option::of(1..5usize),
        options in prop::sample::subsequence(vec![",smt=off", ",spare=share", ",near=node", ",order=random", ",mem=bind", ",cores=2", ",reserve=0"], 0..3),
        variable in prop::sample::select(vec![("A", ""), ("SLURM_MEM_BIND", "local"), ("SLURM_MEM_BIND", "rank"), ("OMP_NUM_THREADS", "3"), ("SLURM_THREADS_PER_CORE", "1")]),
    ) -> Srun {
        let (sockets, numa, l3, cores, threads) = shape;
        let gpus: Vec<u32> = gpus.iter().map(|node| node % (sockets * numa)).collect();
        let machine = Machine::new(sockets, numa, l3, cores).smt(threads).nvidia(&gpus);
        let cpus = machine.node().cores.iter().enumerate().filter(|&(core, _)| core == 0 || keep[core]).map(|(_, cpus)| cpus).collect();
        let srun = Srun { cpus, has_cpuset, cpus_per_task, ..Srun::new(machine, tasks) };
        let listed = crate::wording::joined(0..gpus.len(), ",");
        srun.options(&format!("auto{}", options.concat())).with("CUDA_VISIBLE_DEVICES", &listed).with(variable.0, variable.1)
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_wrapper_and_the_plugin_decide_alike(srun in steps()) {
        let outcome = |result: Result<_, crate::Error>| result.map_err(|error| error.to_string());
        prop_assert_eq!(outcome(srun.try_wrapper()), outcome(srun.try_plugin()));
    }
}

#[test]
fn one_note_says_that_the_users_masks_are_kept_or_that_their_order_is_not() {
    let bound = gpu_node(2).with("SLURM_CPU_BIND", "map_cpu:6,4").masks(&["6", "4"]);
    assert!(matches!(&bound.plugin()[0].notes[..], [note] if note.starts_with("--cpu-bind has chosen")));
    let cyclic = gpu_node(4).with("SLURM_DISTRIBUTION", "block:cyclic");
    assert!([cyclic.plugin(), cyclic.wrapper()].iter().all(|tasks| tasks[0].notes[0].starts_with("--distribution")));
}

#[test]
fn ranks_bound_by_numa_node_each_get_its_gpu() {
    let srun = gpu_node(4).with("SLURM_CPU_BIND", "map_ldom:3,2,1,0").masks(&["6-7", "4-5", "2-3", "0-1"]);
    let tasks = srun.in_tasks("SLURM_CPU_BIND_TYPE", "map_ldom:").in_tasks("SLURM_CPU_BIND_LIST", "3,2,1,0").plugin();
    assert_eq!(gpu_lists(&tasks).concat(), "3210");
}

#[test]
fn gpu_bind_none_keeps_the_list_unless_an_option_asks() {
    let srun = gpu_node(4).in_tasks("SLURMD_TRES_BIND", "gpu:none");
    assert!([srun.plugin(), srun.wrapper()].iter().all(|tasks| tasks[1].value("CUDA_VISIBLE_DEVICES") == "-"));
    assert_eq!(srun.options("auto,visible=own").plugin()[1].value("CUDA_VISIBLE_DEVICES"), "1");
}

#[test]
fn tasks_stay_next_to_the_gpus_that_were_closest_to_slurms_masks() {
    let cyclic = gpu_node(4).masks(&["0-1", "4-5", "2-3", "6-7"]);
    let devices = Some([[0, 1], [2, 3], [0, 1], [2, 3]].map(Vec::from).into());
    let closest = Srun { devices, ..cyclic.clone() }.in_tasks("CUDA_VISIBLE_DEVICES", "0,1");
    for srun in [
        closest.clone().in_tasks("SLURMD_TRES_BIND", "gpu:closest"),
        closest.with("SLURM_CPU_CONFIG_SRUN", "1,accel-bind"),
    ] {
        assert_eq!(cpu_lists(&srun.plugin()), ["0-1", "4-5", "2-3", "6-7"]);
    }
    let single = confined(cyclic.in_tasks("SLURMD_TRES_BIND", "gpu:single:1"), &[0, 3, 0, 3]).plugin();
    assert!(single.iter().enumerate().all(|(rank, task)| task.rank.cpus.is_subset(&cpus(["0-3", "4-7"][rank % 2]))));
}

#[test]
fn mem_bind_rank_leaves_tasks_beyond_the_last_node_unbound() {
    let tasks = Srun::new(Machine::new(2, 1, 1, 4), 3).with("SLURM_MEM_BIND", "quiet,rank").plugin();
    assert_eq!(tasks.iter().map(|task| task.rank.memory_policy).collect::<Vec<_>>(), ["bind", "bind", "local"]);
}

#[test]
fn an_inherited_threads_per_core_does_not_halve_cpus_per_task() {
    let srun = Srun { cpus_per_task: Some(4), ..Srun::new(Machine::new(1, 1, 1, 4).smt(2), 2) };
    let srun = srun.with("SLURM_THREADS_PER_CORE", "1");
    assert_eq!(cpu_lists(&srun.plugin()), ["0-1,4-5", "2-3,6-7"]);
    assert_eq!(cpu_lists(&Srun { cpus_per_task: Some(2), ..srun }.plugin()), ["0-1", "2-3"]);
}

#[test]
fn an_offline_cpu_does_not_shift_a_step_onto_other_cores() {
    let mut srun = Srun { cpus: cpus("0-3"), has_cpuset: false, ..Srun::new(Machine::new(1, 1, 1, 8), 1) };
    srun.machine = srun.machine.with("sys/devices/system/cpu/online", "0,2-7");
    assert_eq!(cpu_lists(&srun.plugin()), ["0,2-3"]);
}

#[test]
fn crays_variables_do_not_turn_srun_into_another_launcher() {
    let srun = Srun { cpus: cpus("2-5"), ..Srun::new(Machine::new(1, 1, 1, 8), 1) }.masks(&["2"]);
    assert_eq!(cpu_lists(&srun.in_tasks("PALS_LOCAL_RANKID", "0").in_tasks("PMI_LOCAL_SIZE", "1").wrapper()), ["2-5"]);
}

#[test]
fn copies_of_sruns_variables_for_pytorch_do_not_divide_a_share_again() {
    let srun = gpu_node(2).masks(&["0-3", "4-7"]).in_tasks("LOCAL_RANK", "1").in_tasks("LOCAL_WORLD_SIZE", "2");
    let task = srun.wrapper().remove(1);
    assert_eq!((task.rank.cpus.to_string(), task.value("CUDA_VISIBLE_DEVICES")), ("4-7".into(), "0,2,1,3".into()));
    assert_eq!(task.value("MVP_ENABLE_AFFINITY"), "0");
}

#[test]
fn mem_bind_rank_goes_round_the_steps_cpus() {
    let srun = Srun::new(Machine::new(2, 1, 1, 1), 3).with("SLURM_MEM_BIND", "quiet,rank");
    assert_eq!([cpu_lists(&srun.plugin()), cpu_lists(&srun.wrapper())], [["0", "1", "0"]; 2]);
}
