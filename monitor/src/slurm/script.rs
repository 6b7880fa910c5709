//! What a batch script and its srun lines say, that no sample of its processes need show.

use std::collections::BTreeSet;
use std::ffi::OsString;

use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::SrunLine;
use cpu_config::programs::BUILT_IN;
use cpu_config::programs::script::{self, Run};

/// The flags with which a step asks for a part of its job.
const STEP_FLAGS: &str = "cpus-per-task cpus-per-gpu tres-per-task mem mem-per-cpu mem-per-gpu gpus gpus-per-node \
    gpus-per-socket gpus-per-task gres relative r exact exclusive overlap";
const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "ibrun"];
/// Programs with which a script reaches other nodes without a step.
pub const REMOTE_SHELLS: [&str; 5] = ["ssh", "rsh", "mrsh", "pdsh", "clush"];
/// The flags with which GNU parallel does so.
const REMOTE_FLAGS: [&str; 3] = ["-S", "--sshlogin", "--slf"];
/// The script is read with this text as the value of `SLURM_CPUS_PER_TASK`, to see where that ends up.
const JOBS_CPUS: &str = "jobs_cpus_per_task";
const TASK_COUNTS: [&str; 4] = ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"];

#[derive(Clone, Debug, Default)]
pub struct Script {
    pub names_launcher: bool,
    pub counts_tasks: bool,
    pub has_trap: bool,
    pub has_remote_shell: bool,
    /// The words of its `#SBATCH` lines.
    pub directives: Vec<String>,
    /// What the script's srun lines ask of the job in plain figures. A step may be too short for any sample.
    step_flags: BTreeSet<String>,
    /// Whether the only count of CPUs that it gives its steps is the job's own, whatever that is.
    passes_cpus_on: bool,
}

impl Script {
    pub fn read(text: &str) -> Self {
        let lines = text.lines().filter_map(|line| line.strip_prefix("#SBATCH"));
        let directives = lines.flat_map(|line| line.split_whitespace().take_while(|word| !word.starts_with('#')));
        let environ = Environ::from_iter([("SLURM_CPUS_PER_TASK", JOBS_CPUS)]);
        let script = script::Script::of_shell("", text, &environ, BUILT_IN);
        let runs = |names: &[&str]| script.runs.iter().any(|run| names.contains(&run.name.as_str()));
        let asked = asked_by_steps(&script);
        let mut cpu_flags = asked.iter().filter(|(flag, _)| flag.starts_with("--cpus-per-task=")).peekable();
        Self {
            names_launcher: runs(&LAUNCHERS),
            counts_tasks: TASK_COUNTS.iter().any(|&name| script.reads.contains(name)),
            has_remote_shell: runs(&REMOTE_SHELLS) || script.runs.iter().any(is_remote_parallel),
            has_trap: runs(&["trap"]),
            directives: directives.map(|word| word.replace(['"', '\''], "")).collect(),
            passes_cpus_on: cpu_flags.peek().is_some() && cpu_flags.all(|(flag, _)| flag.ends_with(JOBS_CPUS)),
            step_flags: asked.into_iter().filter(|(_, is_plain)| *is_plain).map(|(flag, _)| flag).collect(),
        }
    }

    /// The flags with which steps would ask for the same in a smaller job. `seen` are those of the sruns that ran.
    pub fn fixed_flags(&self, seen: &BTreeSet<String>) -> BTreeSet<String> {
        let follows_job = |flag: &&String| self.passes_cpus_on && flag.starts_with("--cpus-per-task=");
        let asks_nothing = |flag: &&String| ["=", "=0", "=none"].iter().any(|end| flag.ends_with(end));
        let all = seen.iter().filter(|flag| !follows_job(flag)).chain(&self.step_flags);
        all.filter(|flag| !asks_nothing(flag)).cloned().collect()
    }
}

/// Each flag with which the script's steps ask for a part of the job, and whether its value is known.
fn asked_by_steps(script: &script::Script) -> Vec<(String, bool)> {
    let mut flags = Vec::new();
    for run in script.runs.iter().filter(|run| run.name == "srun") {
        let words: Vec<OsString> = run.arguments().iter().map(|word| word.text().into()).collect();
        flags.extend(step_flags(&words, None));
    }
    for set in script.assignments.iter().filter(|set| set.name == "SRUN_CPUS_PER_TASK") {
        flags.extend(step_flags(&[], Some(set.value.text())));
    }
    let is_plain = |flag: &str| !flag.contains(JOBS_CPUS) && !flag.contains('\0');
    flags.into_iter().map(|flag| (flag.clone(), is_plain(&flag))).collect()
}

fn is_remote_parallel(run: &Run) -> bool {
    let is_remote = |word: &script::Word| REMOTE_FLAGS.iter().any(|flag| word.text().starts_with(flag));
    run.name == "parallel" && run.arguments().iter().any(is_remote)
}

/// How long before the job's end a `--signal` such as `B:USR2@30` is sent.
pub fn warning_seconds(signal: &str) -> u64 {
    signal.split_once('@').and_then(|(_, seconds)| seconds.parse::<u16>().ok()).map_or(60, u64::from)
}

/// What an srun with these words, and this value of `SRUN_CPUS_PER_TASK`, asks of its job.
pub fn step_flags(words: &[OsString], cpus_per_task: Option<&str>) -> Vec<String> {
    let by_variable = cpus_per_task.map(|count| ("cpus-per-task".to_owned(), count.to_owned()));
    let flags = SrunLine::read(words).flags.into_iter().chain(by_variable);
    let known = flags.filter(|(name, _)| STEP_FLAGS.split(' ').any(|known| known == name));
    known.map(|(name, value)| format!("--{}={value}", if name == "r" { "relative" } else { &name })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_commands_and_directives_count() {
        let script = Script::read("#SBATCH --signal B:USR2@30\r\n# srun $SLURM_NTASKS\nmpirun.mpich app\n");
        assert!(script.names_launcher && !script.counts_tasks);
        assert_eq!(script.directives, ["--signal", "B:USR2@30"]);
    }

    #[test]
    fn a_steps_cpus_are_fixed_unless_every_step_passes_the_jobs_on() {
        let fixed = |line: &str| Script::read(line).fixed_flags(&["--cpus-per-task=2".into()].into());
        for line in [
            "srun -c \"${SLURM_CPUS_PER_TASK}\" app",
            "SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK",
            "cpus=${SLURM_CPUS_PER_TASK:-1}; srun -n1 --cpus-per-task=$cpus app",
        ] {
            assert!(fixed(line).is_empty(), "{line}");
        }
        for line in [
            "./steps.sh",
            "OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK srun -c2 app",
            "srun -c $SLURM_CPUS_PER_TASK app; srun -c2 app",
            "srun -c $SLURM_CPUS_PER_TASK app; srun -c $(cat count) app",
        ] {
            assert_eq!(Vec::from_iter(fixed(line)), ["--cpus-per-task=2"], "{line}");
        }
        assert!(fixed("srun --mem=3G true").contains("--mem=3G"));
    }

    #[test]
    fn a_word_that_is_not_run_says_nothing() {
        let text = "scontrol show hostnames >hosts\necho \"no ssh, trap or srun for $SLURM_NTASKS tasks\"";
        let Script { names_launcher, counts_tasks, has_trap, has_remote_shell, .. } = Script::read(text);
        assert_eq!([names_launcher, counts_tasks, has_trap, has_remote_shell], [false; 4]);
        for text in ["for n in $(scontrol show hostnames); do ssh $n app & done", "parallel --slf hosts app ::: a"] {
            assert!(Script::read(text).has_remote_shell, "{text}");
        }
        for text in
            ["app -t $((SLURM_NTASKS - 1))", "echo nproc=$SLURM_NTASKS >in", "cat >in <<END\n$SLURM_NTASKS\nEND"]
        {
            assert!(Script::read(text).counts_tasks, "{text}");
        }
    }
}
