//! Launchers that say too little, or something else than they mean.

use super::Nesting;
use crate::environ::Environ;
use crate::host::Host;
use crate::host::files::Files;
use crate::launchers::Identity;
use crate::testing::{Machine, environ, placed, tree, value};
use crate::{Placement, Request};

/// Two sockets, with two AMD GPUs on the second and then two on the first.
fn amd_node() -> Machine {
    [1, 1, 0, 0].into_iter().zip(2..).fold(Machine::new(2, 1, 1, 4), |node, (numa, kfd)| node.amd(numa, 0x740c, &[kfd]))
}

/// The variables that a rank's program finds.
fn inside(placement: &Placement, mut environ: Environ) -> Environ {
    for variable in placement.variables(placement.local_rank()) {
        environ.set(&variable.name, variable.value.as_deref());
    }
    environ
}

/// A worker of `torchrun --virtual-local-rank` on the second of two nodes.
fn virtual_worker(rank: usize, mut environ: Environ) -> (Box<Placement>, Environ) {
    let (global, gpu) = ((4 + rank).to_string(), rank.to_string());
    let own = [("TORCHELASTIC_RUN_ID", "none"), ("LOCAL_RANK", "0"), ("LOCAL_WORLD_SIZE", "4"), ("WORLD_SIZE", "8")];
    let meeting = [("MASTER_ADDR", "n1"), ("MASTER_PORT", "29500"), ("GROUP_RANK", "1"), ("GROUP_WORLD_SIZE", "2")];
    for (name, value) in own.into_iter().chain(meeting).chain([("RANK", &*global), ("CUDA_VISIBLE_DEVICES", &*gpu)]) {
        environ.set(name, Some(value.as_ref()));
    }
    let placement = placed(&Request { environ: environ.clone(), ..amd_node().request(0, "pytorch", &[]) }).unwrap();
    let environ = inside(&placement, environ);
    (placement, environ)
}

#[test]
fn virtual_workers_get_cores_of_their_own_beside_the_gpu_that_torchrun_chose() {
    let request = amd_node().request(1, "", &[]);
    let around = inside(&placed(&request).unwrap(), request.environ.clone());
    assert_eq!(around.get("HIP_VISIBLE_DEVICES").unwrap(), "0,1,2,3");
    for outer in [request.environ, around] {
        for (rank, cpus) in ["4-5", "6-7", "0-1", "2-3"].into_iter().enumerate() {
            let (placement, environ) = virtual_worker(rank, outer.clone());
            assert_eq!((placement.cpu_lists(), placement.gpu_lists()), (vec![cpus.into()], vec![rank.to_string()]));
            let seen = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "LOCAL_RANK"].map(|name| environ.get(name));
            assert_eq!(seen, [Some(rank.to_string().into()), None, Some("0".into())]);
            assert_eq!(placement.notes(), [""; 0]);
        }
    }
}

#[test]
fn a_placement_around_virtual_workers_leaves_hips_list_to_torchrun() {
    let command = ["torchrun", "--virtual-local-rank", "a.py"].map(Into::into).into();
    let placement = placed(&Request { command, ..amd_node().request(1, "auto,workers=off", &[]) }).unwrap();
    assert_eq!(["ROCR", "HIP"].map(|name| placement.values(&format!("{name}_VISIBLE_DEVICES"))), [["0,1,2,3"], ["-"]]);
}

#[test]
fn on_nodes_of_unequal_sizes_a_workers_folder_gives_its_rank() {
    let rank = |more: &[(&str, &str)]| {
        let own = [("TORCHELASTIC_RUN_ID", "none"), ("LOCAL_RANK", "0"), ("LOCAL_WORLD_SIZE", "2"), ("RANK", "3")];
        amd_node().request(0, "", &[&own, more].concat()).identity().unwrap().rank
    };
    let (one_gpu, folder) =
        (("CUDA_VISIBLE_DEVICES", "0"), ("TORCHELASTIC_ERROR_FILE", "/tmp/a/attempt_0/0/error.json"));
    assert_eq!([rank(&[]), rank(&[one_gpu, folder]), rank(&[one_gpu])], [0, 0, 1]);
}

#[test]
fn a_variable_that_a_preset_cannot_fill_gets_a_note() {
    let under_pals = |more: &[(&str, &str)]| {
        let own = [
            ("PALS_LOCAL_RANKID", "1"),
            ("PALS_LOCAL_SIZE", "2"),
            ("MASTER_ADDR", "n1"),
            ("MASTER_PORT", "5000"),
            ("PL_TRAINER_NUM_NODES", "4"),
        ];
        let placement = placed(&Machine::new(1, 1, 1, 2).request(0, "pytorch", &[&own, more].concat())).unwrap();
        let [rank, size] = ["RANK", "WORLD_SIZE"].map(|name| value(&placement.variables(1), name));
        format!("{rank} {size} {}", placement.notes().concat())
    };
    let rank = ("PALS_RANKID", "5");
    assert_eq!(under_pals(&[rank, ("PMI_SIZE", "8")]), "5 8 ");
    assert_eq!(under_pals(&[rank, ("WORLD_SIZE", "8")]), "5 - ");
    assert!(under_pals(&[rank]).starts_with("5 - WORLD_SIZE is not set, since the launcher does not say how many"));
    assert!(under_pals(&[]).starts_with("- - RANK, WORLD_SIZE are not set"));
}

#[test]
fn level_zero_knows_composite_only_in_capitals() {
    let machine = Machine::new(1, 1, 1, 2).intel(0, "xe", 2);
    let masks = |mode| {
        placed(&machine.request(2, "", &[("ZE_FLAT_DEVICE_HIERARCHY", mode)])).unwrap().values("ZE_AFFINITY_MASK")
    };
    assert_eq!([masks("COMPOSITE"), masks("composite")], [["0.0", "0.1"], ["0", "1"]]);
}

#[test]
fn a_step_is_recognised_though_hidepid_hides_slurmstepd() {
    let step = [("SLURM_STEP_ID", "0"), ("SLURM_LOCALID", "2"), ("SLURM_STEP_TASKS_PER_NODE", "4")];
    let environ =
        environ(&[&step[..], &[("OMPI_COMM_WORLD_LOCAL_RANK", "0"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "1")]].concat());
    let rank = |parent: &[(&str, &str)]| {
        let files = Files::in_memory(tree(&[&[("proc/self/status", "Name: launch")], parent].concat()));
        let host = Host { files, parent: 7, ..Host::detached(environ.clone()) };
        Identity::find(&host, &Nesting::read(&environ), None, None).unwrap().rank
    };
    assert_eq!(
        [rank(&[("proc/7/status", "Name: slurmstepd")]), rank(&[]), rank(&[("proc/7/status", "Name: orted")])],
        [2, 2, 0]
    );
}
