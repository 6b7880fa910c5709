//! How much memory a process has, and how much its cgroup.

use cpu_config::host::Host;
use cpu_config::host::cgroup::Cgroup;
use cpu_config::host::files::field;
use cpu_config::sys::page_kib;

use crate::sample::Pages;

/// Whatever a smaller process shares makes no difference, so all its pages count.
pub const LEAST_SHARING_KIB: u64 = 4 << 10;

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
    Some(Pages {
        resident_kib: anonymous + sum(&status, &["RssShmem", "VmSwap", "HugetlbPages"]),
        file_kib: sum(&status, &["RssFile"]),
        high_water_kib: sum(&status, &["VmHWM"]),
        faulted_kib: faults * page_kib(),
    })
}

/// Its share of the pages that it has, for which the kernel walks them all.
pub fn proportional(host: &Host, pid: u32) -> Option<u64> {
    let text = host.files.text(&format!("proc/{pid}/smaps_rollup"))?;
    // Before Linux 5.3 mapped files are in it too.
    let own = kibibytes(&text, "Pss_Anon").or_else(|| kibibytes(&text, "Pss"))?;
    Some(own + sum(&text, &["Pss_Shmem", "SwapPss", "Private_Hugetlb", "Shared_Hugetlb"]))
}

/// The value of a line such as `anon 4096`.
fn counter(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// The innermost cgroup around a process that counts its kills for want of memory, and that count.
pub fn oom_kills(host: &Host, pid: u32) -> Option<(String, u64)> {
    let cgroup = host.cgroup_of(pid, "memory")?;
    let file = if cgroup.is_v2 { "memory.events" } else { "memory.oom_control" };
    let count = |folder: &str| counter(&host.files.text(&format!("{folder}/{file}"))?, "oom_kill");
    cgroup.folders().find_map(|folder| Some((folder.to_owned(), count(folder)?)))
}

/// The anonymous and shared pages of a cgroup and of those below it.
pub fn of_cgroup(host: &Host, cgroup: &Cgroup) -> Option<u64> {
    let text = host.files.text(&format!("{}/memory.stat", cgroup.folder))?;
    let names = if cgroup.is_v2 { ["anon", "shmem"] } else { ["total_rss", "total_shmem"] };
    Some((counter(&text, names[0])? + counter(&text, names[1])?) >> 10)
}
