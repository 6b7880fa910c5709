//! Each case is a script and what it runs.

use std::fs;

use itertools::Itertools;

use super::*;
use crate::programs::BUILT_IN;

fn shell(text: &str) -> Script {
    let environ = Environ::from_iter([("GIVEN", "given")]);
    Script::of_shell("job", text, &environ, BUILT_IN)
}

fn names(script: &Script) -> String {
    script.runs.iter().map(|run| run.name.as_str()).filter(|name| !["", ":"].contains(name)).unique().join(" ")
}

/// Each line that runs `name`, with a dollar for what is hidden.
fn lines(script: &Script, name: &str) -> Vec<String> {
    let line = |run: &Run| format!("{} {}", run.place, run.words.iter().map(Word::text).join("|").replace(HIDDEN, "$"));
    script.runs.iter().filter(|run| run.name == name).map(line).collect()
}

/// Reads `sh job` in a folder that has these files.
fn with_files(files: &[(&str, &str)]) -> Script {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let command = ["sh", "-c", "cd \"$0\"; sh job one two", folder.path().to_str().unwrap()].map(OsString::from);
    Script::of_command(&command, &Environ::default(), BUILT_IN, Reach::Files)
}

fn python(code: &str) -> Script {
    shell(&format!("python - <<'END'\n{code}\nEND"))
}

#[test]
fn prose_paths_and_arguments_run_nothing() {
    for (text, expected) in [
        ("echo \"make sure; sudo x\" 'ssh `a`' # && mpirun", "echo"),
        ("DATA=$HOME/shifter; conda activate snakemake; ./app >logs/nextflow.log 2>&1", "conda app"),
        ("cat >README <<-END\n\tmpirun a\n\tEND\ncat <<'END' - <<TWO\n$(ssh a)\nEND\nsudo\nTWO\napp", "cat app"),
        ("which mpirun; command -v ssh; type sudo; module load make", "which command type module"),
        ("case $1 in (make|sudo) a;; ssh) b ;& *) c\nesac; d", "a b c d"),
        ("for make in mpirun ssh; do a; done; tools=(sudo\n ssh)", "a"),
        ("[[ $a == x && make =~ (ssh|scp) ]] && (( make << 2 )) || b $((1 << ssh))\nc", "b c"),
        ("unused() { rsync a b; }; CMD='mpirun a'; echo $CMD", "echo"),
        ("conda run -n snakemake app; time -o make app; ./nextflow.sh", "conda app time nextflow.sh"),
        ("apptainer exec -B make snakemake.sif app", "apptainer app"),
        ("$APP nextflow.log; A=ssh; A=app; $A", "app"),
        ("echo a#b; c ${#x} ${x#*;ssh} \\\n make", "echo c"),
    ] {
        assert_eq!(names(&shell(text)), expected, "{text}");
    }
}

#[test]
fn a_command_is_found_wherever_it_is_run() {
    for text in [
        "if true; then\n  :\nelif ! target; then :; fi",
        "while a | target; do :; done",
        "echo \"took $(a \"$(target)\")\"",
        "x=`target`",
        "diff <(target) b",
        "cat <<END\n$(target)\nEND",
        "function f {\n target\n}\ng() ( f ); g",
        "run() { echo \"$*\"; \"$@\"; }; run target a",
        "end() { target; }; trap end EXIT",
        "f() { target; }; export -f f; ls | xargs -n1 -I X bash -c 'f X'",
        "time { a; target; }",
        "A=1 time -p nice -n 5 env -u B C=2 timeout -s KILL $LIMIT /opt/bin/target.mpich",
        "exec stdbuf -oL numactl -C 0-3 taskset -c 1 target",
        "mpirun -np $N --map-by core -x A target",
        "singularity -q exec --nv --bind /a $OPTIONS x.sif target",
        "flock -w 5 lock -c 'a; target'",
        "parallel -j 4 --joblog log target {} ::: a",
        "find . -name x -exec target {} +",
        "launch --cpu-config fit --strict -- target",
        "bash -eo pipefail -lc 'cd a && target'",
        "bash <<END\ntarget\nEND",
        "echo target | sh",
        "cat >inner.sh <<END\ntarget\nEND\nbash inner.sh",
        "A='target -n'; B=\"$A 4\"; bash -c \"$B\"",
        "A=target; A+=' -n 4'; eval \"$A\"",
        "A=(time); A+=(target 'a b'); \"${A[@]}\"",
        "read -r -d '' A <<END\ntarget\nEND\n$A",
        "f() { $LATER; }; LATER=target; f",
        "if a; then L=target; else L=''; fi; $L app",
        "for program in a target; do $program; done",
        "${LAUNCHER:-target} a",
        "[ $DRY ] && PREFIX=echo; $PREFIX target",
        "A=target; sh -c 'A=other'; $A",
        "$(which target) a",
        "$PREFIX/bin/target",
        "echo it\\'s $'a\\'b' \"${x:-it's}\"\ntarget",
        "\u{feff}#!/bin/sh\r\ntime \\\r\n target\r\n",
        "python -m target",
        "python -c 'import os; os.system(\"target\")'",
        "Rscript -e 'system(paste(\"target\", n))'",
    ] {
        assert!(shell(text).runs.iter().any(|run| run.name == "target"), "{text}");
    }
}

#[test]
fn a_run_has_its_line_and_its_words() {
    let text = "A='a  b'\nf() {\n  x $A \"$A\" '' $GIVEN \"$1\" \\\n  --n=$N $(hostname)\n}\ncat <<END\n\nEND\nf 1\nx";
    assert_eq!(lines(&shell(text), "x"), ["job:3 x|a|b|a  b||given|1|--n=$N|$", "job:10 x"]);
    let branches = shell("F=--a\n[ -f b ] && F=\"$F --b\"\nx $F\nF=--c\nx $F");
    assert_eq!(lines(&branches, "x"), ["job:3 x|--a|--b", "job:3 x|--a", "job:5 x|--c"]);
    let passed_on = shell("C=\"x $MORE --n=$N\"\nsh -c \"$C\"");
    let hidden = passed_on.runs[1].arguments().iter().map(|word| (word.is_hidden(), word.starts_hidden()));
    assert_eq!(hidden.collect_vec(), [(true, true), (true, false)]);
}

#[test]
fn an_assignment_says_what_becomes_of_the_old_value() {
    let script = shell("export A=1 B=${B:-2}\nC=\"$C 3\"; D=4; export D\n: ${E:=5}; F=6 app");
    let seen = script.assignments.iter().map(|set| format!("{} {:?} {}", set.name, set.old_value, set.is_exported));
    let expected =
        "A Replaced true, B Preferred true, C Extended false, D Replaced true, E Preferred false, F Replaced false";
    assert_eq!(seen.collect_vec().join(", "), expected);
}

#[test]
fn the_scripts_that_it_starts_are_read_and_no_others() {
    let script = with_files(&[
        ("job", "cp unused.sh /tmp; . ./settings\ncd sub; ./python_run.sh $2; sh $0"),
        ("unused.sh", "ssh"),
        ("settings", "export PROGRAM=x"),
        ("sub/python_run.sh", "#!/bin/sh\nhere=$(cd $(dirname $0) && pwd)\n$PROGRAM $1\n$PYTHON -u $here/a.py"),
        ("sub/a.py", "\nimport ray"),
    ]);
    assert_eq!((lines(&script, "x"), lines(&script, "ssh")), (vec!["python_run.sh:3 x|two".to_owned()], vec![]));
    assert_eq!(script.imports.iter().map(|import| import.place.to_string()).collect_vec(), ["a.py:2"]);
}

#[test]
fn a_program_in_python_is_found_however_it_is_started() {
    let imports_ray = |job| {
        let script = with_files(&[("job", job), ("a/b.py", "import ray"), ("c.py", "import ray")]);
        script.imports.iter().any(|import| import.module == "ray")
    };
    let started = ["python -m a.b", "python -m cProfile -o out c.py", "uv run c.py", "python -W ignore <c.py"];
    assert_eq!(started.map(imports_ray), [true; 4]);
    assert_eq!(["python -m black c.py", "python other.py c.py"].map(imports_ray), [false; 2]);
}

#[test]
fn python_is_known_by_its_name_its_first_line_or_its_environment() {
    let runs_python = |job| with_files(&[("job", job), ("serve", "#!/usr/bin/env python3\n")]).python.is_some();
    assert_eq!(["python3.12 -m a", "./serve", "conda() { :; }; conda activate a; server"].map(runs_python), [true; 3]);
    assert_eq!(["python -V", "cat serve", "conda activate a; ./app", "Rscript a.R"].map(runs_python), [false; 4]);
}

#[test]
fn python_imports_and_calls_only_in_its_code() {
    let script = python(
        "'''import ray\nPool()'''  # import dask\nimport os, a.b as c\nfrom d import (e as f,\n g)\n\
        def Pool(n_jobs=2): print(f\"it's {1}\", 'cpu_count()')\nif x: import h\nc.i(None, j=2, k=1); f(l == 3)",
    );
    assert_eq!(script.imports.iter().map(|import| &import.module).join(" "), "os a.b d.e d.g h");
    let call = |call: &Call| format!("{} {} {} {:?}", call.place, call.name, call.takes_default, call.keywords);
    let expected = ["job:7 print false []", "job:9 a.b.i true [\"j\"]", "job:9 d.e false []"];
    assert_eq!(script.calls.iter().map(call).collect_vec(), expected);
}

#[test]
fn python_starts_only_what_it_hands_to_a_process() {
    for (code, expected) in [
        ("import subprocess as sp\nsp.run(['x', 'a b', name], check=True)", "job:3 x|a b|$"),
        ("from subprocess import Popen\ncmd = f'cd a; x -n {n}'\nPopen(shlex.split(cmd))", "job:4 x|-n|$n}"),
        ("cmd = ['x'] + rest\nsubprocess.check_call(cmd)", "job:3 x|$"),
        ("print('x a'); mlflow.run('x'); subprocess.run(['echo', 'a; x'])", ""),
    ] {
        assert_eq!(lines(&python(code), "x").join(""), expected, "{code}");
    }
}

#[test]
fn python_and_r_set_and_read_variables() {
    let script =
        python("os.environ['A'] = os.getenv('X'); os.environ.setdefault('B', '1')\nprint('C', os.environ['Y'] == 1)");
    assert_eq!(script.assignments.iter().map(|set| &set.name).join(" "), "A B");
    assert_eq!(script.reads.iter().join(" "), "X Y");
    let script = shell("R --no-save <<'END'\nlibrary(parallel)\nSys.setenv(A = 1); n <- parallel::detectCores()\nEND");
    assert_eq!((&*script.imports[0].module, &*script.assignments[0].name), ("parallel", "A"));
    assert_eq!(script.calls[2].function(), "detectCores");
}

#[test]
fn a_script_that_would_grow_without_end_is_still_read_to_its_last_line() {
    let doubling = "A=xxxxxxxx\n".to_owned() + &"A=$A$A\n".repeat(100);
    let calling: String = (0..60).map(|level| format!("f{level}() {{ f{0}; f{0}; }}\n", level + 1)).collect();
    for text in [
        doubling,
        calling + "f0",
        "f() { f; f; }; f".into(),
        "A='eval $A; eval $A'; eval $A".into(),
        "env ".repeat(9000),
    ] {
        let script = shell(&format!("{text}\nlast"));
        assert!(script.runs.len() < 200_000 && script.runs.last().unwrap().name == "last", "{text}");
    }
    for start in ["$(", "${a:-", "(", "{ ", "\"$(", "a=(", "$((", "f() ", "cat <<E\n$(", "case a in a) "] {
        assert!(shell(&format!("first\n{}", start.repeat(9000))).runs[0].name == "first");
    }
}
