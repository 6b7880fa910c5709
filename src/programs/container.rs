//! Whether Apptainer or Singularity is told to start its container without the task's variables.

use super::findings::entries;
use super::script::Run;
use super::table::{Kind, Known};

const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];
const SUBCOMMANDS: [&str; 6] = ["exec", "run", "shell", "test", "instance", "start"];
const CLEANING_FLAGS: [&str; 3] = ["--cleanenv", "--containall", "--compat"];

/// Only the flags before the image count, since those after it are the program's.
pub(super) fn cleaning_flag<'a>(run: &'a Run, table: &[Known]) -> Option<&'a str> {
    if !RUNTIMES.contains(&run.name.as_str()) {
        return None;
    }
    let runtime = entries(table, Kind::Shell).find(|known| known.commands.matches_program(&run.name))?;
    let mut words = run.arguments();
    while let Some((word, rest)) = words.split_first() {
        if word.is_flag() && is_cleaning(word.text()) {
            return Some(word.text());
        }
        let is_image = !word.is_flag() && !SUBCOMMANDS.contains(&word.text());
        if is_image && !(word.starts_hidden() && rest.first().is_some_and(|next| next.is_flag())) {
            break;
        }
        words = &rest[usize::from(runtime.takes_value(word, rest))..];
    }
    None
}

/// Apptainer is also installed under its old name, and then remarks on every variable that has the old prefix.
pub(super) fn installed_as(run: &Run) -> &str {
    let real = run.file.as_ref().and_then(|file| file.canonicalize().ok());
    if real.is_some_and(|path| path.ends_with("apptainer")) { "apptainer" } else { &run.name }
}

/// Short flags can be joined, as in `-Ce`, up to one that takes a value.
fn is_cleaning(flag: &str) -> bool {
    let mut letters = flag[1..].chars().take_while(|letter| letter.is_ascii_alphabetic() && !"BHSWo".contains(*letter));
    CLEANING_FLAGS.contains(&flag.trim_end_matches("=true")) || letters.any(|letter| "Ce".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environ::Environ;
    use crate::programs::BUILT_IN;
    use crate::programs::script::Script;

    fn is_clean(text: &str) -> bool {
        let script = Script::of_shell("job", text, &Environ::default(), BUILT_IN);
        script.runs.iter().any(|run| cleaning_flag(run, BUILT_IN).is_some())
    }

    #[test]
    fn only_the_runtimes_own_flags_count() {
        for line in [
            "apptainer exec --nv -C image.sif app",
            "/usr/bin/apptainer -q run -B /data -ce docker://python",
            "cd /x\r\ntime apptainer exec \\\r\n  --bind /a:/b \\\r\n  --cleanenv $IMAGE app\r\n",
            "apptainer instance start --containall=true box name",
            "apptainer exec $BINDS -e $IMAGE app",
            "sh -c 'singularity shell --compat x.sif'",
        ] {
            assert!(is_clean(line), "{line}");
        }
        for line in [
            "apptainer exec --nv image.sif grep -e x",
            "apptainer exec --nv box/ perl -e 1",
            "apptainer run box -C",
            "apptainer exec -c -B/etc --env A=1 image.sif app",
            "# apptainer exec -C image.sif app",
            "echo apptainer exec -C image.sif app",
            "module load apptainer\nset -e",
        ] {
            assert!(!is_clean(line), "{line}");
        }
    }
}
