//! The variables in which a placement records itself, so that a launch inside the task can tell it from the user.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The variables that a nested launch must compute afresh, each with the value that we gave it.
pub(crate) const SET: &str = "CPU_CONFIG_SET";
/// The step, the launchers and the `CPU_CONFIG` that a placement has accounted for, and the GPU entries that it dealt.
pub(crate) const SEEN: &str = "CPU_CONFIG_SEEN";
/// The user's options that still hold inside the placed task.
pub(crate) const OPTIONS: &str = "CPU_CONFIG_OPTIONS";
pub(crate) const GROUP: &str = "CPU_CONFIG_GROUP";
pub(crate) const ALLOCATION: &str = "CPU_CONFIG_ALLOCATION";

/// A record is words between spaces, and is only ever compared, so it need not keep spaces or odd bytes.
pub(crate) fn word(name: &str, value: &OsStr) -> String {
    format!("{name}={}", value.to_string_lossy().replace(char::is_whitespace, "_"))
}

/// A list of flags without some of them, and otherwise byte for byte the same.
pub(crate) fn without_words(flags: &OsStr, unwanted: impl Fn(&[u8]) -> bool) -> OsString {
    let mut kept = Vec::new();
    for flag in flags.as_bytes().split_inclusive(u8::is_ascii_whitespace) {
        if !unwanted(flag.trim_ascii_end()) {
            kept.extend_from_slice(flag);
        }
    }
    OsStr::from_bytes(kept.trim_ascii()).to_owned()
}
