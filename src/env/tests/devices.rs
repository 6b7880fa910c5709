//! Nodes and stacks on which the plain reading of a device list is wrong.

use super::*;
use crate::host::files::Entry;
use crate::testing::HDR;

/// The second of three cards only drives the screen.
fn workstation() -> Machine {
    two_sockets().nvidia(&[0, 0, 1]).with("sys/devices/pci0000:01/0000:01:01.0/0000:41:00.0/device", "0x1fb0")
}

#[test]
fn a_display_card_is_counted_but_not_dealt() {
    assert_eq!(workstation().plan(2, "").values("CUDA_VISIBLE_DEVICES"), ["0", "2"]);
    let inherited = with(workstation(), 1, "", &[("CUDA_VISIBLE_DEVICES", "1")]);
    assert_eq!([inherited.cpu_lists(), inherited.values("CUDA_DEVICE_ORDER")], [["4-7"], ["-"]]);
}

#[test]
fn a_container_counts_its_gpus_from_0_whatever_list_it_inherits() {
    for list in ["2,3", "0,1"] {
        let placement =
            with(four_gpus().without("dev/nvidia0").without("dev/nvidia1"), 2, "", &[("CUDA_VISIBLE_DEVICES", list)]);
        assert_eq!([placement.gpu_lists(), placement.values("CUDA_VISIBLE_DEVICES")], [["2", "3"], ["0", "1"]]);
    }
}

#[test]
fn mps_and_wsl_get_a_note() {
    assert!(with(four_gpus(), 4, "", &[("CUDA_MPS_PIPE_DIRECTORY", "/run/mps")]).has_note("MPS"));
    let wsl = two_sockets().with("dev/dxg", "").plan(1, "jax");
    assert!(wsl.has_note("/dev/dxg") && wsl.values("JAX_PLATFORMS") == ["-"]);
}

#[test]
fn ranks_hear_of_mps_only_if_they_share_an_nvidia_gpu_and_nobody_has_decided() {
    let hears = |ranks, options, variables| with(four_gpus(), ranks, options, variables).has_note("add mps=on");
    assert!(hears(5, "", &[]));
    assert!(!hears(4, "", &[]) && !hears(5, "auto,mps=off", &[]) && !hears(5, "auto,mps=on", &[]));
    assert!(!hears(5, "", &[("CUDA_MPS_PIPE_DIRECTORY", "/run/mps")]));
    assert!(!two_sockets().amd(0, 0x740c, &[1]).plan(2, "").has_note("mps"));
}

#[test]
fn mps_takes_48_clients_that_each_see_one_gpu() {
    let clients = |ranks, options, variables| {
        let placement = with(four_gpus(), ranks, options, variables);
        (0..ranks).filter(|&rank| placement.needs_mps_daemon(rank)).count()
    };
    assert_eq!([48, 49].map(|ranks| clients(ranks, "auto,gpus=0,mps=on", &[])), [48, 0]);
    assert!(four_gpus().plan(49, "auto,gpus=0,mps=on").has_note("the limit is 48 clients"));
    assert_eq!([clients(6, "pytorch,mps", &[]), clients(6, "auto,mps=on,visible=keep", &[])], [4, 0]);
    assert_eq!(clients(8, "auto,mps=on", &[("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50")]), 8);
}

#[test]
fn jax_leaves_memory_on_a_shared_gpu_unless_the_user_has_divided_it() {
    let of = |variables| with(four_gpus(), 5, "", variables).values("XLA_PYTHON_CLIENT_PREALLOCATE");
    assert_eq!(of(&[]), ["false", "-", "-", "-", "false"]);
    assert_eq!(of(&[("XLA_CLIENT_MEM_FRACTION", "0.4")]), ["-"; 5]);
    assert_eq!(of(&[("XLA_PYTHON_CLIENT_PREALLOCATE", "true")]), ["-"; 5]);
}

#[test]
fn a_task_that_sees_several_mig_slices_gets_a_note() {
    let of = |ranks, options| with(four_gpus(), ranks, options, &[("CUDA_VISIBLE_DEVICES", "MIG-aa,MIG-bb")]);
    assert!(of(1, "").has_note("start a task for each slice") && of(2, "pytorch").has_note("add visible=own"));
    assert!(!of(2, "").has_note("MIG slices"));
}

#[test]
fn sycls_selector_narrows_the_gpus_or_keeps_the_list() {
    let of = |selector| {
        with(two_sockets().intel(0, "xe", 2).intel(1, "xe", 2), 2, "", &[("ONEAPI_DEVICE_SELECTOR", selector)])
    };
    assert_eq!(of("level_zero:1,3").values("ZE_AFFINITY_MASK"), ["1", "3"]);
    assert_eq!(of("level_zero:1,3").values("ONEAPI_DEVICE_SELECTOR"), ["level_zero:gpu"; 2]);
    assert_eq!(of("level_zero:*").values("ZE_AFFINITY_MASK"), ["0,1", "2,3"]);
    assert!(of("*:gpu;!*:0").values("ZE_AFFINITY_MASK") == ["-", "-"] && of("*:gpu;!*:0").has_note("SELECTOR"));
}

#[test]
fn two_amd_functions_in_one_slot_are_two_gpus() {
    let mut machine = two_sockets().amd(0, 0x740c, &[1]).amd(0, 0x740c, &[2]);
    let moved =
        |text: &str| text.replace("0000:41:00.0", "0000:40:00.1").replace("location_id 16640", "location_id 16385");
    let entry = |entry| match entry {
        Entry::Link(text) => Entry::Link(moved(&text)),
        Entry::Text(text) => Entry::Text(moved(&text)),
        other => other,
    };
    machine.files = machine.files.into_iter().map(|(path, own)| (moved(&path), entry(own))).collect();
    assert_eq!(
        machine.node().gpus.iter().map(|gpu| gpu.pci().to_string()).collect::<Vec<_>>(),
        ["0000:40:00.0", "0000:40:00.1"]
    );
}

#[test]
fn a_gpu_gets_all_the_adapters_that_are_its_own() {
    let machine = (0..4)
        .fold(two_sockets().nvidia(&[0, 1]), |machine, nic| machine.nic(&format!("mlx5_{nic}"), nic / 2, nic / 2, HDR));
    assert_eq!(machine.plan(2, "auto,nic=ucx").values("UCX_NET_DEVICES"), ["mlx5_0:1,mlx5_1:1", "mlx5_2:1,mlx5_3:1"]);
}

#[test]
fn a_library_gets_no_name_that_it_would_misread() {
    let named =
        |names: [&str; 2], options| two_sockets().nic(names[0], 0, 1, HDR).nic(names[1], 1, 0, HDR).plan(4, options);
    let verbs = named(["mlx5_1", "mlx5_10"], "auto,nic=libfabric");
    assert!(verbs.values("FI_VERBS_DEVICE_NAME") == ["mlx5_10", "mlx5_10", "-", "-"] && verbs.has_note("mlx5_10"));
    let ucx = named(["cxi0", "cxi2"], "auto,nic=ucx");
    assert!(ucx.values("UCX_NET_DEVICES") == ["-"; 4] && ucx.has_note("Slingshot"));
    assert_eq!(named(["cxi0", "cxi2"], "auto,nic=cray").values("MPICH_OFI_NIC_MAPPING"), ["0:2,3;2:0,1"; 4]);
}
