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
