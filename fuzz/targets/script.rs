//! A user's script, read as a shell's, as Python and as R. No file is opened.
#![no_main]

use cpu_config::environ::Environ;
use cpu_config::programs::BUILT_IN;
use cpu_config::programs::script::{Reach, Script};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let environ = Environ::from_iter([("A", text)]);
    let shell = Script::of_shell("job", text, &environ, BUILT_IN);
    assert!(shell.runs.iter().all(|run| !run.words.is_empty() && run.place.line > 0));
    for [program, flag] in [["python", "-c"], ["Rscript", "-e"]] {
        Script::of_command(&[program.into(), flag.into(), text.into()], &environ, BUILT_IN, Reach::Text);
    }
});
