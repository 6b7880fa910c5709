//! The verdict outside Slurm.

use serde_json::Value;

use super::*;

fn watched(script: &str) -> Value {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("job"), script).unwrap();
    scratch.run("launch watch --output report -- bash job >/dev/null; cat report").json()
}

#[test]
fn a_run_that_fails_or_is_short_gives_no_request() {
    for (script, status) in [("true", 0), ("exit 3", 3), ("kill -9 $$", 137)] {
        let report = watched(script);
        assert!(
            report["request"]["mem_mib"].is_null() && report["request"]["flags"] == serde_json::json!([]),
            "{report}"
        );
        assert!(report["status"] == status && report["job"].is_null(), "{report}");
    }
}

#[test]
fn the_option_gives_one_report_for_a_launch_and_its_roles() {
    let launch = "launch -n 2 --cpu-config auto,watch=report,roles=io:1+solver:1 -- launch -- sampled";
    let report = run(&format!("{RECORDED}; {launch}; cat report")).json();
    assert_eq!([&report["ranks"][0]["role"], &report["ranks"][1]["role"]], ["io", "solver"]);
    let outcome = run("launch --watch -- sh -c 'echo $CPU_CONFIG_LOCAL_SIZE; exit 4'");
    assert!(
        outcome.status == 4 && outcome.stdout == "1\n" && outcome.stderr.contains("ended with status 4"),
        "{outcome:?}"
    );
    assert_eq!(run("CPU_CONFIG=auto,watch launch --watch=off -- true").ok().stderr, "");
}

#[test]
fn the_option_alone_places_nothing_unless_the_site_has_such_a_preset() {
    let show = "sh -c 'echo ${OMP_NUM_THREADS-unset}'";
    for options in ["watch", "off,watch", "watch=/dev/stderr"] {
        let outcome = run(&format!("launch --cpu-config {options} -- {show}")).ok();
        assert!(outcome.stdout == "unset\n" && outcome.stderr.contains("status"), "{outcome:?}");
    }
    let outcome = run(&format!(
        "printf '[preset.watch]\\nthreads = 7' >site; CPU_CONFIG_FILE=site launch --quiet --cpu-config watch -- {show}"
    ));
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("7\n", ""));
}

#[test]
fn a_tilde_in_the_option_is_the_home_folder() {
    let files =
        run("mkdir home; HOME=$PWD/home launch --cpu-config auto,watch=~/reports/ -- true; find . -type d").ok();
    assert_eq!(files.stdout, ".\n./home\n./home/reports\n");
}

#[test]
fn a_folder_of_jobs_gives_the_idle_hours_by_user_and_program() {
    let other = r#"sed 's/"id":4711/"id":4712/; s/"user":"[a-z]*"/"user":"other"/' $MACHINES/verdict-1.json"#;
    let summary = run(&format!("{other} >other; launch summary --format json other $MACHINES/verdict-1.json")).json();
    let stored: Value = serde_json::from_str(include_str!("../machines/verdict-1.json")).unwrap();
    let idle_hours =
        (stored["used"]["core_ms"].as_f64().unwrap() - stored["used"]["running_ms"].as_f64().unwrap()) / 3.6e6;
    let near = |hours: &Value, jobs: f64| {
        (hours["idle_core_hours"].as_f64().unwrap() / (idle_hours * jobs) - 1.0).abs() < 1e-9
    };
    assert!(near(&summary["idle"]["by_user"]["other"], 1.0), "{summary}");
    assert!(near(&summary["idle"]["by_program"][stored["programs"][0]["name"].as_str().unwrap()], 2.0), "{summary}");
    assert_eq!(summary["jobs"][0]["request"]["mem_mib"], stored["request"]["mem_mib"]);
}

#[test]
fn the_picture_keeps_text_as_text_and_its_size_with_any_count_of_cpus() {
    let odd = r#"sed 's/"name":"align"/"name":"<script>\&\\u0007"/; s/"cpus":"[0-9-]*"/"cpus":"0-65535"/' $MACHINES/verdict-1.json"#;
    let picture = run(&format!("{odd} >odd; ulimit -v 1000000; launch summary --format svg odd")).ok().stdout;
    let document = roxmltree::Document::parse(&picture).unwrap();
    let says = |part: &str| document.descendants().any(|node| node.text().is_some_and(|text| text.contains(part)));
    assert!(["(<script>&\\u{7})", "Memory", "asked for", "#SBATCH --mem=", "0 s"].into_iter().all(says), "{picture}");
    assert!(picture.len() < 100_000);
}
