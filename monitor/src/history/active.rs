//! A thread in one interval.

use cpu_config::ids::{Cpu, CpuSet};

/// A thread that wanted a CPU during the interval.
pub struct Active {
    pub id: u32,
    pub rank: usize,
    pub pid: u32,
    pub running_ms: u64,
    pub waiting_ms: u64,
    /// The parts of the interval, or of its process's life in that, for which it wanted a CPU and had one.
    pub wanting: f64,
    pub running: f64,
    pub last_cpu: Cpu,
    /// The thread's mask at this moment, and the CPUs that it can be said to be confined to.
    pub mask: CpuSet,
    pub reach: CpuSet,
}
