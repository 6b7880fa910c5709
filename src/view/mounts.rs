//! Puts a layout in place, in a mount namespace that this process has to itself.
//!
//! A tmpfs takes the place of the CPUs' folder. It holds the offline CPUs, and the kernel's other entries are bound
//! into it. A second tmpfs holds the new texts of files, and what the view covers.
//!
//! Root runs this for a user's task, so every path here is fixed or is a name that the kernel gave.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, umask};

use super::layout::Layout;
use crate::host::files::{CPUS, Files, UNCOVERED, UNCOVERED_FOLDER};

/// Where the second tmpfs goes. The kernel keeps this folder empty, and a search of /sys for CPUs does not lead here.
const STORE: &str = "/proc/tty/ldisc";
/// The two are filled here, where they hide nothing that is to be bound into them, and are then moved.
const STAGES: [&str; 2] = ["/sys/bus", "/sys/class"];
const HARMLESS: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV).union(MsFlags::MS_NOEXEC);

/// If this fails, the process sees what it saw before.
pub(super) fn apply(layout: &Layout, files: &Files) -> io::Result<()> {
    // From here on the host's mounts still reach these two, and ours do not reach the host. All other mounts go on
    // propagating as they did.
    for root in ["/sys", "/proc"] {
        change(root, MsFlags::MS_SLAVE | MsFlags::MS_REC)?;
    }
    let (mut mounted, users_umask) = (Vec::new(), umask(Mode::S_IWGRP | Mode::S_IWOTH));
    let result = mount_all(layout, files, &mut mounted);
    umask(users_umask);
    if result.is_err() {
        for target in mounted.iter().rev() {
            let _ = umount2(target, MntFlags::MNT_DETACH);
        }
    }
    result
}

/// `mounted` learns of each mount that would have to be undone.
fn mount_all(layout: &Layout, files: &Files, mounted: &mut Vec<PathBuf>) -> io::Result<()> {
    for stage in STAGES {
        mount(Some("cpu-config"), stage, Some("tmpfs"), HARMLESS, Some("mode=755"))?;
        mounted.push(stage.into());
    }
    let [cpus, store] = STAGES.map(Path::new);
    add_entries(layout, files, cpus)?;
    add_uncovered(files, store)?;
    let mut texts = BTreeMap::new();
    for (_, text) in &layout.replaced {
        if !texts.contains_key(text) {
            let name = format!("text{}", texts.len());
            fs::write(store.join(&name), text)?;
            texts.insert(text, name);
        }
    }

    for (stage, target) in [(cpus, Path::new("/").join(CPUS)), (store, STORE.into())] {
        change(stage, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | HARMLESS)?;
        mount(Some(stage), &target, None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
        mounted.retain(|place| place != stage);
        mounted.push(target);
    }
    for (path, text) in &layout.replaced {
        let target = Path::new("/").join(path);
        bind(&Path::new(STORE).join(&texts[text]), &target)?;
        mounted.push(target);
    }
    Ok(())
}

fn add_entries(layout: &Layout, files: &Files, stage: &Path) -> io::Result<()> {
    for name in &layout.kept {
        graft(&files.full(&format!("{CPUS}/{name}")), &stage.join(name))?;
    }
    symlink(STORE, stage.join(UNCOVERED_FOLDER))?;
    // Links to one file cost less than a file for each, and glibc before 2.34 counts only real folders.
    let zero = stage.join("zero");
    fs::write(&zero, "0\n")?;
    for name in &layout.offline {
        fs::create_dir(stage.join(name))?;
        fs::hard_link(&zero, stage.join(name).join("online"))?;
    }
    if let Some((name, text)) = &layout.for_hwloc {
        fs::create_dir(stage.join("cpu0/topology"))?;
        fs::write(stage.join("cpu0/topology").join(name), text)?;
    }
    fs::remove_file(zero)
}

/// What the view covers stays within reach: of a `launch` inside it, and of a container runtime.
fn add_uncovered(files: &Files, folder: &Path) -> io::Result<()> {
    for (path, name) in UNCOVERED.into_iter().filter(|(path, _)| files.exists(path)) {
        graft(&files.full(path), &folder.join(name))?;
    }
    if files.is_in_view {
        return Ok(());
    }
    // The kernel lets a rootless container mount a /proc of its own only while the namespace holds one that has nothing
    // mounted over its files.
    graft(Path::new("/proc"), &folder.join("proc"))
}

/// Makes a folder, a file or a link appear in the tmpfs as well.
fn graft(source: &Path, target: &Path) -> io::Result<()> {
    let kind = fs::symlink_metadata(source)?.file_type();
    if kind.is_symlink() {
        return symlink(fs::read_link(source)?, target);
    }
    if kind.is_dir() { fs::create_dir(target) } else { fs::write(target, "") }?;
    bind(source, target)
}

/// Whatever the site has mounted below `source` comes along.
fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)?)
}

fn change(target: impl AsRef<Path>, flags: MsFlags) -> io::Result<()> {
    Ok(mount(None::<&str>, target.as_ref(), None::<&str>, flags, None::<&str>)?)
}
