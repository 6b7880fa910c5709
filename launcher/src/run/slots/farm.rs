//! A farm's slots, each as the CPUs and GPUs that it claims.

use cpu_config::ids::Cpu;
use cpu_config::wording::stable_hash;
use nix::unistd::geteuid;

/// A CPU or GPU that a slot needs.
#[derive(Clone, Copy)]
pub struct Claim {
    pub resource: u32,
    /// A GPU that the farm's own slots share is claimed only against those who want it alone.
    pub is_shared: bool,
}

impl Claim {
    pub fn of_cpu(cpu: Cpu) -> Self {
        Self { resource: cpu.0, is_shared: false }
    }
}

pub struct Farm {
    /// How many slots' tasks the farm runs inside of. Farms claim only against those of their own depth.
    pub depth: u32,
    pub slots: Vec<Vec<Claim>>,
}

impl Farm {
    /// A number for `name` that all of this user's farms at one depth agree on.
    pub fn key(depth: u32, name: &str) -> u64 {
        stable_hash(&format!("{} {depth} {name}", geteuid()))
    }
}
