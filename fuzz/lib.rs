//! What the fuzz targets share. Any input may be refused, but none may panic or lead to an unsound plan.

use std::path::Path;
use std::sync::LazyLock;

use cpu_config::discover::Topology;
use cpu_config::node::Inventory;
use cpu_config::{Decision, Request};

/// The emulated node of the tests: two sockets, SMT, four GPUs, two adapters and fast memory.
pub const CAPTURE: &[u8] = include_bytes!("../tests/machines/capture-1.tar");

static NODE: LazyLock<Inventory> =
    LazyLock::new(|| Topology::from_bytes(CAPTURE, Path::new("")).unwrap().read().unwrap());

pub fn node() -> Topology {
    Topology::described(NODE.clone())
}

pub fn plan(topology: Topology, ranks: u8, options: &str, variables: &[(&str, &str)]) {
    let request = Request {
        environ: variables.iter().copied().chain([("CPU_CONFIG_FILE", "/dev/null")]).collect(),
        option_string: Some(options.to_owned()),
        ranks: Some(usize::from(ranks % 20) + 1),
        topology: Some(topology),
        show_adapters: true,
        ..Request::default()
    };
    if let Ok(Decision::Place(placement)) = request.decide() {
        for rank in placement.ranks() {
            assert!(!rank.cpus.is_empty() && rank.cpus.is_subset(&placement.node().cpus));
        }
        assert!(!placement.variables(0).is_empty() && !placement.explain_rank(0).is_empty());
    }
}
