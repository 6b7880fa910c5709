use std::fs::File;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use super::*;
use crate::report::{JobName, Used};

fn part(id: u32, node: usize, step: u32) -> NodeReport {
    let job = JobName { id, step: Some(step), node: Some(format!("n{node}")), ..JobName::default() };
    let used = Used { started_ms: u64::from(step) * 1000, elapsed_ms: 900, running_ms: 500, ..Used::default() };
    NodeReport { job: Some(job), status: Some(0), used, ..NodeReport::default() }
}

fn backdate(path: &Path, days: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
}

impl Store {
    fn keep(&self, report: &NodeReport, days_ago: u64) {
        let (folder, name) = (self.folder_of(report), names::of_report(report, "0") + ".json");
        file::replace(&folder, &name, &report.to_json().unwrap()).unwrap();
        backdate(&folder.join(name), days_ago);
        backdate(&folder, days_ago);
    }

    fn list(&self) -> Vec<String> {
        list(&self.0).unwrap().into_iter().sorted().collect()
    }
}

fn store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store(folder.path().join("jobs"));
    fs::create_dir(&store.0).unwrap();
    (folder, store)
}

#[test]
fn of_any_nodes_in_any_order_only_the_last_is_the_last() {
    let (_folder, store) = store();
    for order in (1..=5).flat_map(|nodes| (0..nodes).permutations(nodes)) {
        let is_last =
            |&node: &usize| store.is_last(&part(1, node, 0), NodePosition { node, nodes: order.len(), restarts: 0 });
        assert_eq!(order.iter().positions(is_last).collect_vec(), [order.len() - 1]);
        assert_eq!(store.list(), [""; 0]);
    }
}

#[test]
fn folding_loses_no_time_and_a_reader_in_between_counts_none_twice() {
    let (_folder, store) = store();
    let parts = itertools::iproduct!(0..2, 0..50).map(|(node, step)| part(1, node, step)).collect_vec();
    let running = NodeReport { due_ms: Some(1), status: None, ..part(1, 0, 50) };
    for part in parts.iter().chain([&running]) {
        store.keep(part, 0);
    }
    store.tidy(&parts[1]);
    assert_eq!(list(&store.folder_of(&running)).unwrap(), ["1.slurm.n0.50.0.json"]);
    let folded = read(&store.0.join("1.slurm.json")).unwrap();
    let running_ms = |others: &[NodeReport]| JobVerdict::of(&folded[0], others).used.running_ms;
    assert_eq!([running_ms(&folded[1..]), running_ms(&[&folded[1..], &parts].concat())], [50_000; 2]);
}

#[test]
fn it_keeps_ninety_days_and_ten_thousand_jobs_and_no_other_file_is_touched() {
    let (_folder, store) = store();
    fs::write(store.0.join("notes.json"), "").unwrap();
    for (id, days) in [(1, 91), (2, 89)] {
        for node in 0..2 {
            store.keep(&part(id, node, 0), days);
        }
    }
    store.prune().unwrap();
    assert_eq!(store.list(), ["2.slurm.json", "notes.json"]);
    for id in 10..10_010 {
        fs::write(store.0.join(format!("{id}.slurm.json")), "").unwrap();
    }
    store.prune().unwrap();
    assert!(store.list().len() == 10_001 && store.paths(Some("2")).unwrap().is_empty());
}

#[test]
fn only_one_job_a_day_looks_at_the_others() {
    let (_folder, store) = store();
    store.tidy(&part(1, 0, 0));
    store.keep(&part(2, 0, 0), 91);
    store.keep(&part(3, 0, 0), 0);
    store.tidy(&part(3, 0, 0));
    assert_eq!(store.list(), ["2.slurm.d", "3.slurm.json"]);
    backdate(&store.0.with_extension("pruned"), 2);
    for id in [2, 4] {
        store.keep(&part(id, 0, 0), 91);
        store.tidy(&part(5, 0, 0));
    }
    assert_eq!(store.list(), ["3.slurm.json", "4.slurm.d"]);
}

#[test]
fn a_file_that_cannot_be_read_is_neither_written_over_nor_removed() {
    let (_folder, store) = store();
    let (step, folded) = (part(1, 0, 0), store.0.join("1.slurm.json"));
    store.keep(&step, 0);
    // The first cannot be read as text, and the second has a line of a later release.
    for content in [b"\xff".to_vec(), (step.to_json().unwrap() + "\n{}\n").into()] {
        fs::write(&folded, &content).unwrap();
        store.tidy(&step);
        assert_eq!((fs::read(&folded).unwrap(), store.list().len()), (content, 2));
    }
    fs::remove_file(&folded).unwrap();
    fs::write(store.folder_of(&step).join("1.slurm.n1.0.0.json"), b"\xff").unwrap();
    store.tidy(&step);
    assert_eq!(list(&store.folder_of(&step)).unwrap(), ["1.slurm.n1.0.0.json"]);
    assert_eq!(read(&folded).unwrap().len(), 1);
}

#[test]
fn a_job_is_found_by_its_id_its_array_and_its_task() {
    let is_of = |wanted: &str| Name::parse("4700_3_4703.c.n1.batch.0.json").unwrap().is_of(wanted);
    assert_eq!(["4700", "4700_3", "4703", "3", "470", "4700_4"].map(is_of), [true, true, true, false, false, false]);
}

#[test]
fn a_planted_link_redirects_no_report_and_others_cannot_read_one() {
    let (_folder, store) = store();
    symlink(store.0.join("victim"), store.0.join("report")).unwrap();
    file::replace(&store.0, "report", "text").unwrap();
    assert_eq!(store.list(), ["report"]);
    assert_eq!(fs::symlink_metadata(store.0.join("report")).unwrap().permissions().mode() & 0o777, 0o640);
}
