//! A /proc that is written out by hand.

use cpu_config::host::Host;
use cpu_config::host::files::{Entry, Files, Tree};
use cpu_config::host::stat::ProcessStat;
use cpu_config::ids::Cpu;
use cpu_config::node::GpuIndex;
use cpu_config::testing::{Machine, environ, tree};
use cpu_config::watched::WITNESS_NAME;

use super::sampler::Sampler;
use super::{gpus, threads};
use crate::sample::{GpuReading, GpuSample, Reaper, Role, Sample, State};

/// A process of one thread that has run for a second on CPU 1.
fn process(pid: u32, parent: u32, name: &str, variables: &str) -> Tree {
    let (zeros, end) = (|count| "0 ".repeat(count), 100 + variables.len());
    let stat = format!(
        "{pid} ({name}) S {parent} {}70 30 0 0 20 0 1 0 5 0 0 0 7 {}1 {}100 {end} 0",
        zeros(9),
        zeros(12),
        zeros(10)
    );
    let files =
        [("stat", &*stat), ("environ", variables), ("status", "Cpus_allowed_list: 0-1"), ("cgroup", "0::/step")];
    let mut files: Tree = files.map(|(name, text)| (format!("proc/{pid}/{name}"), Entry::Text(text.into()))).into();
    files.insert(format!("proc/{pid}/task/{pid}/stat"), Entry::Text(stat));
    files
}

fn edited(process: Tree, old: &str, new: &str) -> Tree {
    let edit = |entry| if let Entry::Text(text) = entry { Entry::Text(text.replace(old, new)) } else { entry };
    process.into_iter().map(|(path, entry)| (path, edit(entry))).collect()
}

fn sample(parts: impl IntoIterator<Item = Tree>) -> Sample {
    let node = Machine::new(2, 1, 1, 2).nvidia(&[0, 0, 1, 1]).node();
    let host = Host { files: Files::in_memory(parts.into_iter().flatten().collect()), ..Host::detached(environ(&[])) };
    let mut sampler = Sampler::new(host, node, false, 0);
    sampler.follow(50, Reaper { command: 60, ..Reaper::default() });
    let mut sample = sampler.sample(0).unwrap();
    sampler.add_resources(&mut sample);
    sample
}

#[test]
fn descendants_are_found_without_a_list_of_children_and_timed_without_schedstat() {
    let processes = [
        (50, 1, "launch"),
        (51, 50, WITNESS_NAME.to_str().unwrap()),
        (60, 50, "sh"),
        (7, 60, "wrapped"),
        (61, 1, "other"),
    ];
    let sample = sample(processes.map(|(pid, parent, name)| process(pid, parent, name, "A=1")));
    let found: Vec<_> = sample.processes.iter().map(|process| (process.pid, process.role)).collect();
    assert_eq!(
        found,
        [(50, Role::Reaper(Reaper { command: 60, ..Reaper::default() })), (60, Role::Member), (7, Role::Member)]
    );
    assert!(sample.lacks_waiting && sample.processes[2].observation.is_some());
    assert_eq!([sample.processes[2].running_ms, sample.processes[2].threads[0].running_ms], [1000, 1000]);
}

#[test]
fn a_thread_that_goes_from_one_wait_to_another_within_a_millisecond_is_found_in_the_second() {
    let mut earlier = Vec::new();
    let state_of = |(letter, counts): (&str, &str)| {
        let mut files = edited(process(60, 50, "sh", "A=1"), ") S ", &format!(") {letter} "));
        files.extend(tree(&[("proc/60/task/60/schedstat", counts)]));
        let host = Host { files: Files::in_memory(files), ..Host::detached(environ(&[])) };
        earlier = threads::sample(&host, 60, &ProcessStat::read(&host.files, "proc/60").unwrap(), &earlier, true);
        earlier[0].state
    };
    let states = [("D", "2100000 0 4"), ("S", "2200000 0 4"), ("D", "2300000 0 5")].map(state_of);
    assert_eq!(states, [State::Blocked, State::Asleep, State::Blocked]);
}

#[test]
fn a_cpu_that_waits_for_a_disk_is_idle_too() {
    let counts =
        "cpu  9 9 9 700 30 0 0 0 0 0\ncpu0 1 2 3 400 10 0 0 0 0 0\ncpu2 8 7 6 300 20 0 0 0 0 0\nintr 5 0 0 1 1 1";
    assert_eq!(sample([tree(&[("proc/stat", counts)])]).idle_ms, [(Cpu(0), 4100), (Cpu(2), 3200)].into());
}

#[test]
fn the_visible_list_picks_among_the_open_gpus_however_it_counts() {
    let visible = |list: &str, opened: &[u32]| {
        let link = |minor: &u32| (format!("proc/60/fd/{minor}"), Entry::Link(format!("/dev/nvidia{minor}")));
        let command = process(60, 50, "app", &format!("CUDA_VISIBLE_DEVICES={list}"));
        let sample = sample([process(50, 1, "launch", "A=1"), command, opened.iter().map(link).collect()]);
        sample.processes[1].resources.clone().unwrap().visible_gpus
    };
    assert_eq!(visible("2", &[0, 1, 2, 3]), [GpuIndex(2)]);
    // A device cgroup has left it GPUs 2 and 3, which the list counts from 0.
    assert_eq!(visible("1", &[2, 3]), [GpuIndex(3)]);
}

#[test]
fn huge_pages_count_and_the_page_cache_does_not() {
    let maps = "1000 weighted interleave:0-1 file=/bin/app anon=2 N0=90 kernelpagesize_kB=4
2000 default anon=5 dirty=5 N0=5 kernelpagesize_kB=4
3000 default file=/anon_hugepage\\040(deleted) huge anon=3 dirty=3 N1=3 kernelpagesize_kB=2048";
    let sample =
        sample([process(50, 1, "launch", "A=1"), process(60, 50, "app", "A=1"), tree(&[("proc/60/numa_maps", maps)])]);
    assert_eq!(sample.processes[1].resources.as_ref().unwrap().kibibytes, [(0, 20), (1, 6144)].into());
    assert_eq!(sample.processes[1].observation.as_ref().unwrap().memory, "weighted-interleave:0-1");
}

/// What the drivers' files say of process 60, a second after they said `before`.
fn gpu_readings(machine: Machine, before: &[(&str, &str)], after: &[(&str, &str)]) -> GpuSample {
    let node = machine.node();
    let links = [
        ("proc/self/ns/pid", "pid:[4026531836]"),
        ("proc/60/fd/5", "/dev/dri/renderD128"),
        ("proc/60/fd/6", "/dev/dri/renderD128"),
    ];
    let links = links.map(|(path, target)| (path.to_owned(), Entry::Link(target.into())));
    let mut reader = gpus::GpuReader::default();
    let mut read = |files: &[(&str, &str)], at_ms: u64| {
        let files =
            Files::in_memory(machine.files.clone().into_iter().chain(links.clone()).chain(tree(files)).collect());
        reader.read(&Host { files, ..Host::detached(environ(&[])) }, &node, &[60], at_ms)
    };
    read(before, 0);
    read(after, 1000)
}

#[test]
fn amds_driver_names_the_gpus_with_a_queue() {
    let kfd = |path: &str| format!("sys/devices/virtual/kfd/kfd/{path}");
    let files = [
        ("topology/nodes/2/gpu_id", "111"),
        ("topology/nodes/3/gpu_id", "222"),
        ("proc/60/queues/0/gpuid", "222"),
        ("proc/60/vram_111", "4096"),
        ("proc/60/vram_222", "1073741824"),
        ("proc/60/stats_222/cu_occupancy", "17"),
    ];
    let machine = Machine::new(1, 1, 1, 2).amd(0, 0x740c, &[2]).amd(0, 0x740c, &[3]);
    let sample =
        gpu_readings(files.iter().fold(machine, |machine, (path, text)| machine.with(kfd(path), text)), &[], &[]);
    assert_eq!(sample.readable.len(), 2);
    assert_eq!(
        sample.readings,
        [GpuReading { pid: 60, gpu: GpuIndex(1), busy_percent: Some(100), kibibytes: Some(1 << 20), mps: None }]
    );
}

#[test]
fn intels_drivers_count_cycles_or_nanoseconds_for_each_client() {
    let reading = |driver: &str, [before, after]: [&str; 2]| {
        let machine = Machine::new(1, 1, 1, 2).intel(0, driver, 1);
        let folder = machine.files.keys().find_map(|path| path.strip_suffix("/local_cpulist")).unwrap().to_owned();
        let machine = machine.with(format!("{folder}/drm/renderD128/dev"), "").with("dev/dri/renderD128", "");
        let files = |text| [("proc/60/fdinfo/5", text), ("proc/60/fdinfo/6", text)];
        gpu_readings(machine, &files(before), &files(after)).readings.pop().map(|own| (own.busy_percent, own.kibibytes))
    };
    let xe = [
        "drm-client-id: 3\ndrm-cycles-ccs: 100\ndrm-total-cycles-ccs: 1000",
        "drm-client-id: 3\ndrm-total-vram0:\t16 MiB\ndrm-cycles-ccs: 350\ndrm-total-cycles-ccs: 2000",
    ];
    assert_eq!(reading("xe", xe), Some((Some(25), Some(16 << 10))));
    assert_eq!(
        reading("i915", ["drm-engine-compute:\t0 ns", "drm-engine-compute:\t600000000 ns"]),
        Some((Some(60), None))
    );
    assert_eq!(reading("i915", ["drm-engine-compute:\t0 ns"; 2]), None);
    let video = ["0", "600000000"].map(|time| format!("drm-engine-video: {time} ns\ndrm-engine-capacity-video: 2"));
    assert_eq!(reading("i915", [&video[0], &video[1]]), Some((Some(30), None)));
}

#[test]
fn an_amd_gpu_without_a_queue_may_have_drawn() {
    let busy = |[before, after]: [&str; 2]| {
        let machine = Machine::new(1, 1, 1, 2).amd(0, 0x740c, &[0]).with("dev/dri/renderD128", "");
        let readings = gpu_readings(machine, &[("proc/60/fdinfo/5", before)], &[("proc/60/fdinfo/5", after)]).readings;
        readings.first().map(|own| own.busy_percent)
    };
    assert_eq!(
        busy(["drm-client-id: 3\ndrm-engine-gfx: 0 ns", "drm-client-id: 3\ndrm-engine-gfx: 500000000 ns"]),
        Some(Some(50))
    );
    assert_eq!([busy(["drm-client-id: 3"; 2]), busy(["pos: 0"; 2])], [None, Some(None)]);
}
