//! The tutorial's jobs, on a private Slurm whose nodes are modelled as having 16 cores.

use crate::cluster::Cluster;
use crate::running::{examples, repository};

#[test]
fn the_tutorial_takes_its_script_from_slow_to_rightly_sized() {
    let cluster = Cluster::new();
    let write = |name: &str, text: &str| std::fs::write(cluster.scratch.path().join(name), text).unwrap();
    // A third of the input shows the same.
    write("analyse.py", &examples("docs/tutorial.md", "python")[0].replace("range(192)", "range(64)"));
    for (number, job) in examples("docs/tutorial.md", "sh").iter().enumerate() {
        write(&format!("job{number}"), job);
    }
    let submit = "for job in job0 job1 job2 job3; do sbatch --quiet -w n1 -o $job.out $job && drained || exit; done";
    let inner =
        format!("TEST_PROGRAMS={} {}/tests/cluster", crate::cluster::programs().display(), repository().display());
    cluster.run(&format!("shared-node 16 env {inner} sh -c '{submit}'")).ok();

    let [plain, slow, fast, sized] = [0, 1, 2, 3].map(|job| cluster.run(&format!("cat job{job}.out")).ok().stdout);
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(plain.trim().parse::<u64>().is_ok(), "{plain}");
    assert!([&slow, &fast, &sized].iter().all(|output| output.contains(plain.trim())), "{plain}");
    assert!(words(&slow).contains("busy processes of python") && slow.contains("--cpu-config=pool,watch"), "{slow}");
    assert!(fast.contains("No faults.") && sized.contains("No faults."), "{fast}{sized}");
    let peak_mib =
        |output: &str| words(output).split(" MiB at the peak").next()?.rsplit(' ').next()?.parse::<u32>().ok();
    let asked_mib: u32 = examples("docs/tutorial.md", "sh")[3]
        .split("--mem=")
        .nth(1)
        .unwrap()
        .split('M')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(peak_mib(&fast).is_some_and(|peak| peak < asked_mib && Some(peak * 2) < peak_mib(&slow)), "{slow}{fast}");
}
