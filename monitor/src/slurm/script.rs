//! What a batch script and its srun lines say, that no sample of its processes need show.

use std::ffi::OsString;

use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::{SrunLine, flags};
use cpu_config::programs::BUILT_IN;
use cpu_config::programs::script::{self, Run};

/// The flags with which a step asks for a part of its job.
const STEP_FLAGS: &str = "cpus-per-task cpus-per-gpu tres-per-task mem mem-per-cpu mem-per-gpu gpus gpus-per-node \
    gpus-per-socket gpus-per-task gres relative r";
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
    /// The value of its `#SBATCH --signal`.
    pub signal: Option<String>,
    /// Whether it gives its steps the job's own count of CPUs for each task, whatever that is.
    passes_cpus_on: bool,
}

impl Script {
    pub fn read(text: &str) -> Self {
        let directives = text.lines().filter_map(|line| line.strip_prefix("#SBATCH")).flat_map(str::split_whitespace);
        let environ = Environ::from_iter([("SLURM_CPUS_PER_TASK", JOBS_CPUS)]);
        let script = script::Script::of_shell("", text, &environ, BUILT_IN);
        let runs = |names: &[&str]| script.runs.iter().any(|run| names.contains(&run.name.as_str()));
        let by_variable = |set: &script::Assignment| set.name == "SRUN_CPUS_PER_TASK" && set.value.text() == JOBS_CPUS;
        Self {
            names_launcher: runs(&LAUNCHERS),
            counts_tasks: TASK_COUNTS.iter().any(|&name| script.reads.contains(name)),
            has_remote_shell: runs(&REMOTE_SHELLS) || script.runs.iter().any(is_remote_parallel),
            has_trap: runs(&["trap"]),
            signal: flags::signal(directives).map(|value| value.trim_matches(['"', '\'']).to_owned()),
            passes_cpus_on: script.runs.iter().any(passes_cpus_on) || script.assignments.iter().any(by_variable),
        }
    }

    /// Whether a step would ask for the same as in `flag` if the job asked for less.
    pub fn fixes(&self, flag: &str) -> bool {
        !(self.passes_cpus_on && flag.starts_with("--cpus-per-task="))
    }
}

fn is_remote_parallel(run: &Run) -> bool {
    let is_remote = |word: &script::Word| REMOTE_FLAGS.iter().any(|flag| word.text().starts_with(flag));
    run.name == "parallel" && run.arguments().iter().any(is_remote)
}

fn passes_cpus_on(run: &Run) -> bool {
    let words: Vec<OsString> = run.arguments().iter().map(|word| word.text().into()).collect();
    let is_jobs_count = |(name, value): &(String, String)| name == "cpus-per-task" && value == JOBS_CPUS;
    run.name == "srun" && SrunLine::read(&words).flags.iter().any(is_jobs_count)
}

/// How long before the job's end a `--signal` such as `B:USR2@30` is sent.
pub fn warning_seconds(signal: &str) -> u64 {
    signal.split_once('@').and_then(|(_, seconds)| seconds.parse::<u16>().ok()).map_or(60, u64::from)
}

/// What an srun with these words, and this value of `SRUN_CPUS_PER_TASK`, asks of its job.
pub fn step_flags(words: &[OsString], cpus_per_task: Option<&str>) -> Vec<String> {
    let by_variable = cpus_per_task.map(|count| ("cpus-per-task".to_owned(), count.to_owned()));
    let flags = SrunLine::read(words).flags.into_iter().chain(by_variable);
    let asks = |(name, value): &(String, String)| {
        STEP_FLAGS.split(' ').any(|known| known == name) && !["0", "none"].contains(&value.as_str())
    };
    flags
        .filter(asks)
        .map(|(name, value)| format!("--{}={value}", if name == "r" { "relative" } else { &name }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_commands_and_directives_count() {
        let script = Script::read("#SBATCH --signal B:USR2@30\r\n# srun $SLURM_NTASKS\nmpirun.mpich app\n");
        assert!(script.names_launcher && !script.counts_tasks && script.signal.as_deref() == Some("B:USR2@30"));
        let fixes = |line: &str| Script::read(line).fixes("--cpus-per-task=2");
        assert!(fixes("OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK srun -c2 app"));
        assert!(!fixes("srun -c \"${SLURM_CPUS_PER_TASK}\" app") && !fixes("SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK"));
        assert!(!fixes("cpus=${SLURM_CPUS_PER_TASK:-1}; srun -n1 --cpus-per-task=$cpus app"));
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
