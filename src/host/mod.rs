//! All that is read from the machine that we run on, apart from its hardware. Tests build one by hand.
#![forbid(unsafe_code)]

pub mod cgroup;
pub mod files;
pub mod stat;

use crate::environ::Environ;
use crate::ids::{CpuSet, NumaSet};
use crate::sys;
use files::{Files, Tree, field};

/// Scripts between the launcher and us make a chain of ancestors, but not a long one.
const MOST_ANCESTORS: usize = 16;

/// A process and its surroundings.
pub struct Host {
    pub environ: Environ,
    pub files: Files,
    /// `None` where the mask cannot be read, or says nothing about the node that is planned for.
    pub affinity: Option<CpuSet>,
    /// 0 where this process says nothing about the node that is planned for.
    pub pid: u32,
    pub parent: i32,
}

impl Host {
    /// This process, with the variables that its command would inherit.
    pub fn live(environ: Environ) -> Self {
        Self {
            files: Files::under("/"),
            affinity: sys::affinity(None).ok(),
            pid: std::process::id(),
            ..Self::detached(environ)
        }
    }

    /// Only variables: nothing of this machine's cgroups or affinity.
    pub fn detached(environ: Environ) -> Self {
        Self {
            environ,
            files: Files::in_memory(Tree::new()),
            affinity: None,
            pid: 0,
            parent: nix::unistd::getppid().as_raw(),
        }
    }

    fn status(&self, process: impl std::fmt::Display, name: &str) -> Option<String> {
        field(&self.files.text(&format!("proc/{process}/status"))?, name).map(str::to_owned)
    }

    pub fn allowed_memory(&self) -> Option<NumaSet> {
        self.status("self", "Mems_allowed_list")?.parse().ok()
    }

    /// What a process was started with, if we may read it.
    pub fn environ_of(&self, pid: i32) -> Option<Environ> {
        Some(Environ::from_entries(self.files.bytes(&format!("proc/{pid}/environ")).ok()?.split(|&byte| byte == 0)))
    }

    /// With a NUL between the words.
    pub fn command_line_of(&self, pid: i32) -> Option<String> {
        self.files.text(&format!("proc/{pid}/cmdline"))
    }

    pub fn parent_of(&self, pid: i32) -> Option<i32> {
        self.status(pid, "PPid")?.parse().ok()
    }

    pub fn name_of(&self, pid: i32) -> Option<String> {
        self.status(pid, "Name")
    }

    /// Whether the kernel knows CPUs that are not among these.
    pub fn has_cpus_besides(&self, online: &CpuSet) -> bool {
        self.cpus_in("sys/devices/system/cpu/present").is_some_and(|present| !present.is_subset(online))
    }

    pub fn affinity_of(&self, pid: i32) -> Option<CpuSet> {
        self.status(pid, "Cpus_allowed_list")?.parse().ok()
    }

    /// The affinity mask of any one thread. The system call costs a twentieth of reading the file.
    pub fn mask_of_thread(&self, id: u32) -> Option<CpuSet> {
        if self.files.is_live() { sys::affinity(Some(id as i32)).ok() } else { self.affinity_of(id as i32) }
    }

    /// The nearest ancestor that lacks a rank's variable, and so is the launcher.
    pub fn ancestor_without(&self, variable: &str) -> Option<i32> {
        let prefix = format!("{variable}=");
        let mut pid = self.parent;
        for _ in 0..MOST_ANCESTORS {
            // Process 1 has adopted us, or is a container's. A root daemon's variables cannot be read, but it is no rank.
            let environ = self.files.bytes(&format!("proc/{pid}/environ")).unwrap_or_default();
            if pid <= 0 || !environ.split(|&byte| byte == 0).any(|entry| entry.starts_with(prefix.as_bytes())) {
                return Some(pid).filter(|&pid| pid > 1 || !environ.is_empty());
            }
            pid = self.parent_of(pid)?;
        }
        None
    }
}
