//! Wiring that the firmware of some boards does not report.

use super::PciAddress;
use crate::ids::Cpu;

const TABLE: &str = include_str!("../../etc/boards.tsv");

/// A CPU of the L3 group that this board wires the GPU at `address` to.
pub(super) fn wired_cpu(board: &str, address: PciAddress) -> Option<Cpu> {
    TABLE.lines().find_map(|line| {
        let mut fields = line.split('\t');
        let matches = fields.next()? == board && PciAddress::parse(fields.next()?)? == address;
        matches.then(|| fields.next()?.parse().ok().map(Cpu))?
    })
}
