//! A command line of srun, read as its getopt reads it.

use std::ffi::OsString;

/// The short flags that need no value. Those in the second list take one only if it is attached.
const SHORT_SWITCHES: &str = "EHhlOQsuVvXZ";
const SHORT_WITH_OPTIONAL_VALUE: &str = "IKk";
/// The long flags that take no value from the next word.
const SWITCHES: &str = "bcast compress consolidate-segments contiguous disable-status exact exclusive \
    external-launcher help hold immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill \
    oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports \
    send-libs spread-job spread-segments stepmgr test-only unbuffered usage use-min-nodes verbose version \
    wait-for-children whole x11";
/// The flags with a value that we ask about, or whose name is the start of a switch's.
const WITH_VALUE: &str = "cpu-config cpus-per-gpu cpus-per-task gpus gpus-per-node gpus-per-socket gpus-per-task gres \
    distribution hint mem mem-per-cpu mem-per-gpu nodes nodefile nodelist ntasks ntasks-per-gpu ntasks-per-node threads-per-core tres-per-task wait";
const SHORT_NAMES: [(char, &str); 7] = [
    ('c', "cpus-per-task"),
    ('F', "nodefile"),
    ('G', "gpus"),
    ('m', "distribution"),
    ('N', "nodes"),
    ('n', "ntasks"),
    ('w', "nodelist"),
];

#[derive(Debug, Default)]
pub struct SrunLine {
    /// Each flag's name and value, in their order. One that we ask about has its whole long name.
    pub flags: Vec<(String, String)>,
    /// How many words come before the program.
    pub length: usize,
}

/// The name that `given` is short for, and whether a value follows.
fn long_flag(given: &str) -> (&str, bool) {
    let known = || WITH_VALUE.split(' ').map(|name| (name, true)).chain(SWITCHES.split(' ').map(|name| (name, false)));
    let exact = known().find(|(name, _)| *name == given);
    exact.or_else(|| known().find(|(name, _)| name.starts_with(given))).unwrap_or((given, true))
}

impl SrunLine {
    /// `words` follow srun's own name.
    pub fn read(words: &[OsString]) -> Self {
        let mut words = words.iter().map(|word| word.to_string_lossy()).peekable();
        let (count, mut flags) = (words.len(), Vec::new());
        while let Some(word) = words.next_if(|word| word.starts_with('-')).filter(|word| word != "--") {
            let (name, attached, needs_value) = if let Some(long) = word.strip_prefix("--") {
                let (given, attached) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                let (name, needs_value) = long_flag(given);
                (name.to_owned(), attached, needs_value)
            } else {
                let mut letters = word[1..].trim_start_matches(|letter| SHORT_SWITCHES.contains(letter)).chars();
                let Some(letter) = letters.next() else { continue };
                let name = SHORT_NAMES.iter().find(|(short, _)| *short == letter).map(|(_, long)| *long);
                let attached = Some(letters.as_str()).filter(|rest| !rest.is_empty());
                (name.map_or(letter.into(), Into::into), attached, !SHORT_WITH_OPTIONAL_VALUE.contains(letter))
            };
            // Another plugin's switch is unknown to us, and no value that matters starts with a dash.
            let next = || words.next_if(|next| needs_value && !next.starts_with('-')).map(String::from);
            flags.push((name, attached.map(str::to_owned).or_else(next).unwrap_or_default()));
        }
        Self { flags, length: count - words.len() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> String {
        let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let SrunLine { flags, length } = SrunLine::read(&words);
        flags.iter().map(|(name, value)| format!("{name}={value} ")).collect::<String>()
            + &words[length].to_string_lossy()
    }

    #[test]
    fn a_flags_value_is_not_the_program() {
        assert_eq!(read("-J test -n4 -c 2 true -n 9"), "J=test ntasks=4 cpus-per-task=2 true");
        assert_eq!(read("-ulN2 -K --excl --job-name sh --mem 1G app"), "nodes=2 K= exclusive= job-name=sh mem=1G app");
        assert_eq!(
            read("--wait 5 --cpus-per-t=3 --site-switch -n 1 -- -app"),
            "wait=5 cpus-per-task=3 site-switch= ntasks=1 -app"
        );
    }
}
