//! How much memory a process has, and how much its cgroup.

use cpu_config::host::Host;
use cpu_config::host::cgroup::Cgroup;
use cpu_config::host::files::field;
use cpu_config::sys::page_kib;

use crate::sample::{CgroupMemory, Pages};

/// Whatever a smaller process shares makes no difference, so all its pages count.
pub const LEAST_SHARING_KIB: u64 = 4 << 10;

/// What the kernel holds for a process besides its page tables, and for each thread: measured, and rounded up.
const PROCESS_KIB: u64 = 48;
const THREAD_KIB: u64 = 32;

/// A huge page stands for a page that is full of entries of 8 bytes: 2 MiB for pages of 4 KiB, and 512 MiB for those of
/// 64 KiB.
fn huge_page_kib() -> u64 {
    (page_kib() << 10) / 8 * page_kib()
}

/// The value of a line such as `RssAnon: 12 kB`.
fn kibibytes(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.strip_suffix(" kB")?.parse().ok()
}

fn sum(text: &str, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| kibibytes(text, name)).sum()
}

/// `None` if the process is ending.
pub fn resident(host: &Host, pid: u32, faults: u64) -> Option<Pages> {
    let status = host.files.text(&format!("proc/{pid}/status"))?;
    // Before Linux 4.5 the kinds of page are not told apart.
    let anonymous = kibibytes(&status, "RssAnon").or_else(|| kibibytes(&status, "VmRSS"))?;
    let apart_kib = sum(&status, &["VmSwap", "HugetlbPages"]);
    let threads = field(&status, "Threads").and_then(|count| count.parse().ok()).unwrap_or(1);
    Some(Pages {
        resident_kib: anonymous + sum(&status, &["RssShmem"]) + apart_kib,
        apart_kib,
        kernel_kib: sum(&status, &["VmPTE"]) + PROCESS_KIB + THREAD_KIB * threads,
        file_kib: sum(&status, &["RssFile"]),
        high_water_kib: sum(&status, &["VmHWM"]),
        faulted_kib: faults * page_kib(),
        library_kib: sum(&status, &["VmLib"]),
    })
}

/// A process's share of the pages that it has and of its mapped files, for which the kernel walks them all.
pub fn proportional(host: &Host, pid: u32) -> Option<[u64; 2]> {
    let text = host.files.text(&format!("proc/{pid}/smaps_rollup"))?;
    // Before Linux 5.3 mapped files are in it too.
    let own = kibibytes(&text, "Pss_Anon").or_else(|| kibibytes(&text, "Pss"))?;
    Some([own + sum(&text, &["Pss_Shmem", "SwapPss", "Private_Hugetlb", "Shared_Hugetlb"]), sum(&text, &["Pss_File"])])
}

/// The value of a line such as `anon 4096`.
fn counter(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The innermost cgroup from this one up that counts its kills for want of memory, and that count.
pub fn oom_kills(host: &Host, cgroup: &Cgroup) -> Option<(String, u64)> {
    let file = if cgroup.is_v2 { "memory.events" } else { "memory.oom_control" };
    let count = |folder: &str| counter(&host.files.text(&format!("{folder}/{file}"))?, "oom_kill");
    cgroup.folders().find_map(|folder| Some((folder.to_owned(), count(folder)?)))
}

pub fn of_cgroup(host: &Host, Cgroup { folder, is_v2 }: &Cgroup) -> Option<CgroupMemory> {
    let text = host.files.text(&format!("{folder}/memory.stat"))?;
    let count = |v1_name: &str, v2_name: &str| counter(&text, if *is_v2 { v2_name } else { v1_name });
    let size = |v1_name: &str, v2_name: &str| {
        let name = if *is_v2 { v2_name } else { v1_name };
        Some(host.files.number::<u64>(&format!("{folder}/memory.{name}"))? >> 10)
    };
    // Version 1 does not say which faults made a huge page, so any may have.
    let huge_kib = count("total_pgfault", "thp_fault_alloc").unwrap_or(0) * huge_page_kib();
    Some(CgroupMemory {
        resident_kib: (count("total_rss", "anon")? + count("total_shmem", "shmem")?) >> 10,
        usage_kib: size("usage_in_bytes", "current").unwrap_or(0),
        peak_kib: size("max_usage_in_bytes", "peak"),
        limit_kib: size("limit_in_bytes", "max"),
        faulted_kib: count("total_pgfault", "pgfault").unwrap_or(0) * page_kib() + huge_kib,
        reread_kib: count("total_pgmajfault", "pgmajfault").unwrap_or(0) * page_kib(),
    })
}
