//! hwloc's XML in its three formats, whole and damaged.

use proptest::prelude::*;

use super::*;
use crate::testing::{cpus, lists, seeded};

const FORMAT_1: &str = include_str!("../../../tests/machines/format-1.xml");
const FORMAT_2: &str = include_str!("../../../tests/machines/format-2.xml");

fn node(text: &str) -> Result<Inventory> {
    read(text.as_bytes(), Path::new("node.xml")).map(Inventory::tidy)
}

#[test]
fn format_1_with_mcdram_and_an_allowed_set() {
    let Inventory { node, structure, .. } = node(FORMAT_1).unwrap();
    assert_eq!((lists(&node.cores), lists(&node.packages)), (vec!["0,2".into(), "1,3".into()], vec!["0-3".into()]));
    assert_eq!(node.allowed, Some(cpus("1-3")));
    assert_eq!(structure.caches.iter().map(|cache| cache.level).collect::<Vec<_>>(), [2]);
    assert_eq!(node.numa_nodes.iter().map(|numa| numa.memory.name()).collect::<Vec<_>>(), ["host", "hbm"]);
    assert_eq!(node.numa_nodes[0].distances[1].1, 31);
}

#[test]
fn formats_2_and_3_with_devices_and_memory_tiers() {
    for text in
        [FORMAT_2.to_owned(), format!("\u{feff}{}", FORMAT_2.replace("\"2.0\"", "\"3.0\"").replace('\n', "\r\n"))]
    {
        let Inventory { node, nics, processor, .. } = node(&text).unwrap();
        let gpus: Vec<String> =
            node.gpus.iter().map(|gpu| format!("{}/{} {}", gpu.pci(), gpu.partition, gpu.local_cpus())).collect();
        assert_eq!(gpus, ["0000:03:00.0/0 0-1", "0000:83:00.0/0 2-3", "0000:83:00.0/1 2-3"]);
        assert_eq!(
            nics.iter().map(|nic| (nic.name.as_str(), nic.model, nic.port)).collect::<Vec<_>>(),
            [("mlx5_0", "mellanox-hdr", 2), ("cxi1", "slingshot", 1)]
        );
        assert_eq!(
            node.numa_nodes.iter().map(|numa| numa.memory.name()).collect::<Vec<_>>(),
            ["host", "host", "hbm", "other"]
        );
        assert_eq!(lists(node.core_kinds.iter().map(|kind| &kind.cpus)), ["0-3"]);
        assert_eq!(processor.microarchitecture, "zen3");
    }
}

#[test]
fn an_adapter_without_a_guid_and_a_xeon_maxs_unlabelled_hbm() {
    let of = |model: &str| {
        node(&format!(
            "<topology><object type='Machine' cpuset='0x1'><info name='CPUVendor' value='GenuineIntel'/>
            <info name='CPUModel' value='Intel(R) Xeon(R) {model}'/><object type='PU' cpuset='0x1'/>
            <object type='NUMANode' os_index='0' cpuset='0x1' local_memory='99000000000'/>
            <object type='NUMANode' os_index='1' cpuset='0x1' local_memory='16000000000'/>
            <object type='PCIDev' pci_busid='0000:10:00.0' pci_type='0200 [1d0f:efa1]'>
            <object type='OSDev' name='rdmap16s0' osdev_type='3'/><object type='OSDev' name='eth0' osdev_type='2'/>
            </object></object></topology>"
        ))
        .unwrap()
    };
    assert_eq!(
        ["CPU Max 9462", "Platinum 8480"].map(|model| of(model).node.numa_nodes[1].memory.name()),
        ["hbm", "other"]
    );
    assert_eq!(crate::node::rails(&of("").nics).iter().map(|nic| nic.class).collect::<Vec<_>>(), ["efa"]);
}

#[test]
fn bad_files_say_why() {
    let problem = |text: &str| node(text).unwrap_err().to_string();
    assert!(
        problem(&format!("<topology>{}</topology>", "<object>".repeat(100_000) + &"</object>".repeat(100_000)))
            .contains("limit of 128")
    );
    assert!(problem("<!DOCTYPE t [<!ENTITY a 'b'>]><topology/>").contains("declares entities"));
    assert!(problem(&format!("<topology>{}</topology>", "<a/>".repeat(1_000_000))).contains("limit of 1000000 tags"));
    assert!(problem(&format!("<topology a='{}'/>", "=".repeat(2_000_000))).contains("limit of 2000000 attributes"));
    assert!(problem(&format!("<topology cpuset='{}'/>", "0x5,".repeat(1_000_000))).contains("1000000 words in masks"));
    assert!(problem("<html/>").contains("not hwloc's XML"));
    assert!(problem(&FORMAT_2[..FORMAT_2.len() - 20]).contains("node.xml: "));
    assert!(problem("<topology>\n<object type='PU' cpuset='0xg'/></topology>").contains("line 2"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_file_gives_a_sound_node_or_an_error(start in 0..FORMAT_2.len(), length in 0..40usize, patch in "[0-9a-f<>\"/,]{0,4}") {
        let mut text = FORMAT_2.to_owned();
        text.replace_range(start..text.len().min(start + length), &patch);
        if let Ok(Inventory { node, .. }) = node(&text) {
            prop_assert_eq!(node.cores.iter().map(CpuSet::len).sum::<usize>(), node.cpus.len());
        }
    }
}
