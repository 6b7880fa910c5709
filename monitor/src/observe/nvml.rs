//! Which processes use NVIDIA's GPUs, and how much. Only NVML says that, so it is loaded once a job has opened one.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cpu_config::host::stat::ProcessStat;
use cpu_config::node::{Gpu, GpuIndex};
use itertools::Itertools;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use crate::sample::{GpuReading, GpuSample};

#[derive(Default)]
pub struct Nvidia {
    /// `None` inside if the library cannot be loaded.
    library: OnceCell<Option<Box<Nvml>>>,
    /// For each GPU, the time of the last of NVML's samples that was taken.
    last_seen: BTreeMap<GpuIndex, u64>,
}

impl Nvidia {
    pub fn is_loaded(&self) -> bool {
        self.library.get().is_some()
    }

    /// Of a GPU whose processes cannot be listed, as under MIG without privileges, nothing is said.
    pub fn read(&mut self, gpus: &[&Gpu]) -> GpuSample {
        let mut sample = GpuSample::default();
        let Some(nvml) = self.library.get_or_init(|| Nvml::init().ok().map(Box::new)) else { return sample };
        for gpu in gpus {
            let Ok(device) = nvml.device_by_pci_bus_id(gpu.pci().to_string()) else { continue };
            let Ok(computing) = device.running_compute_processes() else { continue };
            let clients = device.mps_running_compute_processes().ok();
            let not_client = clients.as_ref().map(|_| false);
            let clients = clients.unwrap_or_default();
            let drawing = device.running_graphics_processes().unwrap_or_default();
            let is_other = |process: &ProcessInfo| {
                clients.iter().all(|client| client.pid != process.pid) && !is_mps_server(process)
            };
            let others = computing.into_iter().chain(drawing).filter(is_other).unique_by(|process| process.pid);
            let others = others.collect_vec();

            let whole = || device.utilization_rates().ok().map(|rates| u64::from(rates.gpu));
            let percents = match others.len() {
                0 => Vec::new(),
                1 if clients.is_empty() => vec![whole()],
                _ => by_process(&device, &others, self.last_seen.entry(gpu.index).or_default()),
            };
            // The work of MPS's clients is all the server's, so they divide evenly what the others leave of the figure.
            let of_client = if clients.is_empty() { None } else { whole() };
            let of_client =
                of_client.map(|all| all.saturating_sub(percents.iter().flatten().sum()) / clients.len() as u64);
            let reading = |process: &ProcessInfo, busy_percent, mps| GpuReading {
                pid: process.pid,
                gpu: gpu.index,
                busy_percent,
                kibibytes: if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                    Some(bytes >> 10)
                } else {
                    None
                },
                mps,
            };
            sample.readable.insert(gpu.index);
            sample.readings.extend(clients.iter().map(|client| reading(client, of_client, Some(true))));
            sample.readings.extend(others.iter().zip(percents).map(|(other, busy)| reading(other, busy, not_client)));
        }
        sample
    }
}

/// The kernel cuts the name nvidia-cuda-mps-server short.
fn is_mps_server(process: &ProcessInfo) -> bool {
    ProcessStat::of(process.pid).is_some_and(|stat| stat.name == "nvidia-cuda-mps")
}

/// NVML has no sample of a process that did nothing.
fn by_process(device: &Device<'_>, processes: &[ProcessInfo], last_seen: &mut u64) -> Vec<Option<u64>> {
    let samples = match device.process_utilization_stats(*last_seen) {
        Ok(samples) => samples,
        Err(NvmlError::NotFound) => Vec::new(),
        Err(_) => return vec![None; processes.len()],
    };
    *last_seen = samples.iter().map(|sample| sample.timestamp).max().unwrap_or(*last_seen);
    let mean = |process: &ProcessInfo| {
        let own = samples
            .iter()
            .filter(|sample| sample.pid == process.pid)
            .map(|sample| u64::from(sample.sm_util.max(sample.enc_util).max(sample.dec_util)));
        Some(own.clone().sum::<u64>().checked_div(own.count() as u64).unwrap_or(0))
    };
    processes.iter().map(mean).collect()
}
