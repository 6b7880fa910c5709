//! What the user typed for srun, where no variable of the step shows it.
//!
//! srun cannot tell its own flags from the command's arguments without Slurm's table of options. So it records every
//! word that looks like one, and slurmstepd, which knows the command, takes that command's away.

use std::ffi::OsString;

use itertools::Itertools;

use crate::environ::Environ;

/// Holds srun's record: [`FORMAT`], and then a word for each flag, with commas between them. Its name makes it survive
/// `--export=NONE`. A slurmstepd that finds no record it knows keeps the user's binding, so a new format needs a new
/// name, and new words do not.
pub const RECORD: &str = "SLURM_CPU_CONFIG_SRUN";
const FORMAT: &str = "1";
/// Holds the value of `--signal` on the command line of sbatch or srun, which Slurm's record of the job leaves out.
pub const SIGNAL: &str = "SLURM_CPU_CONFIG_SIGNAL";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flag {
    /// With a way to bind, and not only `verbose`. Hints and an outer step set `SLURM_CPU_BIND` too.
    CpuBind,
    /// `--accel-bind=g`, another way to say `--gpu-bind=closest`.
    AccelBind,
    /// `--distribution` with any other order than block.
    Cyclic,
    /// The step is meant to hold less than its job: `--exact`, or any srun inside an allocation.
    Exact,
    MultiProg,
    /// An option with which pyxis starts a container.
    Pyxis,
}

impl Flag {
    /// The flag's word in [`RECORD`].
    fn word(self) -> &'static str {
        match self {
            Self::CpuBind => "cpu-bind",
            Self::AccelBind => "accel-bind",
            Self::Cyclic => "cyclic",
            Self::Exact => "exact",
            Self::MultiProg => "multi-prog",
            Self::Pyxis => "pyxis",
        }
    }
}

/// Each flag with the shortest forms that srun takes, and whether its value makes it count.
type Form = (Flag, &'static [&'static str], fn(&str) -> bool);
const FORMS: [Form; 6] = [
    (Flag::CpuBind, &["--cpu-b", "--cpu_b"], is_binding),
    (Flag::AccelBind, &["--acce"], |value| value.contains('g')),
    (Flag::Cyclic, &["--dist", "-m"], |value| value.contains("cyclic") || value.contains("plane")),
    (Flag::Exact, &["--exa"], |_| true),
    (Flag::MultiProg, &["--mu"], |_| true),
    (Flag::Pyxis, &["--container-im", "--container-n", "--environment"], |_| true),
];

fn is_binding(value: &str) -> bool {
    value.split(',').any(|word| !["", "q", "quiet", "v", "verbose"].contains(&word.to_ascii_lowercase().as_str()))
}

/// The flags among the words that follow a program's name.
fn among(words: &[OsString]) -> Vec<Flag> {
    let words: Vec<_> = words.iter().skip(1).map(|word| word.to_string_lossy()).collect();
    let flag_at = |place: usize| {
        let word = &words[place];
        let (flag, _, counts) = FORMS.iter().find(|form| form.1.iter().any(|start| word.starts_with(start)))?;
        let attached = if word.starts_with("--") { word.split_once('=').map(|parts| parts.1) } else { word.get(2..) };
        let value = attached.filter(|value| !value.is_empty()).or(words.get(place + 1).map(|next| &**next));
        counts(value.unwrap_or_default()).then_some(*flag)
    };
    (0..words.len()).filter_map(flag_at).collect()
}

/// The value of [`RECORD`] for an srun that was started like this.
pub fn record(environ: &Environ, arguments: &[OsString]) -> String {
    // An outer step leaves its masks in SLURM_CPU_BIND and, unlike a user, in three more variables.
    let [verbose, kind, list] =
        ["VERBOSE", "TYPE", "LIST"].map(|part| environ.text(&format!("SLURM_CPU_BIND_{part}")).unwrap_or_default());
    let outer = format!("{verbose},{kind}{list}");
    let is_users = |binding: &str| is_binding(binding) && binding.trim_end_matches(',') != outer.trim_end_matches(',');
    let exported = environ.get("SLURM_CPU_BIND").is_some_and(|binding| is_users(&binding)).then_some(Flag::CpuBind);
    let inside = environ.has("SLURM_JOB_ID").then_some(Flag::Exact);
    let flags = among(arguments).into_iter().chain(exported).chain(inside).map(Flag::word);
    [FORMAT].into_iter().chain(flags).join(",")
}

/// The value of the last `--signal` among some words.
pub fn signal<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    value_of("--signal", words)
}

/// The value of the last flag of this name among some words.
pub fn value_of<'a>(name: &str, words: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let pairs = words.into_iter().flat_map(|word| word.splitn(2, '=')).tuple_windows();
    pairs.filter(|(flag, _)| *flag == name).last().map(|(_, value)| value)
}

/// srun's own flags. Where it has not loaded the plugin, any binding may be the user's.
pub(super) fn read(environ: &Environ, command: &[OsString]) -> Vec<Flag> {
    let Some(record) = environ.get(RECORD) else { return vec![Flag::CpuBind] };
    let commands = among(command);
    let is_sruns = |flag: &Flag| {
        let recorded = record.split(',').filter(|word| *word == flag.word()).count();
        recorded > commands.iter().filter(|own| *own == flag).count()
    };
    FORMS.iter().map(|form| form.0).filter(is_sruns).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::environ;

    fn flags(variables: &[(&str, &str)], srun: &str, command: &str) -> Vec<Flag> {
        let words = |line: &str| line.split(' ').map(OsString::from).collect::<Vec<_>>();
        let record = record(&environ(variables), &words(&format!("srun {srun} {command}")));
        read(&environ(&[(RECORD, &record)]), &words(command))
    }

    #[test]
    fn only_sruns_own_flags_count() {
        assert_eq!(flags(&[], "--cpu-bind=verbose", "app --cpu-bind=cores --exact -m cyclic"), []);
        assert_eq!(flags(&[], "--cpu-b v,cores -m block:block", "app --cpu-budget 4"), [Flag::CpuBind]);
        assert_eq!(flags(&[], "-mcyclic --accel-bind=gn", "python -m train"), [Flag::AccelBind, Flag::Cyclic]);
    }

    #[test]
    fn the_record_keeps_its_format_and_later_words_are_passed_over() {
        let words = ["srun", "--exact", "--cpu-bind=cores", "app"].map(OsString::from);
        assert_eq!(record(&environ(&[]), &words), "1,exact,cpu-bind");
        let read_from = |name: &str, value: &str| read(&environ(&[(name, value)]), &words[3..]);
        assert_eq!(read_from("SLURM_CPU_CONFIG_SRUN", "1,exact,a-later-flag"), [Flag::Exact]);
        assert_eq!(read_from("SLURM_JOB_ID", "1"), [Flag::CpuBind]);
    }

    #[test]
    fn an_exported_binding_is_the_users_unless_a_step_left_it() {
        let binding = ("SLURM_CPU_BIND", "quiet,mask_cpu:0x3");
        let parts = [("SLURM_CPU_BIND_VERBOSE", "quiet"), ("SLURM_CPU_BIND_TYPE", "mask_cpu:")];
        assert_eq!(flags(&[binding], "-n1", "app"), [Flag::CpuBind]);
        assert_eq!(flags(&[binding, parts[0], parts[1], ("SLURM_CPU_BIND_LIST", "0x3")], "-n1", "app"), []);
        assert_eq!(flags(&[("SLURM_CPU_BIND", "verbose")], "-n1", "app"), []);
    }
}
