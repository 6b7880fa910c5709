//! Every kind of failure, under both keywords and in both kinds of job. The node always stays up.

use crate::cluster::{Cluster, assert_placed, assert_unplaced};
use crate::report::{messages, reports};
use crate::running::Outcome;

/// Runs two tasks in each way, and hands each outcome to `judge` with the one message that it must have.
fn provoke(cluster: &Cluster, library: &str, variables: &str, options: &str, judge: impl Fn(&Outcome, &str)) {
    for keyword in ["required", "optional"] {
        cluster.load(keyword, library, "");
        let step = format!("{variables} srun $TWO --cpu-config={options} report");
        for outcome in [cluster.run(&step), cluster.batch(&format!("$TWO --cpu-config={options}"), &step)] {
            let said = messages(&outcome.stderr);
            assert_eq!(said.len(), 1, "{outcome:#?}");
            judge(&outcome, said[0]);
        }
    }
    cluster.assert_idle();
}

/// Without `strict` the tasks run as Slurm left them, and with it they fail.
fn is_our_failure(cluster: &Cluster, library: &str, variables: &str, cause: &str) {
    provoke(cluster, library, variables, "auto", |outcome, message| {
        assert!(
            outcome.status == 0 && message.starts_with("running unplaced: ") && message.contains(cause),
            "{outcome:#?}"
        );
        assert_unplaced(&reports(&outcome.stdout), 2);
    });
    fails_the_step(cluster, library, variables, "auto,strict", cause);
}

fn fails_the_step(cluster: &Cluster, library: &str, variables: &str, options: &str, cause: &str) {
    provoke(cluster, library, variables, options, |outcome, message| {
        assert!(
            outcome.status == 125 && reports(&outcome.stdout).is_empty() && message.contains(cause),
            "{outcome:#?}"
        );
    });
}

#[test]
fn a_broken_site_file() {
    let cluster = Cluster::new();
    cluster.site("\nsmtt = 'off'");
    is_our_failure(&cluster, "cpu_config.so", "", "line 2");
    cluster.site("");
    assert_placed(&cluster.reports("srun $TWO --cpu-config=auto report"), 2);
}

#[test]
fn a_site_file_that_others_can_write_or_a_bad_plugstack_line() {
    let cluster = Cluster::new();
    let message = |script: &str| {
        messages(&cluster.run(&format!("{script} srun $TWO --cpu-config=auto true")).ok().stderr).concat()
    };
    assert!(message("chmod g+w ${SLURM_CONF%/*}/config.toml;").contains("chmod go-w"));
    cluster.load("required", "cpu_config.so", "enabel=all");
    assert!(message("").contains("did you mean \"enable\"?"));
}

#[test]
fn a_refused_binding() {
    is_our_failure(&Cluster::new(), "cpu_config.so", "NEIGHBOUR=sched_setaffinity", "cannot bind to CPUs");
}

#[test]
fn a_refused_memory_policy_costs_only_a_note() {
    let cluster = Cluster::new();
    provoke(&cluster, "cpu_config.so", "NEIGHBOUR=set_mempolicy", "auto,mem=bind", |outcome, message| {
        assert!(outcome.status == 0 && message.contains("cannot apply mem=bind"), "{outcome:#?}");
        assert_placed(&reports(&outcome.stdout), 2);
    });
    let outcome = cluster.run("NEIGHBOUR=set_mempolicy srun $TWO launch --mem bind -- report").ok();
    assert_eq!(messages(&outcome.stderr).len(), 1);
    assert_placed(&reports(&outcome.stdout), 2);
}

#[test]
fn a_panic_in_any_hook() {
    let cluster = Cluster::new();
    for hook in ["init", "user_init", "task_init"] {
        is_our_failure(
            &cluster,
            "cpu_config_panics.so",
            &format!("CPU_CONFIG_TEST_PANIC={hook}"),
            &format!("internal error (on request, in {hook})"),
        );
    }
}

#[test]
fn the_users_own_mistakes() {
    let cluster = Cluster::new();
    fails_the_step(&cluster, "cpu_config.so", "", "auto,cores=5000", "only 2 can be used");
    fails_the_step(&cluster, "cpu_config.so", "CPU_CONFIG=auto,smt=maybe", "auto", "CPU_CONFIG: smt: \"maybe\"");
    assert_placed(&cluster.reports("srun $TWO --cpu-config=auto report"), 2);
}

#[test]
fn on_a_release_that_has_not_been_checked_it_stands_aside_unless_trusted() {
    let cluster = Cluster::new();
    cluster.load("required", "cpu_config_unchecked.so", "enable=all");
    let outcome = cluster.run("srun $TWO --cpu-config=auto report").ok();
    assert!(matches!(messages(&outcome.stderr)[..], [note] if note.contains("trust-release")), "{outcome:?}");
    assert_unplaced(&reports(&outcome.stdout), 2);
    assert_eq!(cluster.run("srun $TWO true").ok().stderr, "");
    cluster.load("required", "cpu_config_unchecked.so", "trust-release");
    assert_placed(&cluster.reports("srun $TWO --cpu-config=auto report"), 2);
}

#[test]
fn a_task_has_one_thread_when_it_is_bound() {
    assert_eq!(Cluster::new().run("NEIGHBOUR=threads srun -n1 true").ok().stderr, "Threads:\t1\n");
}
