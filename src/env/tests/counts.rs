//! The variables of etc/counts.tsv.

use super::*;

fn counts(placement: &Placement) -> [String; 3] {
    ["PYTHON_CPU_COUNT", "LLAMA_ARG_THREADS", "PIGZ"].map(|name| placement.values(name).remove(0))
}

#[test]
fn a_count_of_cpus_holds_the_cores_and_a_count_of_threads_the_threads() {
    let of = |options| counts(&two_sockets().smt(2).plan(2, options));
    assert_eq!(of(""), ["4", "4", "-p 4"]);
    assert_eq!(of("auto,smt=on"), ["4", "8", "-p 8"]);
    assert_eq!(of("auto,helpers=1"), ["3", "3", "-p 3"]);
    assert_eq!(of("pool"), ["4", "1", "-p 1"]);
    assert_eq!(of("auto,threads=off"), ["-", "-", "-"]);
}

#[test]
fn none_is_set_on_a_whole_node_for_a_launcher_or_over_the_users() {
    assert_eq!(counts(&two_sockets().smt(2).plan(1, "")), ["-", "-", "-"]);
    assert_eq!(counts(&running(two_sockets(), 2, &["mpirun", "app"], &[])), ["-", "-", "-"]);
    let users = [("PYTHON_CPU_COUNT", "3"), ("PIGZ", "-9"), ("OMP_NUM_THREADS", "2")];
    assert_eq!(counts(&with(two_sockets(), 2, "", &users)), ["-", "2", "-"]);
}

#[test]
fn a_nested_launch_computes_them_again() {
    let mut environ = two_sockets().request(2, "", &[]).environ;
    for variable in two_sockets().plan(2, "").variables(0) {
        environ.set(&variable.name, variable.value.as_deref());
    }
    assert_eq!(counts(&placed(&Request { environ, ..two_sockets().request(4, "", &[]) }).unwrap()), ["2", "2", "-p 2"]);
}

#[test]
fn every_row_of_the_table_is_set() {
    let placement = two_sockets().plan(2, "");
    for row in include_str!("../../../etc/counts.tsv").lines().filter(|line| !line.starts_with('#')) {
        assert!(placement.values(row.split('\t').next().unwrap())[0].ends_with('4'), "{row}");
    }
}
