//! `launch summary`, on the stored samples of schema 1.

use super::*;
use crate::running::words;

/// Twelve nodes like the sample's, of which one has no fault.
const NODES: &str = r#"mkdir all; for n in $(seq 10 21); do sed s/n1/n$n/ $MACHINES/watch-1.json >all/$n; done
    sed -i 's/"fault":true/"fault":false/g' all/17"#;

#[test]
fn like_nodes_go_together_and_the_odd_one_is_named() {
    let page = run(&format!("{NODES}; launch summary all")).ok().stdout;
    assert!(page.starts_with("11 nodes, from n10 to n21\n") && page.contains("1 node: n17\n"), "{page}");
    let summary = run(&format!("{NODES}; launch summary --format json all")).json();
    assert_eq!([&summary["nodes"], &summary["findings"]["oversubscribed"]], [12, 11]);
    let picture = run(&format!("{NODES}; sed -i 's/n17/<\\&/' all/17; launch summary --format svg all")).ok().stdout;
    assert!(
        roxmltree::Document::parse(&picture)
            .unwrap()
            .descendants()
            .any(|text| text.text().is_some_and(|text| text.starts_with("On <&, ")))
    );
}

#[test]
fn a_report_reads_the_same_however_it_was_saved_and_a_cut_one_is_counted() {
    let of = |change: &str| run(&format!("<$MACHINES/watch-1.json {change} >report; launch summary report")).ok();
    for change in ["sed 's/^/noise {\\n3: /; s/$/\\r/'", "sed 's/^/\\xef\\xbb\\xbf/'", "sed 's/^{/{\\n/; s/}$/\\n}/'"] {
        assert_eq!(of(change).stdout, of("cat").stdout, "{change}");
    }
    assert!(of("sed 'p; s/.....$//'").stderr.contains("1 reports or log lines are cut short"));
    assert!(run("launch summary $NODE").stderr.contains("no report or log line"));
}

#[test]
fn a_private_file_in_a_folder_costs_only_a_message() {
    let files = "mkdir all; cp $MACHINES/watch-1.json all/; install -m 0 /dev/null all/private";
    // Root gives up its right to read any file.
    let launch = "$( ((EUID)) || echo setpriv --bounding-set=-all) launch";
    let outcome = run(&format!("{files}; {launch} summary all")).ok();
    assert!(outcome.stdout.starts_with("1 node") && outcome.stderr.contains("cannot read all/private"), "{outcome:?}");
    assert_eq!(run(&format!("{files}; {launch} summary all/private")).status, 125);
}

#[test]
fn a_log_is_counted_by_user_and_program() {
    let steps = run("launch summary --format json $MACHINES/slurmd-1.log").json()["steps"].clone();
    assert_eq!(
        [&steps["count"], &steps["would_change"], &steps["by_user"]["1000"]["findings"]["shared_cores"]],
        [2, 1, 1]
    );
    assert!(run("launch summary $MACHINES/slurmd-1.log").ok().stdout.contains("1 audited, 1 skipped"));
}

#[test]
fn reports_are_found_wherever_they_stand() {
    let of = |script: &str| {
        let report = "report() { sed s/n1/$1/ $MACHINES/watch-1.json | tr -d '\\n'; }";
        let summary = run(&format!("{report}; {{ {script}; }} >out; launch summary --format json out")).json();
        ["nodes", "unreadable"].map(|field| summary[field].as_u64().unwrap())
    };
    assert_eq!(of(r#"printf '{\n  lr: 3\n'; report a; printf " {'loss': 0.1} \" "; report b; echo done"#), [2, 0]);
    assert_eq!(of("echo '['; report a; echo ,; report b; echo ']'"), [2, 0]);
    assert_eq!(of(r#"echo '{"host": "web", "schema": 3} {"seconds": 4'; report a"#), [1, 0]);
    assert_eq!(of("report a | head -c 47; report b"), [1, 1]);
    // Some of these lie across the ends of the pieces that are read.
    assert_eq!(
        of(r#"report @ | awk '{ for (n = 0; n < 4000; n++) { line = $0; sub("@", n, line); printf "%s", line } }'"#),
        [4000, 0]
    );
    assert_eq!(of(r#"report a; yes '{"host":"a","x":[' | head -100000"#), [1, 0]);
}

#[test]
fn a_file_counts_once_and_a_host_keeps_all_its_faults() {
    let linked = "mkdir d; cp $MACHINES/slurmd-1.log d/log; ln d/log d/hard; ln -s log d/soft; ln -s . d/loop";
    assert_eq!(run(&format!("{linked}; launch summary --format json d d/log")).json()["steps"]["count"], 2);
    let twice = "sed 'p; s/rank 0: up to 2/rank 1: up to 9/' $MACHINES/watch-1.json >both; launch summary both";
    let page = run(twice).ok().stdout;
    assert!(page.contains("rank 0: up to 2") && page.contains("rank 1: up to 9"), "{page}");
    assert!(page.ends_with("oversubscribed  1\n"), "{page}");
}

#[test]
fn without_a_path_it_reads_the_users_store_and_selects() {
    let scratch = Scratch::new();
    assert!(scratch.run("launch summary").stderr.contains("there is no job in"));
    scratch.run("stored-jobs .local/state/cpu-config/jobs 1:me:align:30 2:me:count:3 3:me:align:0").ok();
    let ids = |flags: &str| {
        let rows = scratch.run(&format!("launch summary {flags}")).ok().stdout;
        rows.lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect::<Vec<u32>>()
    };
    assert_eq!([ids(""), ids("--name align"), ids("--since 7d")], [vec![1, 2, 3], vec![1, 3], vec![2, 3]]);
    assert_eq!(ids("--since $(date -d yesterday +%F)"), [3]);
    scratch.run("launch summary | grep \"^3 .* $(date +%F) \"; launch summary --job 2 | grep 'job 2 (count)'").ok();
    let flags = scratch.run("launch summary --format slurm --name align").ok().stdout;
    assert_eq!(flags, "--nodes=1 --ntasks=1 --cpus-per-task=1 --mem=910M --time=0:10:00\n");
    for (flags, why) in
        [("--format slurm", "different names"), ("--job 9", "no such job"), ("--since soon", "such as 7d")]
    {
        let outcome = scratch.run(&format!("launch summary {flags}"));
        assert!(outcome.status == 125 && outcome.stdout.is_empty() && outcome.stderr.contains(why), "{outcome:?}");
    }
}

#[test]
fn a_shared_folder_leads_with_its_users_and_nothing_planted_in_it_counts() {
    let scratch = Scratch::new();
    scratch
        .run("stored-jobs site 1:root:a:0 2:daemon:b:0 3:root:forged:0; stored-jobs . 4:root:linked:0; chmod 1777 site")
        .ok();
    scratch.run("cd site; mkfifo pipe; ln -s /dev/zero zeros; ln -s ../4.private.json link; truncate -s 1T holes").ok();
    // Only root can give a file away, and a reader believes its own files.
    let is_root = scratch.run("((EUID == 0)) && chown daemon site/[23].*").status == 0;
    let outcome = scratch.run("launch summary site").ok();
    assert!(
        outcome.stdout.starts_with("The hours that were left idle") && !outcome.stdout.contains("linked"),
        "{outcome:?}"
    );
    assert_eq!((outcome.stdout.contains("forged"), outcome.stderr.contains("another user")), (!is_root, is_root));
    assert!(scratch.run("launch summary --format svg site").ok().stdout.contains("Idle core-hours of each user"));
}

#[test]
fn a_workflows_kind_fits_its_largest_job_and_forgets_one_that_was_tried_again() {
    let stored = std::fs::read_to_string(repository().join("tests/machines/verdict-1.json")).unwrap();
    let job = |id: u64, rule: &str, limit: u64, peak_mib: u64, doubts: &[&str]| {
        let mut report: serde_json::Value = serde_json::from_str(&stored).unwrap();
        (report["job"]["id"], report["job"]["rule"], report["used"]["doubts"]) =
            (id.into(), rule.into(), doubts.into());
        (report["used"]["started_ms"], report["used"]["peak_kibibytes"]) =
            ((id * 10_000).into(), (peak_mib << 10).into());
        report["asked"]["mem_mib"] = limit.into();
        report.to_string() + "\n"
    };
    let jobs = [
        job(1, "map", 1000, 990, &["out_of_memory"]),
        job(2, "map", 1000, 300, &[]),
        job(3, "map", 4000, 1500, &[]),
        job(4, "no", 1000, 10, &[]),
        job(5, "broken", 1000, 10, &["failed"]),
    ];
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("jobs"), jobs.concat()).unwrap();
    let profile = "# broken keeps its request, because the run, or one of its steps, failed.\nset-threads:\n  map: 1\n  \"no\": 1\n\
        set-resources:\n  map:\n    mem_mb: 1900\n    runtime: 10m\n  \"no\":\n    mem_mb: 512\n    runtime: 10m\n";
    assert_eq!(scratch.run("launch summary jobs --format snakemake").ok().stdout, profile);
    assert!(
        scratch.run("launch summary jobs").ok().stdout.contains("outlier: job 1 of map: the job ran out of memory")
    );
    assert!(scratch.run("launch summary jobs --name map --format slurm").ok().stdout.contains("--mem=1900M"));
    let only_broken = scratch.run("launch summary jobs --name broken --format snakemake").ok().stdout;
    assert_eq!(only_broken, profile.lines().next().unwrap().to_owned() + "\n{}\n");
}

#[test]
fn many_reports_wait_in_a_temporary_file() {
    let scratch = Scratch::new();
    let copy =
        r#"{ for (id = 1; id <= 8000; id++) { line = $0; sub("\"id\":4711", "\"id\":" id, line); print line } }"#;
    scratch.run(&format!("awk '{copy}' $MACHINES/verdict-1.json >jobs; mkdir tmp")).ok();
    let page = scratch.run("TMPDIR=tmp launch summary jobs && rmdir tmp").ok().stdout;
    assert!(words(&page).contains("align 8000 -c1 910M 10 min"), "{page}");
    assert!(scratch.run("TMPDIR=tmp launch summary jobs").stderr.contains("set TMPDIR"));
}
