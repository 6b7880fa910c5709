//! Safe calls into Slurm, over slurm-spank's raw bindings. Its own wrapper exports every hook, cannot refuse an
//! option's value, and fails on a variable that is not UTF-8.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use cpu_config::env::Variable;
use cpu_config::environ::Environ;
use cpu_config::ids::CpuSet;
use cpu_config::step::Step;
use slurm_spank::spank_sys::{self as sys, spank_item_t, spank_option, spank_t};

pub enum Context {
    Srun,
    /// sbatch or salloc.
    Allocator,
    Stepd,
    Other,
}

pub fn context() -> Context {
    // SAFETY: it takes nothing and only reads Slurm's own state.
    match unsafe { sys::spank_context() } {
        sys::spank_context_S_CTX_LOCAL => Context::Srun,
        sys::spank_context_S_CTX_ALLOCATOR => Context::Allocator,
        sys::spank_context_S_CTX_REMOTE => Context::Stepd,
        _ => Context::Other,
    }
}

/// Unlike Slurm's errors, this does not reach the user.
pub fn log_for_slurmd(text: &str) {
    let text = CString::new(text).unwrap_or_default();
    // SAFETY: the format takes the one C string that it is given.
    unsafe { sys::slurm_info(c"%s".as_ptr(), text.as_ptr()) };
}

/// The first `count` strings of an array, or those before its null pointer.
///
/// # Safety
/// `array` is null or holds that many C strings, which outlive the hook.
pub unsafe fn strings<'a>(count: c_int, array: *mut *mut c_char) -> Vec<&'a CStr> {
    // SAFETY: as promised by the caller.
    let string = |index: usize| unsafe { (*array.add(index)).as_ref().map(|start| CStr::from_ptr(start)) };
    if array.is_null() { Vec::new() } else { (0..count.max(0) as usize).map_while(string).collect() }
}

pub type OptionCallback = unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int;

/// The handle of the hook that is running.
#[derive(Clone, Copy)]
pub struct Spank(spank_t);

impl Spank {
    /// # Safety
    /// `handle` is the one that Slurm passed to the running hook, and the result is not kept beyond it.
    pub unsafe fn new(handle: spank_t) -> Self {
        Self(handle)
    }

    pub fn register_option(self, callback: OptionCallback) {
        let names: Vec<&str> = cpu_config::options::OPTIONS.iter().map(|option| option.name).collect();
        let usage = format!(
            "Give each task its cores, memory, GPUs and thread count. MODE is auto, off or a preset (fit, pool, openmp, \
            kokkos, jax, pytorch). Options: {}; see cpu-config(7).",
            names.join(", ")
        );
        let option = Box::leak(Box::new(spank_option {
            name: c"cpu-config".as_ptr(),
            arginfo: c"MODE[,OPTION=VALUE...]".as_ptr(),
            usage: CString::new(usage).unwrap_or_default().into_raw(),
            has_arg: 1,
            val: 0,
            cb: Some(callback),
        }));
        // SAFETY: the option and its strings live for good.
        unsafe { sys::spank_option_register(self.0, option) };
    }

    /// # Safety
    /// `T` is the type that spank.h gives for `item`.
    unsafe fn item<T>(self, item: spank_item_t, mut value: T) -> T {
        // SAFETY: Slurm writes one `T`, or nothing if it has no such item.
        unsafe { sys::spank_get_item(self.0, item, &raw mut value) };
        value
    }

    fn cores(self, item: spank_item_t) -> CpuSet {
        // SAFETY: the core lists are C strings that Slurm owns, or null.
        let list = unsafe { self.item(item, ptr::null::<c_char>()).as_ref().map(|start| CStr::from_ptr(start)) };
        list.and_then(|list| list.to_str().ok()?.trim_matches(['[', ']']).parse().ok()).unwrap_or_default()
    }

    pub fn environ(self) -> Environ {
        // SAFETY: S_JOB_ENV is a null-terminated array of C strings, which only the thread that runs the hooks changes.
        let entries = unsafe { strings(c_int::MAX, self.item(sys::spank_item_S_JOB_ENV, ptr::null_mut())) };
        Environ::from_entries(entries.iter().map(|entry| entry.to_bytes()))
    }

    fn command(self) -> Vec<OsString> {
        let (mut count, mut array): (c_int, *mut *mut c_char) = (0, ptr::null_mut());
        // SAFETY: S_JOB_ARGV writes a count and an array of that many C strings.
        let words = unsafe {
            sys::spank_get_item(self.0, sys::spank_item_S_JOB_ARGV, &raw mut count, &raw mut array);
            strings(count, array)
        };
        words.iter().map(|word| OsStr::from_bytes(word.to_bytes()).to_owned()).collect()
    }

    fn groups(self) -> Vec<u32> {
        let (mut array, mut count): (*const libc::gid_t, c_int) = (ptr::null(), 0);
        // SAFETY: S_JOB_GID is a gid_t. S_JOB_SUPPLEMENTARY_GIDS writes an array of them that Slurm owns, and its length.
        unsafe {
            sys::spank_get_item(self.0, sys::spank_item_S_JOB_SUPPLEMENTARY_GIDS, &raw mut array, &raw mut count);
            let others = if array.is_null() { &[] } else { std::slice::from_raw_parts(array, count.max(0) as usize) };
            [others, &[self.item(sys::spank_item_S_JOB_GID, u32::MAX)]].concat()
        }
    }

    pub fn step(self) -> Step {
        let mut step = Step::default();
        // SAFETY: S_JOB_NCPUS has 16 bits and the other numbers 32. That includes S_STEP_CPUS_PER_TASK, whatever some
        // releases' headers say.
        unsafe {
            step.job_id = self.item(sys::spank_item_S_JOB_ID, 0u32);
            step.user_id = Some(self.item(sys::spank_item_S_JOB_UID, u32::MAX));
            step.step_id = self.item(sys::spank_item_S_JOB_STEPID, u32::MAX);
            step.node_id = self.item(sys::spank_item_S_JOB_NODEID, 0u32);
            step.tasks = self.item(sys::spank_item_S_JOB_LOCAL_TASK_COUNT, 0u32);
            step.cpus = self.item(sys::spank_item_S_JOB_NCPUS, 0u16);
            step.cpus_per_task = self.item(sys::spank_item_S_STEP_CPUS_PER_TASK, 0u32);
        }
        step.step_cores = self.cores(sys::spank_item_S_STEP_ALLOC_CORES);
        step.job_cores = self.cores(sys::spank_item_S_JOB_ALLOC_CORES);
        step.group_ids = self.groups();
        step.environ = self.environ();
        step.command = self.command();
        step
    }

    pub fn local_task(self) -> usize {
        // SAFETY: S_TASK_ID is an int.
        unsafe { self.item::<c_int>(sys::spank_item_S_TASK_ID, 0) as usize }
    }

    pub fn task_pid(self) -> u32 {
        // SAFETY: S_TASK_PID is a pid_t.
        unsafe { self.item::<libc::pid_t>(sys::spank_item_S_TASK_PID, 0) as u32 }
    }

    pub fn exit_status(self) -> c_int {
        // SAFETY: S_TASK_EXIT_STATUS is an int.
        unsafe { self.item(sys::spank_item_S_TASK_EXIT_STATUS, 0) }
    }

    pub fn change(self, variable: &Variable) {
        let Ok(name) = CString::new(variable.name.as_str()) else { return };
        match variable.value.as_ref().map(|value| CString::new(value.as_bytes())) {
            // SAFETY: both are C strings, which Slurm copies.
            Some(Ok(value)) => unsafe { sys::spank_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) },
            // SAFETY: the name is a C string.
            _ => unsafe { sys::spank_unsetenv(self.0, name.as_ptr()) },
        };
    }
}
