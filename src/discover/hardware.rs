//! A machine's node, with its other parts read once if something names them.

use std::cell::OnceCell;

use super::Topology;
use crate::error::Result;
use crate::node::{Nic, Node, Processor, Structure};

pub struct Hardware<'a> {
    topology: &'a Topology,
    pub node: Node,
    processor: OnceCell<Processor>,
    nics: OnceCell<Vec<Nic>>,
}

fn once<T>(cell: &OnceCell<T>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => read().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> Hardware<'a> {
    pub fn read(topology: &'a Topology) -> Result<Self> {
        Ok(Self { topology, node: topology.node()?, processor: OnceCell::new(), nics: OnceCell::new() })
    }

    pub fn processor(&self) -> Result<&Processor> {
        once(&self.processor, || self.topology.processor())
    }

    pub fn nics(&self) -> Result<&[Nic]> {
        once(&self.nics, || self.topology.nics(&self.node)).map(Vec::as_slice)
    }

    pub fn structure(&self) -> Result<Structure> {
        self.topology.structure(&self.node)
    }
}
