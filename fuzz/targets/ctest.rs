//! CTest's resource groups, with the device lists that they index. Each line of the input is one variable.
#![no_main]

use cpu_config_fuzz::{node, plan};

const USUAL: [(&str, &str); 8] = [
    ("CTEST_RESOURCE_GROUP_0_GPUS", "id:0,slots:1"),
    ("CUDA_VISIBLE_DEVICES", "3,2,1,0"),
    ("CTEST_RESOURCE_GROUP_0", "gpus"),
    ("CTEST_RESOURCE_GROUP_COUNT", "1"),
    ("CTEST_KOKKOS_DEVICE_TYPE", "gpus"),
    ("KOKKOS_VISIBLE_DEVICES", ""),
    ("KOKKOS_DEVICE_ID", ""),
    ("CPU_CONFIG", "auto"),
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    let variables = USUAL.map(|(name, usual)| (name, lines.next().filter(|line| !line.is_empty()).unwrap_or(usual)));
    plan(node(), 0, "auto", &variables);
});
