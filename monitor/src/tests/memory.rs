//! The peak of a job's memory: shared pages count once, files count apart, and spikes count.

use super::*;

impl Run {
    /// Sizes are in MiB: its anonymous and shared pages, its mapped files, and the most that both have been.
    pub fn holds(&mut self, pid: u32, resident: u64, files: u64, high_water: u64) -> &mut Self {
        let faulted_kib = self.process(pid).pages.map_or(0, |pages| pages.faulted_kib);
        let [resident_kib, file_kib, high_water_kib] = [resident, files, high_water].map(|size| size << 10);
        self.process(pid).pages =
            Some(Pages { resident_kib, file_kib, high_water_kib, faulted_kib, ..Pages::default() });
        self
    }

    /// Takes a sample in which these processes' proportional shares are read.
    fn measure(&mut self, shares: &[(u32, u64)]) -> &mut Self {
        let resources = |mebibytes: u64| Resources { proportional_kib: Some(mebibytes << 10), ..Resources::default() };
        for &(pid, share) in shares {
            self.process(pid).resources = Some(resources(share));
        }
        for process in &mut self.pass(500).now.processes {
            process.resources = None;
        }
        self
    }

    fn fork(&mut self, pid: u32, resident: u64) -> &mut Self {
        self.start(pid, COMMAND, "script", &given("0-1"), 1).holds(pid, resident, 0, resident).process(pid).is_fork =
            true;
        self
    }

    fn peak(&self) -> (u64, bool) {
        let used = self.report().used;
        (used.peak_kibibytes >> 10, used.is_peak_estimated)
    }
}

#[test]
fn forks_share_their_parents_pages_until_they_write_to_them() {
    let mut run = Run::of(given("0-1"));
    run.holds(COMMAND, 300, 0, 300).measure(&[(COMMAND, 300)]).fork(3, 300).fork(4, 300).seconds(1);
    assert_eq!(run.peak(), (300, false));
    run.process(3).pages.as_mut().unwrap().faulted_kib = 100 << 10;
    assert_eq!(run.seconds(1).peak(), (400, true));
    assert_eq!(run.measure(&[(COMMAND, 110), (3, 130), (4, 110)]).peak(), (350, false));
    assert_eq!(run.holds(3, 5, 0, 301).seconds(1).peak(), (350, false));
}

#[test]
fn memory_that_ranks_share_is_corrected_once_it_is_measured() {
    let mut run = Run::of(given("0-1"));
    for (pid, rank) in [(3, 0), (4, 1)] {
        run.start(pid, COMMAND, "solver", &given(&rank.to_string()).rank(rank, 2), 1).holds(pid, 1100, 0, 1100);
    }
    assert_eq!(run.seconds(1).peak(), (2200, true));
    assert_eq!(run.measure(&[(COMMAND, 0), (3, 600), (4, 600)]).seconds(1).peak(), (1200, false));
}

#[test]
fn a_spike_between_samples_counts_and_a_mapped_file_counts_apart() {
    let mut run = Run::of(given("0-1"));
    run.holds(COMMAND, 50, 900, 950).measure(&[(COMMAND, 50)]).holds(COMMAND, 50, 0, 950).seconds(1);
    assert_eq!((run.peak(), run.report().used.mapped_kibibytes >> 10), ((50, false), 900));
    assert_eq!(run.holds(COMMAND, 60, 10, 2010).seconds(1).peak(), (2000, true));
}

#[test]
fn a_process_that_no_sample_saw_counts_on_top_of_the_peak() {
    let mut run = Run::of(given("0-1"));
    let report = run.holds(COMMAND, 10, 2, 12).seconds(4).finish(0, 402);
    assert_eq!((run.peak(), report.ranks[0].usage.as_ref().unwrap().peak_kibibytes), ((400, true), Some(400 << 10)));
}

#[test]
fn what_a_process_grows_by_during_its_last_sample_counts_once() {
    let mut run = Run::of(given("0-1"));
    run.holds(COMMAND, 90, 0, 90).start(3, COMMAND, "dd", &given("0-1"), 1).holds(3, 100, 0, 100);
    run.measure(&[(COMMAND, 90), (3, 300)]).end(3, 0).seconds(1).finish(0, 600);
    assert_eq!(run.peak().0, 690);
}

#[test]
fn programs_in_turn_do_not_add_up_and_the_cgroup_knows_of_unmapped_files() {
    let mut run = Run::of(given("0-1"));
    run.start(3, COMMAND, "align", &given("0-1"), 1).holds(3, 700, 0, 700).pace(3, 100, 0).seconds(2).end(3, 0);
    run.start(4, COMMAND, "sort", &given("0-1"), 1).holds(4, 500, 0, 500).pace(4, 100, 0).seconds(1);
    let programs =
        run.report().programs.into_iter().map(|program| (program.name, program.running_ms, program.peak_kibibytes));
    assert_eq!(
        programs.collect_vec(),
        [("align".into(), 2000, Some(700 << 10)), ("sort".into(), 1000, Some(500 << 10))]
    );
    assert_eq!(run.peak().0, 700);
    run.now.cgroup = Some(CgroupMemory { resident_kib: 900 << 10, ..CgroupMemory::default() });
    assert_eq!(run.seconds(1).peak(), (900, false));
}

/// Sizes are in MiB. A peak of 0 stands for a kernel that keeps none.
fn cgroup(resident: u64, usage: u64, peak: u64, faulted: u64) -> Option<CgroupMemory> {
    let [resident_kib, usage_kib, peak_kib, faulted_kib] = [resident, usage, peak, faulted].map(|size| size << 10);
    let (peak_kib, limit_kib) = (Some(peak_kib).filter(|&peak_kib| peak_kib > 0), Some(4 << 20));
    Some(CgroupMemory { resident_kib, usage_kib, peak_kib, faulted_kib, limit_kib, reread_kib: 0 })
}

#[test]
fn the_cgroup_shows_a_burst_between_samples_and_a_removed_file_is_none() {
    let peak = |after: Option<CgroupMemory>| {
        let mut run = Run::of(given("0-1"));
        run.now.cgroup = cgroup(10, 110, 110, 20);
        run.seconds(1).now.cgroup = after;
        run.seconds(1).peak().0
    };
    assert_eq!([peak(cgroup(10, 110, 910, 850)), peak(cgroup(10, 110, 910, 21))], [810, 11]);
}

/// The peak of a script of 10 MiB whose cgroup is in each of these states in turn, and that has reaped a process of 600.
fn peak_with_short_process(states: &[Option<CgroupMemory>]) -> u64 {
    let mut run = Run::of(given("0-1"));
    run.history = History::default();
    run.holds(COMMAND, 10, 0, 10);
    for &state in states {
        run.now.cgroup = state;
        run.seconds(1);
    }
    run.finish(0, 600).used.peak_kibibytes >> 10
}

#[test]
fn a_short_process_that_both_the_cgroup_and_its_parent_tell_of_counts_once() {
    let (before, after) = (cgroup(10, 110, 110, 20), cgroup(10, 110, 710, 620));
    assert_eq!(peak_with_short_process(&[before, after]), 610);
    // A sample falls while the kernel frees its pages, which are then in no process.
    for left in [600, 300, 1] {
        assert_eq!(peak_with_short_process(&[before, cgroup(10 + left, 110 + left, 710, 620), after]), 610);
    }
    assert_eq!(peak_with_short_process(&[cgroup(10, 110, 0, 20), cgroup(10, 110, 0, 620)]), 600);
    assert_eq!(peak_with_short_process(&[cgroup(10, 110, 0, 20), cgroup(400, 500, 0, 620)]), 610);
    // Where one fault makes many pages, the faults show too little.
    assert_eq!(peak_with_short_process(&[before, cgroup(10, 110, 710, 60)]), 590);
}

#[test]
fn a_short_process_that_the_cgroups_peak_hides_counts_on_top_of_the_rest() {
    let burst = [cgroup(10, 110, 110, 20), cgroup(10, 110, 710, 620)];
    let removed_files = [cgroup(10, 3000, 3000, 620), cgroup(1000, 1100, 3000, 1610), cgroup(1000, 1100, 3000, 2210)];
    assert_eq!(peak_with_short_process(&[&burst[..], &removed_files].concat()), 1590);
    assert_eq!(peak_with_short_process(&[cgroup(1000, 4096, 4096, 1000), cgroup(1000, 4096, 4096, 1600)]), 1590);
}

#[test]
fn a_job_that_reads_its_mapped_file_again_and_again_is_pressed() {
    let doubts = |reread_mib: u64| {
        let mut run = Run::of(given("0-1"));
        run.now.cgroup = cgroup(10, 4090, 4096, 0).map(|own| CgroupMemory { reread_kib: reread_mib << 10, ..own });
        let used = run.holds(COMMAND, 10, 2000, 2010).seconds(4).finish(0, 0).used;
        (used.doubts, used.needs.pressed_percent)
    };
    assert_eq!([doubts(60), doubts(900)], [(vec![], 0), (vec![WithheldReason::Thrashed], 200)]);
}
