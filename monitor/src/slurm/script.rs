//! What a batch script and its srun lines say, that no sample of its processes need show.

use std::ffi::OsString;

use cpu_config::launchers::slurm::{SrunLine, flags};

/// The flags with which a step asks for a part of its job.
const STEP_FLAGS: &str = "cpus-per-task cpus-per-gpu tres-per-task mem mem-per-cpu mem-per-gpu gpus gpus-per-node \
    gpus-per-socket gpus-per-task gres relative r";
const LAUNCHERS: [&str; 4] = ["srun", "mpirun", "mpiexec", "ibrun"];
/// Programs and flags with which a script reaches other nodes without a step.
pub const REMOTE_SHELLS: [&str; 9] =
    ["ssh", "rsh", "mrsh", "pdsh", "clush", "sshlogin", "sshloginfile", "slf", "hostnames"];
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
        let code: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
        let words = || code.iter().flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let names = |wanted: &[&str]| words().any(|word| wanted.contains(&word));
        let packed = code.concat().replace([' ', '=', '"', '{'], "").to_lowercase();
        Self {
            names_launcher: names(&LAUNCHERS),
            counts_tasks: names(&TASK_COUNTS),
            has_remote_shell: names(&REMOTE_SHELLS),
            has_trap: names(&["trap"]),
            signal: flags::signal(directives).map(|value| value.trim_matches(['"', '\'']).to_owned()),
            passes_cpus_on: ["-c", "task"].iter().any(|flag| packed.contains(&format!("{flag}$slurm_cpus_per_task"))),
        }
    }

    /// Whether a step would ask for the same as in `flag` if the job asked for less.
    pub fn fixes(&self, flag: &str) -> bool {
        !(self.passes_cpus_on && flag.starts_with("--cpus-per-task="))
    }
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
    }
}
