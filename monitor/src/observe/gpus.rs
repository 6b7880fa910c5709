//! Which processes use AMD's and Intel's GPUs, and how much, from their drivers' files. NVIDIA's has none.

use std::collections::BTreeMap;

use cpu_config::host::Host;
use cpu_config::host::files::field;
use cpu_config::node::{Gpu, GpuIndex, Node, Vendor};
use itertools::Itertools;

use super::resources::open_files;
use crate::sample::{GpuReading, GpuSample};

const KFD: &str = "sys/devices/virtual/kfd/kfd";

/// A client's work so far, and the clock that it is measured against, in one unit.
type Counters = [u64; 2];

#[derive(Default)]
pub struct GpuReader {
    /// By process and GPU, from the last reading.
    counters: BTreeMap<(u32, GpuIndex), BTreeMap<String, Counters>>,
}

/// Drivers know a process by its number in the first PID namespace, to which the kernel gives this name.
pub fn has_drivers_pids(host: &Host) -> bool {
    host.files.resolve("proc/self/ns/pid").ends_with("pid:[4026531836]")
}

impl GpuReader {
    pub fn read(&mut self, host: &Host, node: &Node, pids: &[u32], at_ms: u64) -> GpuSample {
        let mut sample = GpuSample::default();
        if node.gpus.iter().any(|gpu| gpu.vendor == Vendor::Amd) && has_drivers_pids(host) {
            read_amd(host, node, pids, &mut sample);
        }
        let queues = sample.readings.iter().map(|reading| (reading.pid, reading.gpu)).collect_vec();
        let earlier = std::mem::take(&mut self.counters);
        // The tiles of a card have one device file between them, so its figures stand for each.
        let gpus: Vec<&Gpu> =
            node.gpus.iter().filter(|gpu| [Vendor::Intel, Vendor::Amd].contains(&gpu.vendor)).collect();
        if gpus.is_empty() {
            return sample;
        }
        for &pid in pids {
            let files = open_files(host, pid).unwrap_or_default();
            for gpu in &gpus {
                let own = files.iter().filter(|(_, path)| gpu.device_file.as_ref() == Some(path));
                let texts =
                    own.filter_map(|(descriptor, _)| host.files.text(&format!("proc/{pid}/fdinfo/{descriptor}")));
                let clients = texts.unique_by(|text| field(text, "drm-client-id").map(str::to_owned)).collect_vec();
                let engines = engines(&clients, at_ms);
                if gpu.vendor == Vendor::Intel && !engines.is_empty() {
                    sample.readable.insert(gpu.index);
                }
                // The first reading only starts the count.
                let before = earlier.get(&(pid, gpu.index)).unwrap_or(&engines);
                let percent = |(engine, [work, clock]): (&String, &Counters)| {
                    let [work_then, clock_then] = before.get(engine)?;
                    work.saturating_sub(*work_then).saturating_mul(100).checked_div(clock.saturating_sub(*clock_then))
                };
                let busy_percent = engines.iter().map(|engine| percent(engine).unwrap_or(0)).max();
                // Before Linux 5.19 nothing says whether a client has drawn. ROCm is a client of every GPU.
                let is_mute = clients.iter().any(|text| field(text, "drm-client-id").is_none());
                let may_draw = gpu.vendor == Vendor::Amd && is_mute && !queues.iter().any(|(owner, _)| *owner == pid);
                if may_draw || !queues.contains(&(pid, gpu.index)) && engines.values().any(|[work, _]| *work > 0) {
                    sample.readings.push(GpuReading {
                        pid,
                        gpu: gpu.index,
                        busy_percent,
                        kibibytes: device_memory(&clients),
                        mps: None,
                    });
                }
                self.counters.insert((pid, gpu.index), engines);
            }
        }
        sample
    }
}

/// A process computes on a GPU once it has a queue there. The driver says only whether it has work there at this moment.
fn read_amd(host: &Host, node: &Node, pids: &[u32], sample: &mut GpuSample) {
    let id = |gpu: &Gpu| host.files.number::<u32>(&format!("{KFD}/topology/nodes/{}/gpu_id", gpu.kfd_node?));
    let gpus: BTreeMap<u32, GpuIndex> = node.gpus.iter().filter_map(|gpu| Some((id(gpu)?, gpu.index))).collect();
    if !host.files.exists(&format!("{KFD}/proc")) {
        return;
    }
    sample.readable.extend(gpus.values());
    for &pid in pids {
        let read = |file: String| host.files.number::<u64>(&format!("{KFD}/proc/{pid}/{file}"));
        let queues = host.files.names(&format!("{KFD}/proc/{pid}/queues"), &|_| true);
        for id in queues.iter().filter_map(|queue| read(format!("queues/{queue}/gpuid"))).unique() {
            sample.readings.extend(gpus.get(&(id as u32)).map(|&gpu| GpuReading {
                pid,
                gpu,
                busy_percent: read(format!("stats_{id}/cu_occupancy")).map(|units| if units > 0 { 100 } else { 0 }),
                kibibytes: read(format!("vram_{id}")).map(|bytes| bytes >> 10),
                mps: None,
            }));
        }
    }
}

/// The number that starts a value such as `12 ns`.
fn number(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.split(' ').next()?.parse().ok()
}

/// The counters of a process's clients of one GPU, for each kind of engine. xe counts cycles, and the others
/// nanoseconds. The clock runs once for each engine of the kind.
fn engines(clients: &[String], at_ms: u64) -> BTreeMap<String, Counters> {
    let of_line = |text: &str, line: &str| {
        let name = line.split(':').next()?;
        let (engine, clock) = match (name.strip_prefix("drm-cycles-"), name.strip_prefix("drm-engine-")) {
            (Some(engine), _) => (engine, number(text, &format!("drm-total-cycles-{engine}"))?),
            (_, engine) => (engine.filter(|engine| !engine.starts_with("capacity-"))?, at_ms * 1_000_000),
        };
        let capacity = number(text, &format!("drm-engine-capacity-{engine}")).unwrap_or(1);
        Some((engine.to_owned(), [number(text, name)?, clock.saturating_mul(capacity)]))
    };
    let all = clients.iter().flat_map(|text| text.lines().filter_map(move |line| of_line(text, line)));
    all.into_grouping_map().reduce(|[work, clock], _, [more, _]| [work + more, clock]).into_iter().collect()
}

fn device_memory(clients: &[String]) -> Option<u64> {
    let size = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let (number, unit) = value.trim().split_once(' ').unwrap_or((value.trim(), ""));
        let bytes = number.parse::<u64>().ok()?
            << [("KiB", 10), ("MiB", 20)].iter().find(|known| known.0 == unit).map_or(0, |known| known.1);
        (name.starts_with("drm-total-vram") || name.starts_with("drm-total-local")).then_some(bytes >> 10)
    };
    clients.iter().flat_map(|text| text.lines()).filter_map(size).sum1()
}
