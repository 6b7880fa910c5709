//! Slurm's own record of a job, as `scontrol show job -o` prints it.

use cpu_config::environ::Environ;
use cpu_config::launchers::slurm::variables::{count, in_step};

use crate::report::{Amount, GpuRequest, JobRequest, Per};

#[derive(Clone, Debug)]
pub struct Record {
    pub request: JobRequest,
    /// False once it has been cancelled, preempted or timed out.
    pub is_running: bool,
    /// Without the time for which it was suspended. `None` once it has been requeued, which starts that count again.
    pub run_seconds: Option<u64>,
    /// Whether Slurm shares out the node's memory, as it does the CPUs.
    pub holds_memory: bool,
    /// Snakemake's comment is `rule_NAME`, or `rule_NAME_wildcards_VALUES`.
    pub rule: Option<String>,
    /// The words of the command that submitted it, which newer releases show.
    pub submit_line: Vec<String>,
}

/// The arguments of scontrol. For an array's own id it would print every task.
pub fn query(environ: &Environ) -> Option<[String; 4]> {
    let of_array = environ.get("SLURM_ARRAY_JOB_ID").filter(|id| Some(id) == environ.get("SLURM_JOB_ID").as_ref());
    let task = of_array.and(environ.get("SLURM_ARRAY_TASK_ID")).map(|task| format!("_{task}")).unwrap_or_default();
    Some(["-o".into(), "show".into(), "job".into(), format!("{}{task}", count_of(&environ.get("SLURM_JOB_ID")?)?)])
}

fn count_of(text: &str) -> Option<u64> {
    text.split(['-', ':']).next()?.parse().ok().filter(|&count| count > 0)
}

/// `[[DAYS-]HOURS:]MINUTES:SECONDS`
fn seconds(text: &str) -> Option<u64> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

/// `500M`, `2G` or `1.50T`. A user may write `2GB` too.
pub fn mebibytes(text: &str) -> Option<u64> {
    let text = text.trim_end_matches('B');
    let unit = "MGTP".find(text.chars().last()?).unwrap_or(0);
    let number: f64 = text.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number * (1_u64 << (10 * unit)) as f64).ceil() as u64).filter(|&size| size > 0)
}

/// The entries of a list such as `gres:gpu:a100:2,gres/nic=1`, as `--gres` writes them.
fn resources(list: &str) -> Vec<String> {
    // Newer releases give a partition's default for each GPU without the prefix.
    let bare = |entry| str::strip_prefix(entry, "gres").map_or(is_gpu(entry).then_some(entry), |rest| rest.get(1..));
    list.split(',').filter_map(|entry| Some(bare(entry)?.replace('=', ":"))).collect()
}

/// The type with its colon, and the count, of the one entry for GPUs.
fn gpus_in(list: &str) -> Option<(String, u64)> {
    let entries = resources(list);
    let [entry] = Vec::from_iter(entries.iter().filter(|entry| is_gpu(entry)))[..] else { return None };
    let (kind, count) = match entry.rsplit_once(':').map(|(kind, count)| (kind, count.parse())) {
        Some((kind, Ok(count))) => (kind, count),
        _ => (entry.as_str(), 1),
    };
    (count > 0).then(|| (format!("{kind}:")["gpu:".len()..].to_owned(), count))
}

fn is_gpu(entry: &str) -> bool {
    entry.split(':').next() == Some("gpu")
}

/// The node on which the job of a record has its script, or its first task.
pub fn first_node(answer: &str) -> Option<&str> {
    Fields(answer).get("BatchHost")
}

/// A line of `Name=value` words. The job's name, its comment and its paths may hold anything.
struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    /// The fields after the job's name. Unless that is `name`, it is taken to end before the first word that can follow
    /// it.
    fn after_name(line: &'a str, name: &str) -> Self {
        let split = line.split_once(&format!("JobName={name} UserId=")).or(line.split_once(" UserId="));
        Self(split.map_or(line, |(_, rest)| rest))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        let mut values = self.0.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        // The fields about TRES follow the comment, and all others come before it.
        if name.contains("Tres") { values.next_back() } else { values.next() }
    }

    fn count(&self, name: &str) -> Option<usize> {
        count_of(self.get(name)?).map(|count| count as usize)
    }

    fn per_gpu(&self, name: &str) -> Option<Amount> {
        gpus_in(self.get(name)?).map(|(_, count)| Amount { count, per: Per::Gpu })
    }

    /// The record also has a partition's `DefCpuPerGPU`, and a count for each task that Slurm has worked out from that for
    /// each GPU. Only the variables tell which of the two the job gave.
    fn cpus(&self, environ: &Environ) -> Amount {
        let per_task = Amount { count: self.count("CPUs/Task").unwrap_or(1) as u64, per: Per::Task };
        let is_own = environ.has("SLURM_CPUS_PER_GPU") || !environ.has("SLURM_CPUS_PER_TASK");
        if is_own { self.per_gpu("CpusPerTres").unwrap_or(per_task) } else { per_task }
    }

    fn allocated_mib(&self) -> Option<u64> {
        let allocated = self.get("AllocTRES").or(self.get("TRES"))?;
        mebibytes(allocated.split(',').find_map(|entry| entry.strip_prefix("mem="))?)
    }

    /// In newer releases the site's `DefMemPerGPU` hides what the job gave. A variable is believed only
    /// if it adds up to the job's total, since it may be a parent job's.
    fn memory(&self, environ: &Environ) -> Option<Amount> {
        let sized = |name: &str, per: Per| Some(Amount { count: mebibytes(self.get(name)?)?, per });
        let per_gpu = self.per_gpu("MemPerTres");
        let shown = if environ.has("SLURM_MEM_PER_GPU") { per_gpu } else { None };
        shown.or(sized("MinMemoryCPU", Per::Cpu)).or(sized("MinMemoryNode", Per::Node)).or_else(|| {
            let total = self.allocated_mib()?;
            let times = |count: u64, units: &str| Some(count.saturating_mul(self.count(units)? as u64));
            let given = |name: &str, per: Per, units: &str| {
                let count = count_of(&environ.get(name)?)?;
                // The total may be rounded, as in `1.21G`.
                (times(count, units)?.abs_diff(total) <= total / 100).then_some(Amount { count, per })
            };
            // With `--mem=0` the job has more than the default gives.
            let gpus = count(environ, "SLURM_GPUS_ON_NODE").unwrap_or(0) as u64;
            let default = per_gpu.filter(|each| times(each.count.saturating_mul(gpus), "NumNodes") >= Some(total));
            given("SLURM_MEM_PER_CPU", Per::Cpu, "NumCPUs")
                .or(given("SLURM_MEM_PER_NODE", Per::Node, "NumNodes"))
                .or(default)
        })
    }

    /// `--gres` and `--gpus-per-node` look the same here, and only the second leaves a variable.
    fn gpus(&self, environ: &Environ) -> Option<GpuRequest> {
        let units = [("TresPerTask", Per::Task), ("TresPerJob", Per::Job), ("TresPerNode", Per::Node)];
        let asked = units.into_iter().filter_map(|(name, per)| Some((self.get(name)?, gpus_in(self.get(name)?)?, per)));
        let [(list, (kind, count), per)] = &Vec::from_iter(asked)[..] else { return None };
        let flag = match per {
            Per::Task => "--gpus-per-task=".into(),
            Per::Job => "--gpus=".into(),
            _ if environ.get("SLURM_GPUS_PER_NODE").is_some_and(|own| own == format!("{kind}{count}")) => {
                "--gpus-per-node=".into()
            }
            _ => {
                let others = resources(list).into_iter().filter(|entry| !is_gpu(entry)).map(|entry| entry + ",");
                format!("--gres={}gpu:", others.collect::<String>())
            }
        };
        Some(GpuRequest { amount: Amount { count: *count, per: *per }, flag: flag + kind })
    }

    /// Some releases record the product of `--ntasks-per-node` and the nodes, though srun then obeys a lower `--ntasks`.
    fn tasks(&self, environ: &Environ) -> Option<usize> {
        let is_product = self.count("NtasksPerN:B:S:C").is_some() && !in_step(environ);
        let given = if is_product { count(environ, "SLURM_NTASKS") } else { None };
        Some(self.count("NumTasks")?.min(given.unwrap_or(usize::MAX)))
    }

    /// The comment of a group of rules looks like a rule's. Only the folder of its log tells it apart.
    fn rule(&self) -> Option<String> {
        let name = self.get("Comment")?.strip_prefix("rule_")?.split("_wildcards_").next()?;
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_name && !self.0.contains(&format!("/group_{name}/"))).then(|| name.into())
    }

    /// The text of `--wrap` has no flags of the job's.
    fn submit_line(&self) -> Vec<String> {
        let line = self.0.split_once(" SubmitLine=").map_or("", |(_, line)| line);
        line.split_whitespace().take_while(|word| !word.starts_with("--wrap")).map(String::from).collect()
    }
}

impl Record {
    /// From the answer to [`query`].
    pub fn read(answer: &str, environ: &Environ) -> Option<Self> {
        let line = answer.strip_prefix(&format!("JobId={} ", environ.get("SLURM_JOB_ID")?))?;
        let fields = Fields::after_name(line, &environ.get("SLURM_JOB_NAME").unwrap_or_default());
        let minutes = |name: &str| seconds(fields.get(name)?).map(|seconds| seconds.div_ceil(60));
        let nodes = fields.count("NumNodes")?;
        let request = JobRequest {
            nodes,
            names_nodes: fields.get("ReqNodeList").is_some_and(|list| list != "(null)"),
            // From 26.05 on it has a field of its own.
            is_exclusive: match fields.get("Exclusive") {
                Some(kind) => ["NODE", "TOPO"].contains(&kind),
                None => fields.get("OverSubscribe") == Some("NO"),
            },
            tasks: fields.tasks(environ).unwrap_or(nodes).max(nodes),
            gives_tasks: environ.has("SLURM_NTASKS"),
            tasks_per_node: fields.count("NtasksPerN:B:S:C"),
            tasks_per_gpu: fields.count("NtasksPerTRES"),
            job_cpus: fields.count("NumCPUs")?,
            cpus: fields.cpus(environ),
            memory: fields.memory(environ),
            gpus: fields.gpus(environ),
            least_node_cpus: fields.count("MinCPUsNode").unwrap_or(0),
            node_cpus: count(environ, "SLURM_CPUS_ON_NODE").unwrap_or(0),
            node_gpus: count(environ, "SLURM_GPUS_ON_NODE").unwrap_or(0),
            // Slurm gives a job without a limit a year.
            minutes: minutes("TimeLimit").filter(|&minutes| minutes < 365 * 24 * 60),
            least_minutes: minutes("TimeMin").unwrap_or(0),
            ..JobRequest::default()
        };
        let state = fields.get("JobState")?;
        let is_requeued = fields.count("Restarts") > count(environ, "SLURM_RESTART_COUNT") || state == "PENDING";
        Some(Self {
            request,
            is_running: state == "RUNNING" && !is_requeued,
            run_seconds: if is_requeued { None } else { Some(seconds(fields.get("RunTime")?)?) },
            holds_memory: fields.allocated_mib().is_some(),
            rule: fields.rule(),
            submit_line: fields.submit_line(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cpu_config::testing::environ;

    fn request(fields: &str, per_node: &str) -> JobRequest {
        let answer = format!("JobId=7 JobName=a NumNodes=9 UserId=u(1) JobState=RUNNING RunTime=00:01:00 {fields}\n");
        let answer = answer + " NumNodes=2 NumCPUs=8";
        Record::read(&answer, &environ(&[("SLURM_JOB_ID", "7"), ("SLURM_GPUS_PER_NODE", per_node)])).unwrap().request
    }

    #[test]
    fn gpus_are_read_in_each_releases_spelling() {
        for (fields, per_node, expected) in [
            ("TresPerNode=gres:gpu:2", "", "--gres=gpu:2"),
            ("TresPerNode=gres:gpu", "4", "--gres=gpu:1"),
            ("TresPerNode=gres/gpu:a100:2", "a100:2", "--gpus-per-node=a100:2"),
            ("TresPerNode=gres/gpu:1g.5gb,gres/nic:1", "", "--gres=nic:1,gpu:1g.5gb:1"),
            ("TresPerTask=cpu=4,gres/gpu=2", "", "--gpus-per-task=2"),
            ("TresPerJob=gres/gpu:3", "", "--gpus=3"),
            ("TresPerNode=gres/gpu:a:1,gres/gpu:b:1", "", ""),
        ] {
            let flag = request(fields, per_node).gpus.map(|gpus| format!("{}{}", gpus.flag, gpus.amount.count));
            assert_eq!(flag.unwrap_or_default(), expected);
        }
    }

    #[test]
    fn sizes_and_times_have_their_units_and_a_name_is_only_text() {
        let read = request("TimeLimit=1-02:00:00 MinMemoryCPU=1.50G NtasksPerN:B:S:C=2:0:*:*", "");
        assert_eq!((read.nodes, read.minutes, read.tasks_per_node), (2, Some(1560), Some(2)));
        assert_eq!(read.memory, Some(Amount { count: 1536, per: Per::Cpu }));
        let read = request("TimeLimit=UNLIMITED MinMemoryNode=0", "");
        assert_eq!((read.minutes, read.memory), (None, None));
    }

    fn record(fields: &str, variables: &[(&str, &str)]) -> Record {
        let answer = format!("JobId=7 {fields} JobState=RUNNING RunTime=0:00 NumNodes=1 NumCPUs=1");
        Record::read(&answer, &environ(&[&[("SLURM_JOB_ID", "7")], variables].concat())).unwrap()
    }

    #[test]
    fn a_name_may_hold_any_of_slurms_fields() {
        for name in ["a TimeLimit=1:00", "a UserId=0 TimeLimit=1:00"] {
            let read = record(&format!("JobName={name} UserId=u(1) TimeLimit=9:00"), &[("SLURM_JOB_NAME", name)]);
            assert_eq!(read.request.minutes, Some(9));
        }
    }

    #[test]
    fn a_requeued_run_has_no_length_in_the_record() {
        let seconds = |restarts: &str| record("Restarts=1", &[("SLURM_RESTART_COUNT", restarts)]).run_seconds;
        assert_eq!([seconds(""), seconds("1")], [None, Some(0)]);
    }

    #[test]
    fn the_tasks_are_those_that_srun_starts() {
        assert_eq!(record("NumTasks=2 NtasksPerN:B:S:C=2:0:*:*", &[("SLURM_NTASKS", "1")]).request.tasks, 1);
        assert_eq!(record("NumTasks=2", &[("SLURM_NTASKS", "1")]).request.tasks, 2);
    }

    #[test]
    fn a_group_of_snakemakes_rules_is_no_rule() {
        let rule = |log: &str| record(&format!("Comment=rule_g_a_wildcards_x StdOut=/logs/{log}/x/7.log"), &[]).rule;
        assert_eq!([rule("rule_g_a"), rule("group_g_a")], [Some("g_a".into()), None]);
    }

    #[test]
    fn a_default_for_each_gpu_does_not_hide_the_memory_that_the_job_gave() {
        for (total, variable, expected) in [
            ("6G", ("SLURM_MEM_PER_NODE", "3072"), Some((3072, Per::Node))),
            ("5600M", ("SLURM_MEM_PER_CPU", "700"), Some((700, Per::Cpu))),
            ("4000M", ("SLURM_MEM_PER_CPU", "700"), Some((2000, Per::Gpu))),
            ("32000M", ("SLURM_MEM_PER_NODE", "0"), None),
        ] {
            let line =
                format!("NumNodes=2 NumCPUs=8 AllocTRES=cpu=8,mem={total} MinMemoryTRES=2000M MemPerTres=gpu:2000");
            let memory = Fields(&line).memory(&environ(&[variable, ("SLURM_GPUS_ON_NODE", "1")]));
            assert_eq!(memory.map(|memory| (memory.count, memory.per)), expected);
        }
    }
}
