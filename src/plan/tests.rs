//! Worked cases: a machine, a request, and the ranks that an expert would make of them.

use super::plan;
use crate::job::{Binding, CpuBinding, Demand, Gpus, Job, Mask, MaskSource, MemoryBinding};
use crate::options::Options;
use crate::testing::{CPUS, HDR, Machine, NODES, cpus, environ, placed};

/// Two sockets, each with two NUMA nodes of two L3 groups of four cores.
fn server() -> Machine {
    Machine::new(2, 2, 2, 4)
}

/// Four performance cores, eight efficiency cores, and two more without an L3.
fn laptop() -> Machine {
    let mut machine =
        Machine::new(1, 1, 1, 14).with("sys/devices/cpu_core/cpus", "0-3").with("sys/devices/cpu_atom/cpus", "4-13");
    for cpu in 0..12 {
        machine = machine.with(format!("{CPUS}/cpu{cpu}/cache/index3/shared_cpu_list"), "0-11");
    }
    machine.without("cpu12/cache/index3").without("cpu13/cache/index3")
}

fn refusal(machine: &Machine, ranks: usize, options: &str) -> String {
    let error = placed(&machine.request(ranks, options, &[])).unwrap_err();
    assert!(error.is_users());
    error.to_string()
}

#[test]
fn equal_shares_ascend_through_the_domains() {
    assert_eq!(server().smt(2).plan(4, "").cpu_lists(), ["0-7,32-39", "8-15,40-47", "16-23,48-55", "24-31,56-63"]);
}

#[test]
fn a_fifth_of_the_share_is_given_up_to_stay_inside_a_numa_node() {
    assert_eq!(server().plan(3, "").cpu_lists(), ["0-7", "8-15", "16-23"]);
    assert_eq!(Machine::new(2, 1, 1, 12).plan(3, "").cpu_lists(), ["0-7", "8-11,20-23", "12-19"]);
}

#[test]
fn small_ranks_spread_over_sockets_before_numa_nodes() {
    assert_eq!(server().plan(2, "auto,cores=2").cpu_lists(), ["0-1", "16-17"]);
    assert_eq!(server().plan(4, "auto,cores=3").cpu_lists(), ["0-2", "8-10", "16-18", "24-26"]);
}

#[test]
fn more_ranks_than_cores_get_hardware_threads_and_then_share() {
    let machine = Machine::new(1, 1, 1, 2).smt(2);
    assert_eq!(machine.plan(3, "").cpu_lists(), ["0", "2", "1"]);
    assert!(machine.plan(3, "").has_note("3 ranks share 2 cores"));
    assert_eq!(machine.plan(6, "").cpu_lists(), ["0", "0", "2", "1", "1", "3"]);
}

#[test]
fn cores_follow_the_gpus() {
    let machine = server().nvidia(&[3, 2, 1, 0]);
    assert_eq!(machine.plan(4, "").cpu_lists(), ["24-31", "16-23", "8-15", "0-7"]);
    assert_eq!(machine.plan(4, "auto,order=cpu").gpu_lists(), ["3", "2", "1", "0"]);
    assert_eq!(machine.plan(4, "auto,order=1+0+3+2").cpu_lists(), ["16-23", "24-31", "0-7", "8-15"]);
}

#[test]
fn fewer_ranks_than_gpus_take_neighbours_on_one_socket() {
    let placement = server().nvidia(&[0, 2, 1, 3]).plan(3, "");
    assert_eq!(placement.gpu_lists(), ["0,2", "1", "3"]);
    assert_eq!(placement.cpu_lists(), ["0-3,8-11", "16-23", "24-31"]);
}

#[test]
fn ranks_across_sockets_waste_no_cores() {
    let placement = Machine::new(4, 1, 1, 6).nvidia(&[0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]).plan(3, "");
    assert_eq!(placement.cpu_lists(), ["0-7", "8-15", "16-23"]);
}

#[test]
fn a_partial_round_goes_where_there_is_room() {
    assert_eq!(server().nvidia(&[0, 2]).plan(3, "auto,cpus=0-3+16-31").gpu_lists(), ["0", "1", "1"]);
}

#[test]
fn a_partial_round_leaves_every_rank_on_its_gpus_numa_node() {
    let machine = Machine::new(1, 4, 2, 8).nvidia(&[3, 3, 1, 1, 0, 0, 2, 2]);
    let mut node = machine.node();
    // As on Frontier, where each GPU is wired to one L3.
    for (gpu, l3) in node.gpus.iter_mut().zip([6, 7, 2, 3, 0, 1, 4, 5]) {
        gpu.wired = Some(node.l3_groups[l3].clone());
    }
    for size in [10, 11, 12, 14, 15, 20] {
        let gpus = Gpus::new(&node, &environ(&[]), false, |_| true);
        let job = Job { size, cpus: node.cpus.clone(), gpus, ..Job::default() };
        let shares = plan(&node, &job, &Options::default()).unwrap().shares;
        let is_local = |share: &super::Share| share.cpus.is_subset(&node.gpus[share.gpus[0].0].device.local);
        assert!(shares.iter().all(is_local), "{size} ranks: {shares:?}");
    }
}

#[test]
fn a_core_is_given_up_to_stay_next_to_the_gpu() {
    assert_eq!(server().nvidia(&[0, 1, 2]).plan(3, "auto,reserve=16").cpu_lists(), ["0-6", "8-14", "17-23"]);
}

#[test]
fn near_sets_how_far_cores_may_be() {
    let machine = server().nvidia(&[1]);
    assert_eq!(machine.plan(1, "auto,near=strict").cpu_lists(), ["8-15"]);
    assert_eq!(machine.plan(1, "auto,near=node").cpu_lists(), ["0-31"]);
    assert_eq!(machine.plan(1, "").cpu_lists(), ["0-15"]);
    assert!(machine.plan(1, "").has_note("near=node"));
    assert!(machine.plan(1, "auto,cpus=16-19").has_note("rank 0 runs far from the GPU"));
}

#[test]
fn a_socket_with_too_few_cores_for_half_a_share_does_not_shrink_the_ranks() {
    let placement = server().nvidia(&[3, 2, 1, 0]).plan(4, "auto,cpus=0-16");
    assert_eq!(placement.cpu_lists(), ["4-7", "12-15", "8-11", "0-3"]);
    assert!(placement.has_note("ranks 0-1 run far from the GPU"));
    assert_eq!(server().nvidia(&[3, 2, 1, 0]).plan(4, "auto,cpus=0-19").cpu_lists(), ["18-19", "16-17", "8-9", "0-1"]);
}

#[test]
fn idle_cores_and_a_crossed_socket_are_noted_and_explained() {
    let machine = Machine::new(2, 2, 2, 8).nvidia(&[3, 2, 1, 0]);
    let five = machine.plan(5, "");
    assert!(five.has_note("24 of 64 cores stay idle") && five.has_note("add spare=share"));
    assert_eq!(
        five.decision().explain()[1..4],
        [
            "An equal share of 64 cores among 5 ranks is 12.",
            "With 12 cores each, more ranks would be far from their GPU or memory.",
            "With 10 cores each, a rank would span NUMA nodes.",
        ]
    );
    assert!(machine.plan(1, "auto,gpus=0,cores=40").has_note("rank 0 runs far from the GPU"));
}

#[test]
fn a_rank_that_fits_no_numa_node_is_not_scattered_over_the_leftovers() {
    let placement = Machine::new(1, 4, 2, 8).nvidia(&[3, 3, 1, 1, 0, 0, 2, 2]).plan(9, "auto,reserve=1@l3");
    assert_eq!(placement.ranks().iter().map(|rank| (rank.threads, rank.memory_nodes.len())).max(), Some((6, 2)));
    assert!(placement.has_note("span NUMA nodes"));
}

/// Each rank's CPUs, helper CPUs and GPUs, for demands of cores, GPUs and helpers.
fn uneven(machine: &Machine, demands: &[(Option<usize>, Option<usize>, usize)]) -> Result<Vec<String>, String> {
    let node = machine.node();
    let demands: Vec<Demand> = demands.iter().map(|&(cores, gpus, helpers)| Demand { cores, gpus, helpers }).collect();
    let gpus = Gpus::new(&node, &environ(&[]), false, |_| true);
    let job = Job { size: demands.len(), demands, cpus: node.cpus.clone(), gpus, ..Job::default() };
    let shares = plan(&node, &job, &Options::default()).map_err(|error| error.to_string())?.shares;
    let gpus = |share: &super::Share| crate::wording::joined(share.gpus.iter().map(|gpu| gpu.0), ",");
    Ok(shares.iter().map(|share| format!("{}/{}/{}", share.cpus, share.helper_cpus, gpus(share))).collect())
}

#[test]
fn ranks_get_what_they_ask_for_and_the_others_share_the_rest() {
    let (small, large) = ((Some(2), None, 0), (Some(4), None, 1));
    assert_eq!(uneven(&Machine::new(2, 1, 1, 4), &[small, small, large]).unwrap(), ["4-5//", "6-7//", "0-3/3/"]);
    let (machine, coordinator, worker) = (server().nvidia(&[3, 2, 1, 0]), (Some(1), Some(0), 0), (None, None, 0));
    assert_eq!(
        uneven(&machine, &[coordinator, worker, worker, worker, worker]).unwrap(),
        ["7//", "24-30//0", "16-22//1", "8-14//2", "0-6//3"]
    );
    assert!(uneven(&machine, &[(Some(32), None, 0), worker]).unwrap_err().contains("needs 33 cores, but only 32"));
    assert!(uneven(&machine, &[(None, Some(5), 0)]).unwrap_err().contains("5 GPUs, but the job has 4"));
}

#[test]
fn a_random_order_is_a_permutation_that_ranks_agree_on() {
    let machine = server().nvidia(&[0, 1, 2, 3]);
    let of = |step: &str, rank: &str| {
        let variables = [("SLURM_STEP_ID", step), ("SLURM_LOCALID", rank), ("SLURM_STEP_TASKS_PER_NODE", "4")];
        placed(&machine.request(0, "auto,order=random", &variables)).unwrap().gpu_lists()
    };
    assert_eq!(of("1", "0"), of("1", "3"));
    assert!(["2", "3", "4"].iter().any(|step| of(step, "0") != of("1", "0")));
    assert!((0..4).all(|gpu| of("1", "0").contains(&gpu.to_string())));
}

#[test]
fn spare_cores_can_be_shared_out() {
    assert!(
        Machine::new(2, 1, 1, 5)
            .plan(6, "")
            .has_note("4 of 10 cores stay idle so that the shares are equal; add spare=share")
    );
    assert_eq!(Machine::new(2, 1, 1, 5).plan(4, "auto,spare=share").cpu_lists(), ["0-1,4", "2-3", "5-6,9", "7-8"]);
}

#[test]
fn reserved_cores_are_whole_and_counted_on_the_node() {
    let machine = Machine::new(1, 1, 2, 4).smt(2);
    assert_eq!(machine.plan(2, "auto,reserve=1@l3,smt=off").cpu_lists(), ["1-3", "5-7"]);
    assert_eq!(machine.plan(1, "auto,reserve=8").cpu_lists(), ["1-7,9-15"]);
    assert_eq!(machine.plan(1, "auto,reserve=1@l3,cpus=2-5").cpu_lists(), ["2-3,5"]);
    assert!(refusal(&machine, 1, "auto,reserve=4@l3").contains("all of the CPUs"));
}

#[test]
fn impossible_requests_name_what_there_is() {
    assert!(refusal(&server(), 4, "auto,cores=9").contains("only 32 can be used"));
    assert!(refusal(&server(), 1, "auto,cpus=30-33").contains("32-33 is outside"));
    assert!(refusal(&server().nvidia(&[0]), 1, "auto,gpus=1").contains("no GPU 1"));
}

#[test]
fn cpus_per_task_counts_hardware_threads() {
    let of = |extra: &[(&str, &str)]| {
        let step = [("SLURM_STEP_ID", "0"), ("SLURM_LOCALID", "0"), ("SLURM_STEP_TASKS_PER_NODE", "2")];
        placed(&Machine::new(2, 1, 1, 4).smt(2).request(0, "", &[&step, extra].concat())).unwrap()
    };
    assert_eq!(of(&[("SLURM_CPUS_PER_TASK", "4")]).cpu_lists(), ["0-1,8-9", "4-5,12-13"]);
    assert!(of(&[("SLURM_CPUS_PER_TASK", "3")]).has_note("covers 1 whole core"));
    assert_eq!(of(&[("SLURM_CPUS_PER_TASK", "3"), ("SLURM_THREADS_PER_CORE", "1")]).cpu_lists(), ["0-2", "4-6"]);
    assert_eq!(of(&[("SLURM_CPUS_PER_TASK", "4"), ("SLURM_CPUS_ON_NODE", "8")]).cpu_lists(), ["0-3,8-11", "4-7,12-15"]);
}

#[test]
fn a_rank_holds_one_kind_and_faster_kinds_go_first() {
    assert_eq!(laptop().plan(1, "").cpu_lists(), ["0-13"]);
    assert_eq!(laptop().plan(3, "").cpu_lists(), ["0-3", "4-7", "8-11"]);
    assert_eq!(laptop().plan(2, "auto,cores=2").cpu_lists(), ["0-1", "2-3"]);
    assert_eq!(laptop().plan(7, "").cpu_lists().last().unwrap(), "12-13");
}

/// Eight fast cores and eight slow ones.
fn desktop() -> Machine {
    Machine::new(1, 1, 1, 16).with("sys/devices/cpu_core/cpus", "0-7").with("sys/devices/cpu_atom/cpus", "8-15")
}

#[test]
fn a_given_thread_count_takes_slow_cores_only_when_the_fast_ones_run_out() {
    let of = |machine: Machine, ranks, threads| {
        placed(&machine.request(ranks, "", &[("OMP_NUM_THREADS", threads)])).unwrap()
    };
    let eight = of(desktop(), 8, "1");
    assert_eq!((eight.cpu_lists().join(" "), eight.notes().len()), ("0 1 2 3 4 5 6 7".into(), 0));
    assert_eq!(desktop().plan(8, "auto,threads=1").cpu_lists(), eight.cpu_lists());
    assert_eq!(of(desktop(), 2, "3").cpu_lists(), ["0-3", "4-7"]);
    assert_eq!(of(desktop(), 2, "8").cpu_lists(), ["0-7", "8-15"]);
    assert_eq!(of(desktop(), 1, "1").cpu_lists(), ["0-15"]);
    assert_eq!(of(laptop(), 2, "1").cpu_lists(), ["0-1", "2-3"]);
    assert_eq!(of(laptop(), 6, "1").cpu_lists(), ["0", "1", "2", "3", "4-7", "8-11"]);
}

#[test]
fn ranks_on_slow_cores_get_a_note_whose_advice_works() {
    let note = "ranks 4-7 run on slow cores; to keep to the 8 fast cores, add subset=c:eff1";
    assert_eq!(desktop().plan(8, "").notes(), [note]);
    let followed = desktop().plan(8, "auto,subset=c:eff1");
    assert_eq!((followed.cpu_lists().join(" "), followed.notes().len()), ("0 1 2 3 4 5 6 7".into(), 0));
    assert!(
        laptop()
            .plan(6, "")
            .has_note("4 fast cores, start fewer ranks or give each fewer cores, and add subset=c:eff2")
    );
    assert!([desktop().plan(1, ""), desktop().plan(4, "auto,cores=2")].iter().all(|plan| plan.notes().is_empty()));
}

#[test]
fn subsets_count_within_the_enclosing_level() {
    let of =
        |machine: &Machine, options: &str| machine.plan(1, &format!("auto,subset={options}")).cpu_lists().remove(0);
    let machine = server().smt(2);
    assert_eq!(of(&machine, "1s@1+2c@3+1t"), "19-20");
    assert_eq!(of(&machine, "1T@1+1Core+*numa_domains"), "32,40,48,56");
    assert_eq!(of(&machine, "1sx1L3_cache@1x1t"), "4-7");
    assert_eq!(of(&machine, ":3c@15"), "15-17,47-49");
    assert_eq!(of(&machine, "1s+1c,cpus=20-31"), "20");
    assert_eq!(of(&laptop(), "1c:intel_core&2c@1:intel_atom"), "0,5-6");
    assert_eq!(of(&laptop(), "c:eff0+1c:eff2"), "0,12-13");
    assert!(refusal(&machine, 1, "auto,subset=17c").contains("more than the 16"));
    assert!(refusal(&machine, 1, "auto,subset=c:intel_atom").contains("lacks"));
}

#[test]
fn memory_comes_from_the_nearest_node_that_has_some() {
    let placement = server().with(format!("{NODES}/has_memory"), "1,3").plan(4, "auto,mem=bind");
    assert_eq!(
        placement.ranks().iter().map(|rank| rank.memory_nodes.to_string()).collect::<Vec<_>>(),
        ["1", "1", "3", "3"]
    );
}

#[test]
fn only_faster_memory_is_hbm() {
    let with_bandwidth = |speed: u32| {
        let machine = Machine::new(1, 1, 1, 4).with(format!("{NODES}/node0/access0/initiators/read_bandwidth"), 200);
        let machine = machine
            .with(format!("{NODES}/node1/cpulist"), "")
            .with(format!("{NODES}/node1/access0/initiators/node0"), "");
        machine.with(format!("{NODES}/node1/access0/initiators/read_bandwidth"), speed).plan(1, "auto,mem=hbm")
    };
    assert_eq!(with_bandwidth(700).ranks()[0].to_string(), "rank 0: cpus 0-3, threads 4, memory hbm 1");
    assert_eq!(with_bandwidth(700).values("MEMKIND_HBW_NODES"), ["1"]);
    assert_eq!(with_bandwidth(50).ranks()[0].to_string(), "rank 0: cpus 0-3, threads 4, memory local 0");
    assert!(with_bandwidth(50).has_note("mem=hbm"));
}

#[test]
fn adapters_go_by_the_pcie_tree_and_the_fastest_fabric() {
    let machine = (Machine::new(2, 1, 1, 4).nvidia(&[0, 0, 1]))
        .nic("mlx5_0", 1, 0, HDR)
        .nic("mlx5_1", 0, 0, ["4: ACTIVE", "Ethernet", "100 Gb/sec (4X EDR)"])
        .nic("mlx5_2", 0, 0, HDR)
        .nic("mlx5_3", 2, 1, ["1: DOWN", "InfiniBand", "200 Gb/sec (4X HDR)"])
        .nic("mlx5_4", 9, 1, HDR);
    assert_eq!(machine.plan(3, "auto,nic=ucx").values("UCX_NET_DEVICES"), ["mlx5_2:1", "mlx5_0:1", "mlx5_4:1"]);
    assert_eq!(machine.plan(4, "auto,nic=psm3,gpus=none").values("PSM3_NIC"), ["mlx5_0", "mlx5_2", "mlx5_4", "mlx5_4"]);
    assert_eq!(machine.plan(1, "").values("UCX_NET_DEVICES"), ["-"]);
}

#[test]
fn gpus_follow_masks_and_memory_that_the_user_chose() {
    let node = server().nvidia(&[0, 3]).node();
    let of = |binding: Binding| {
        let gpus = Gpus::new(&node, &environ(&[]), false, |_| true);
        let job = Job { size: 2, cpus: node.cpus.clone(), gpus, binding, ..Job::default() };
        let shares = plan(&node, &job, &Options::default()).unwrap().shares;
        shares.iter().map(|share| format!("{} {} {}", share.cpus, share.gpus[0].0, share.threads)).collect::<Vec<_>>()
    };
    let masks = CpuBinding {
        masks: Mask::of_each(&[cpus("16-18"), cpus("5")]),
        source: MaskSource::Launcher { by: "", note: "" },
    };
    assert_eq!(of(Binding { cpus: Some(masks), ..Binding::default() }), ["16-18 1 3", "5 0 1"]);
    let memory = MemoryBinding::Nodes { prefer: false, nodes: vec!["2".parse().unwrap(), "1".parse().unwrap()] };
    assert_eq!(of(Binding { memory: Some(memory), ..Binding::default() }), ["16-23 1 8", "8-15 0 8"]);
}
