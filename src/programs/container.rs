//! Whether Apptainer or Singularity is told to start its container without the task's variables.

use super::table::stem;

const RUNTIMES: [&str; 2] = ["apptainer", "singularity"];
const SUBCOMMANDS: [&str; 6] = ["exec", "run", "shell", "test", "instance", "start"];
const CLEANING_FLAGS: [&str; 3] = ["--cleanenv", "--containall", "--compat"];

/// The first runtime that a command line or a script runs with such a flag.
pub(super) fn cleaning_runtime(text: &str) -> Option<&'static str> {
    if !RUNTIMES.iter().any(|runtime| text.contains(runtime)) {
        return None;
    }
    let text = text.replace("\r\n", "\n").replace("\\\n", " ");
    text.lines().filter(|line| !line.trim_start().starts_with('#')).find_map(|line| {
        let mut words = line.split(|c: char| c.is_whitespace() || "\"'(;".contains(c)).filter(|word| !word.is_empty());
        let runtime = words.find_map(|word| RUNTIMES.into_iter().find(|&runtime| stem(word) == runtime))?;
        own_flags(words).any(is_cleaning).then_some(runtime)
    })
}

/// The flags before the image, after which come those of the program in it. A word that follows a flag may be that
/// flag's value, so it ends the list only if it is named like an image.
fn own_flags<'a>(words: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    let mut may_be_value = false;
    let is_before_image = move |word: &&str| {
        let is_image = word.contains("://") || [".sif", ".simg", ".img"].iter().any(|suffix| word.ends_with(suffix));
        let goes_on = word.starts_with('-') || SUBCOMMANDS.contains(word) || may_be_value && !is_image;
        may_be_value = word.starts_with('-') && !word.contains('=');
        goes_on
    };
    words.take_while(is_before_image).filter(|word| word.starts_with('-'))
}

/// Short flags can be joined, as in `-Ce`, up to one that takes a value.
fn is_cleaning(flag: &str) -> bool {
    let mut letters = flag[1..].chars().take_while(|letter| letter.is_ascii_alphabetic() && !"BHSWo".contains(*letter));
    CLEANING_FLAGS.contains(&flag.trim_end_matches("=true")) || letters.any(|letter| "Ce".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_runtimes_own_flags_count() {
        for line in [
            "apptainer exec --nv -C image.sif app",
            "/usr/bin/apptainer -q run -B /data -ce docker://python",
            "cd /x\r\ntime apptainer exec \\\r\n  --bind /a:/b \\\r\n  --cleanenv $IMAGE app\r\n",
            "apptainer instance start --containall=true box name",
        ] {
            assert_eq!(cleaning_runtime(line), Some("apptainer"), "{line}");
        }
        assert_eq!(cleaning_runtime("sh -c 'singularity shell --compat x.sif'"), Some("singularity"));
        for line in [
            "apptainer exec --nv image.sif grep -e x",
            "apptainer exec --nv box/ perl -e 1",
            "apptainer run box -C",
            "apptainer exec -c -B/etc --env A=1 image.sif app",
            "# apptainer exec -C image.sif app",
            "module load apptainer\nset -e",
        ] {
            assert_eq!(cleaning_runtime(line), None, "{line}");
        }
    }
}
