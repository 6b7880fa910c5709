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

impl Store {
    fn keep(&self, report: &NodeReport, days_ago: u64) {
        let name = names::of_report(report, "0") + ".json";
        file::replace(&self.0, &name, &report.to_json().unwrap()).unwrap();
        let then = SystemTime::now() - Duration::from_secs(days_ago * 86_400);
        File::open(self.0.join(name)).unwrap().set_modified(then).unwrap();
    }
}

fn store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store(folder.path().to_owned());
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
    parts.iter().chain([&running]).for_each(|part| store.keep(part, 0));
    store.tidy(&parts[1]);
    assert_eq!(store.list().into_iter().sorted().collect_vec(), ["1.slurm.json", "1.slurm.n0.50.0.json"]);
    let folded = store.read("1.slurm.json");
    let running_ms = |others: &[NodeReport]| JobVerdict::of(&folded[0], others).used.running_ms;
    assert_eq!([running_ms(&folded[1..]), running_ms(&[&folded[1..], &parts].concat())], [50_000; 2]);
}

#[test]
fn it_keeps_ninety_days_and_ten_thousand_jobs_and_no_other_file_is_touched() {
    let (_folder, store) = store();
    fs::write(store.0.join("notes.json"), "").unwrap();
    [(1, 91), (2, 89)].into_iter().for_each(|(id, days)| (0..2).for_each(|node| store.keep(&part(id, node, 0), days)));
    store.tidy(&part(3, 0, 0));
    assert_eq!(store.list().into_iter().sorted().collect_vec(), ["2.slurm.json", "notes.json"]);
    (10..10_010).for_each(|id| fs::write(store.0.join(format!("{id}.slurm.json")), "").unwrap());
    store.tidy(&part(3, 0, 0));
    assert!(store.list().len() == 10_001 && store.files(Some("2")).is_empty());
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
