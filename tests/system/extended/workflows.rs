//! The guide's recipes for workflow managers, with the real managers.

use crate::cluster::{Cluster, NODE};
use crate::running::{examples, repository};

fn recipe(language: &str, word: &str) -> String {
    examples("docs/workflows.md", language).into_iter().find(|recipe| recipe.contains(word)).unwrap()
}

#[test]
fn snakemake_runs_each_rule_with_the_request_of_our_profile() {
    let cluster = Cluster::new();
    std::fs::copy(repository().join("tests/programs/Snakefile"), cluster.scratch.path().join("Snakefile")).unwrap();
    let own = "default-resources: {slurm_partition: other}\nset-resources: {plot: {slurm_partition: main}, count_reads: {mem_mb_per_cpu: 1500}}";
    let commands = [recipe("bash", "--format snakemake"), recipe("bash", "update_config")].join("\n");
    let setup = format!("mkdir -p profiles/default; echo '{own}' >profiles/default/config.yaml");
    let command = "snakemake() { private-snakemake \"$@\" >&2; cat aligned.* counted plot; }";
    let text = cluster.run(&format!("set -e; {setup}; {command}\n{commands}")).ok().stdout;
    let profile = cluster.run("cat sized.yaml").stdout;
    let value = |rule: &str, key: &str| {
        let entries = profile.split_once(&format!("  {rule}:{key} "))?.1;
        entries.lines().next()?.parse::<u64>().ok()
    };
    let (mut before, mut after) = (String::new(), String::new());
    for (rule, jobs, unit, had, mebibytes) in [
        ("align", 2, "mem_mb", "2 2,4000M,1:00:00,other", 720..1300),
        ("count_reads", 1, "mem_mb_per_cpu", "2 2,1500M,1:30:00,other", 256..513),
        ("plot", 1, "mem_mb", "1 1,2000M,30:00,main", 512..513),
    ] {
        let size = value(rule, &format!("\n    {unit}:")).filter(|size| mebibytes.contains(size)).expect(&profile);
        // A rule that other processes have starved keeps its threads and its time. tests/replay has a run without any.
        let is_starved = profile.contains(&format!("# {rule} keeps its threads and its runtime, because other"));
        let [cpus, _, time, partition] = had.split(',').collect::<Vec<_>>()[..] else { unreachable!() };
        let (cpus, time) = if is_starved { (cpus, time) } else { ("1 1", "10:00") };
        before += &format!("{rule} {had}\n").repeat(jobs);
        after += &format!("{rule} {cpus},{size}M,{time},{partition}\n").repeat(jobs);
    }
    assert_eq!(text, before + &after, "{profile}");
    let page = cluster.run("launch summary").ok().stdout;
    assert!(page.lines().any(|line| line.split_whitespace().take(2).eq(["align", "4"])), "{page}");
}

#[test]
fn submitit_gives_its_jobs_a_view_and_a_verdict() {
    let cluster = Cluster::new();
    std::fs::write(cluster.scratch.path().join("submit.py"), recipe("python", "submitit")).unwrap();
    let job = cluster.next_job();
    let text = cluster.run(&format!("python3 submit.py | tail -1; drained; launch summary --job {job}")).ok().stdout;
    assert!(text.starts_with(&format!("{}\nOn n", NODE.cores[0].len())) && text.contains("(count) ran for"), "{text}");
}

#[test]
fn dasks_workers_keep_their_one_thread() {
    let cluster = Cluster::new();
    std::fs::write(cluster.scratch.path().join("work.py"), recipe("python", "dask")).unwrap();
    let text = cluster.batch("--exclusive --cpu-config=auto", "python3 work.py 2>errors").ok().stdout;
    let (note, threads) = text.split_once('\n').unwrap();
    assert!(note.contains("work.py:2 imports dask.distributed") && threads == "{'1'}\n", "{text}");
}

#[test]
fn a_notebooks_kernel_sees_its_share() {
    let cluster = Cluster::new();
    let notebook = "import nbformat as f; cell = f.v4.new_code_cell('import os; os.cpu_count() * 111')
f.write(f.v4.new_notebook(cells=[cell]), 'analysis.ipynb')";
    let outcome =
        cluster.run(&format!("python3 -c \"{notebook}\" && {} cat analysis.md", recipe("bash", "jupyter"))).ok();
    assert!(outcome.stdout.contains(&format!("    {}\n", NODE.cores[0].len() * 111)), "{outcome:?}");
    assert!(outcome.stderr.contains(" ran for "), "{outcome:?}");
}
