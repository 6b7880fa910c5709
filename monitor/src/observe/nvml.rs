//! Which processes use NVIDIA's GPUs, and how much. Only NVML says that, so it is loaded once a job has opened one.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cpu_config::node::{Gpu, GpuIndex};
use itertools::Itertools;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use crate::sample::{GpuReading, GpuSample};

#[derive(Default)]
pub struct Nvidia {
    /// `None` inside if it cannot be loaded.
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
            let clients = device.mps_running_compute_processes().unwrap_or_default();
            let is_served = !clients.is_empty();
            let drawing = device.running_graphics_processes().unwrap_or_default();
            let own = if is_served { clients } else { computing };
            let processes: Vec<ProcessInfo> = own.into_iter().chain(drawing).unique_by(|process| process.pid).collect();

            // The work of MPS's clients is all the server's, so they share the GPU's figure evenly.
            let percents = if processes.len() > 1 && !is_served {
                by_process(&device, &processes, self.last_seen.entry(gpu.index).or_default())
            } else {
                let whole = device.utilization_rates().ok().map(|rates| u64::from(rates.gpu));
                vec![whole.and_then(|whole| whole.checked_div(processes.len() as u64)); processes.len()]
            };
            sample.readable.insert(gpu.index);
            sample.readings.extend(processes.iter().zip(percents).map(|(process, busy_percent)| GpuReading {
                pid: process.pid,
                gpu: gpu.index,
                busy_percent,
                kibibytes: if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
                    Some(bytes >> 10)
                } else {
                    None
                },
            }));
        }
        sample
    }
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
