//! Runs a job, runs it again with the lines that its verdict advises, and holds that to Slurm's own record of it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::cluster::Cluster;

#[derive(Debug)]
pub struct Case {
    /// Lines of slurm.conf.
    pub settings: &'static str,
    /// The partition's limits, as `scontrol update` takes them.
    pub limits: &'static str,
    /// Whether slurm.conf gives the nodes any memory.
    pub has_real_memory: bool,
    pub threads_per_core: usize,
    pub flags: String,
    pub command: String,
    /// The private cluster's GPUs are only names, so the reports are told that one on each node was used.
    pub uses_one_gpu: bool,
}

#[derive(Debug)]
pub struct NodeMemory {
    pub granted_mib: usize,
    /// By the node's ranks.
    held_mib: usize,
}

/// What a job has had and done.
#[derive(Debug)]
pub struct Job {
    ranks: usize,
    cpus: usize,
    gpus: usize,
    /// As Slurm writes it, as in `1-00:00:00`.
    time_limit: String,
    pub memory: BTreeMap<String, NodeMemory>,
    pub advice: String,
    pub output: String,
}

/// `None` if Slurm refuses it, or its script fails.
fn run(cluster: &Cluster, case: &Case, advice: &str) -> Option<Job> {
    let Case { flags, command, uses_one_gpu, .. } = case;
    let script = format!(
        "#!/bin/sh\n#SBATCH --cpu-config=watch=reports/ {flags}\n{advice}\nscontrol -d show job $SLURM_JOB_ID\n{command} && echo finished\n"
    );
    std::fs::write(cluster.scratch.path().join("job"), script).unwrap();
    let output =
        cluster.run("rm -rf reports out; sbatch --test-only job && sbatch -Q -o out job && drained && cat out").stdout;
    output.contains("finished").then_some(())?;
    if *uses_one_gpu {
        cluster
            .run(r#"sed -i -E 's/"gpus":null,"gpu_peak/"gpus":1,"gpu_peak/; s/"gpu_ms":0/"gpu_ms":1/' reports/*"#)
            .ok();
    }
    let value = |text: &str, name: &str| Some(text.split_once(name)?.1.split([' ', '(', '\n', ',']).next()?.to_owned());
    let number = |text: &str, name: &str| value(text, name).and_then(|number| number.parse().ok()).unwrap_or(0);
    let (mut memory, mut gpus) = (BTreeMap::new(), 0);
    for line in output.lines().filter(|line| line.contains(" CPU_IDs=")) {
        for node in cpu_config::launchers::slurm::hosts_of(&value(line, "Nodes=").unwrap()) {
            memory.insert(node, NodeMemory { granted_mib: number(line, " Mem="), held_mib: 0 });
            gpus += number(line, "GRES=gpu:");
        }
    }
    let ranks = output.lines().filter_map(|line| line.strip_prefix("rank ")?.split_once(' ')).collect_vec();
    for (node, size) in &ranks {
        memory.get_mut(*node).unwrap().held_mib += size.parse::<usize>().unwrap();
    }
    let verdict = cluster.run("launch summary reports").ok().stdout;
    let advice = verdict.lines().filter(|line| line.starts_with("#SBATCH")).join("\n");
    Some(Job {
        ranks: ranks.len(),
        cpus: number(&output, "NumCPUs="),
        gpus,
        time_limit: value(&output, "TimeLimit=")?,
        memory,
        advice,
        output: output.clone() + &verdict,
    })
}

/// The first job and the next, which runs the same ranks on enough. `None` if Slurm does not run the case as it stands.
pub fn follow_advice(case: &Case) -> Option<(Job, Job)> {
    let cores = 8 / case.threads_per_core;
    let (memory, resources) =
        if case.has_real_memory { ("RealMemory=16000", "CR_Core_Memory") } else { ("", "CR_Core") };
    let hardware = format!("Sockets=1 CoresPerSocket={cores} ThreadsPerCore={} {memory}", case.threads_per_core);
    let cluster = Cluster::with(&[
        ("TASK_PLUGIN", "task/none"),
        ("RESOURCES", resources),
        // A job beyond a limit is then refused, and does not pend for ever.
        ("SETTINGS", &format!("{}\nEnforcePartLimits=ALL", case.settings)),
        ("HARDWARE", &hardware),
    ]);
    cluster.run(&format!("scontrol update partition=main State=UP {}", case.limits)).ok();
    let first = run(&cluster, case, "")?;
    // Nothing here holds a job to its memory, and a real node would have killed this one.
    if case.has_real_memory && first.memory.values().any(|node| node.held_mib > node.granted_mib) {
        return None;
    }
    let told = format!("{case:?}\n{}", first.output);
    assert!(first.advice.contains("--nodes="), "{told}");
    let next = run(&cluster, case, &first.advice)
        .unwrap_or_else(|| panic!("{told}{:?}", cluster.run("sbatch --test-only job; cat out")));
    let told = format!("{told}{}", next.output);
    assert!(next.ranks == first.ranks && next.cpus <= first.cpus && next.gpus <= first.gpus, "{told}");
    let length = |job: &Job| (job.time_limit.len(), job.time_limit.clone());
    assert!(length(&next) <= length(&first), "{told}");
    if case.has_real_memory {
        assert!(next.memory.values().all(|node| node.granted_mib >= node.held_mib), "{told}");
        let total = |job: &Job| job.memory.values().map(|node| node.granted_mib).sum::<usize>();
        assert!(total(&next) <= total(&first), "{told}");
    }
    Some((first, next))
}
