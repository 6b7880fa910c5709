//! `launch summary`, on the stored samples of schema 1.

use super::*;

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
    assert!(roxmltree::Document::parse(&picture).unwrap().descendants().any(|text| text.text() == Some("1 node: <&")));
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
fn a_log_is_counted_by_user_and_program() {
    let steps = run("launch summary --format json $MACHINES/slurmd-1.log").json()["steps"].clone();
    assert_eq!(
        [&steps["count"], &steps["would_change"], &steps["by_user"]["1000"]["findings"]["shared_cores"]],
        [2, 1, 1]
    );
    assert!(run("launch summary $MACHINES/slurmd-1.log").ok().stdout.contains("1 audited, 1 skipped"));
}
