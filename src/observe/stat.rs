//! /proc/PID/stat, with its fields numbered as in proc(5).

pub(super) const STATE: usize = 3;
pub(super) const LAST_CPU: usize = 39;
const START_CODE: usize = 26;
const ENV_START: usize = 50;
const ENV_END: usize = 51;

/// The name in brackets, which is field 2, can hold anything.
pub(super) fn field(stat: &str, number: usize) -> Option<&str> {
    stat.rsplit_once(") ")?.1.split(' ').nth(number - STATE)
}

/// The bytes that /proc/PID/environ should hold. `None` in the middle of an exec or an exit, when the process has no code.
pub(super) fn environ_length(stat: &str) -> Option<u64> {
    let address = |number: usize| field(stat, number)?.parse::<u64>().ok().filter(|&address| address != 0);
    address(START_CODE).and(address(ENV_END)?.checked_sub(address(ENV_START)?))
}
