//! The profile that follows from a real run of Snakemake.

use crate::recording::{CLUSTER, Recording};

#[test]
fn each_rule_gets_the_threads_memory_and_time_that_it_needed() {
    let watch = r#"--default-resources "slurm_extra='--cpu-config=auto,watch'""#;
    let script =
        format!("cp $TEST_PROGRAMS/Snakefile .; private-snakemake --executor slurm --jobs 1 {watch} >log 2>&1");
    let recording = Recording::of("snakemake", CLUSTER, &script);
    let profile = recording.summary("--format snakemake", recording.replays.iter().map(|replay| &replay.report));
    let resources = [("align", 1100), ("count_reads", 512), ("plot", 512)]
        .map(|(rule, mebibytes)| format!("  {rule}:\n    mem_mb: {mebibytes}\n    runtime: 10m\n"));
    let threads = "set-threads:\n  align: 1\n  count_reads: 1\n  plot: 1\n";
    assert_eq!(profile, format!("{threads}set-resources:\n{}", resources.concat()));
}
