//! hwloc XML. tests/machines holds seeds.
#![no_main]

use cpu_config::discover::Topology;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(topology) = Topology::from_bytes(bytes, "".as_ref()) {
        cpu_config_fuzz::plan(topology, bytes.len() as u8, "auto,mem=hbm,nic=ucx", &[]);
    }
});
