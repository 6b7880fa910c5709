//! A sysfs tree in which some files are replaced or missing.
#![no_main]

use std::io::Read;

use cpu_config::discover::Topology;
use cpu_config_fuzz::{CAPTURE, plan};

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u16, Option<&str>)>)| {
    let mut damaged = tar::Builder::new(Vec::new());
    for (number, member) in tar::Archive::new(CAPTURE).entries().unwrap().enumerate() {
        let mut member = member.unwrap();
        let (mut header, path, mut text) =
            (member.header().clone(), member.path().unwrap().into_owned(), String::new());
        member.read_to_string(&mut text).unwrap();
        let change = input.1.iter().find(|change| usize::from(change.0 % 512) == number);
        if let Some(text) = change.map_or(Some(text.as_str()), |change| change.1) {
            header.set_size(text.len() as u64);
            damaged.append_data(&mut header, path, text.as_bytes()).unwrap();
        }
    }
    if let Ok(topology) = Topology::from_bytes(&damaged.into_inner().unwrap(), "".as_ref()) {
        plan(topology, input.0, "auto,mem=hbm,nic=ucx", &[]);
    }
});
