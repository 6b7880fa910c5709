//! Steps that the site has switched placement on for.

use super::*;
use crate::faults::{Fault, Holding, judge};
use crate::ids::{Cpu, CpuSet};
use crate::node::GpuIndex;

fn unasked(srun: Srun) -> Srun {
    Srun { options: None, site: "enable = 'all'", ..srun }
}

fn with_smt(tasks: usize, cpus_per_task: Option<usize>, gpus: &[u32]) -> Srun {
    let srun = Srun { cpus_per_task, ..Srun::new(Machine::new(2, 1, 1, 4).smt(2).nvidia(gpus), tasks) };
    unasked(srun.with("CUDA_VISIBLE_DEVICES", &crate::wording::joined(0..gpus.len(), ",")))
}

#[test]
fn tasks_on_one_mask_are_parted_and_keep_all_of_it() {
    let tasks = with_smt(3, None, &[]).plugin();
    assert_eq!(cpu_lists(&tasks), ["0-1,8-9", "2-3,10-11", "4-7,12-15"]);
    assert_eq!(tasks.iter().map(|task| task.value("OMP_NUM_THREADS")).collect::<Vec<_>>(), ["4", "4", "8"]);
}

#[test]
fn a_lone_task_keeps_all_and_gets_no_variable_that_a_program_reads() {
    let task = with_smt(1, Some(16), &[0]).plugin().remove(0);
    assert_eq!(task.rank.cpus, cpus("0-15"));
    assert!(task.variables.iter().all(|variable| variable.name.starts_with("CPU_CONFIG_")), "{task:?}");
}

#[test]
fn slurms_masks_stay_where_ours_would_cost_cpus_or_add_a_fault_or_remove_none() {
    let odd = Srun { cpus: cpus("0-2,8-10"), ..with_smt(2, Some(3), &[]) }.masks(&["0-1,8", "2,9-10"]);
    assert_eq!(cpu_lists(&odd.plugin()), ["0-1,8", "2,9-10"]);
    assert_eq!(cpu_lists(&with_smt(2, None, &[0]).plugin()), ["0-15", "0-15"]);
    assert_eq!(cpu_lists(&with_smt(2, Some(8), &[]).masks(&["4-7,12-15", "0-3,8-11"]).plugin())[0], "4-7,12-15");
    assert_eq!(cpu_lists(&with_smt(17, None, &[]).plugin()), ["0-15"; 17]);
}

#[test]
fn cores_move_next_to_the_gpu_that_slurm_chose() {
    let srun = confined(unasked(gpu_node(4)), &[0, 1, 2, 3]).masks(&["0-1", "4-5", "2-3", "6-7"]);
    assert_eq!(cpu_lists(&Srun { cpus_per_task: Some(2), ..srun }.plugin()), ["0-1", "2-3", "4-5", "6-7"]);
}

#[test]
fn the_site_can_choose_by_name_but_its_reserve_takes_nothing_that_was_asked_for() {
    let of = |site, cpus_per_task| Srun { site, ..with_smt(1, cpus_per_task, &[]) }.plugin().remove(0);
    assert_eq!(of("enable = 'all'\nreserve = '0'", None).rank.cpus, cpus("1-7,9-15"));
    assert_eq!(of("enable = 'all'\nreserve = '0'", Some(16)).rank.cpus, cpus("0-15"));
    let chosen = of("enable = 'all'\ncores = 2\nthreads = 'auto'\nsmt = 'auto'\npin = 'on'", None);
    assert_eq!([chosen.value("OMP_NUM_THREADS"), chosen.value("OMP_PLACES")], ["2", "cores"]);
}

#[test]
fn a_tasks_own_thread_count_is_part_of_what_it_asked_for() {
    let three = with_smt(3, None, &[]);
    let told = |name: &str, value: &str| cpu_lists(&three.clone().with(name, value).plugin());
    assert_eq!(told("OMP_NUM_THREADS", "4"), ["0-1,8-9", "2-3,10-11", "4-7,12-15"]);
    for (name, value) in [
        ("OMP_NUM_THREADS", "5"),
        ("OMP_NUM_THREADS", "2,3"),
        ("OMP_NUM_THREADS", "99"),
        ("MKL_NUM_THREADS", "5"),
        ("GOMP_CPU_AFFINITY", "0-15"),
    ] {
        assert_eq!(told(name, value), ["0-15"; 3], "{name}={value}");
    }
    assert_eq!(cpu_lists(&Srun { command: "gmx_mpi mdrun -ntomp 5", ..three }.plugin()), ["0-15"; 3]);
    let without_smt = unasked(Srun::new(Machine::new(2, 1, 1, 9), 4)).with("OMP_NUM_THREADS", "4");
    assert!(without_smt.plugin().iter().all(|task| (4..=5).contains(&task.rank.cpus.len())));
    let six_cores = unasked(Srun::new(Machine::new(2, 1, 1, 8), 3)).with("OMP_NUM_THREADS", "5");
    assert!(six_cores.plugin().iter().all(|task| (5..=6).contains(&task.rank.cpus.len())));
}

prop_compose! {
    /// A step as Slurm may lay it out, and the threads that its user's variables ask for.
    fn steps_with_masks()(
        srun in steps(),
        layout in prop::sample::select(vec!["shared", "block", "cyclic"]),
        binds_gpus in any::<bool>(),
        name in prop::sample::select(vec!["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "UNRELATED"]),
        threads in 1..10usize,
    ) -> (Srun, Option<usize>) {
        let node = srun.machine.node();
        let in_order: Vec<Cpu> = node.cores_of(&srun.cpus).flat_map(CpuSet::iter).collect();
        let each = in_order.len() / srun.tasks;
        let mask = |rank: usize| match layout {
            "block" => in_order[rank * each..(rank + 1) * each].iter().copied().collect(),
            _ => in_order.iter().copied().skip(rank).step_by(srun.tasks).collect(),
        };
        let masks = (layout != "shared" && each > 0).then(|| (0..srun.tasks).map(mask).collect());
        let mut srun = unasked(Srun { masks, ..srun });
        srun.variables.retain(|(name, _)| name != "OMP_NUM_THREADS");
        if binds_gpus && srun.tasks == node.gpus.len() {
            let minors: Vec<u32> = (0..srun.tasks as u32).collect();
            srun = confined(srun, &minors);
        }
        (srun.with(name, &threads.to_string()), (name != "UNRELATED").then_some(threads))
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn our_masks_have_no_fault_that_slurms_lacked((srun, threads) in steps_with_masks()) {
        let (tasks, node) = (srun.plugin(), srun.machine.node());
        // Only a task that Slurm has confined to a GPU is known to use that one.
        let gpus = |rank: usize| srun.devices.iter().map(|devices| GpuIndex(devices[rank][0] as usize)).collect();
        let slurms = (0..srun.tasks).map(|rank| Holding { cpus: srun.mask(rank), gpus: gpus(rank), threads });
        let ours = tasks.iter().enumerate().map(|(rank, task)| {
            let threads = threads.max(task.value("OMP_NUM_THREADS").parse().ok());
            Holding { cpus: task.rank.cpus.clone(), gpus: gpus(rank), threads }
        });
        let holdings: [Vec<Holding>; 2] = [slurms.collect(), ours.collect()];
        let [before, after] = holdings.map(|holdings| judge(&node, &holdings, &srun.cpus, &CpuSet::default()));
        prop_assert_eq!(after.beyond(&before), []);
        let were_short = before.ranks(Fault::TooManyThreads);
        prop_assert!(after.ranks(Fault::TooManyThreads).iter().all(|rank| were_short.contains(rank)));
    }

    #[test]
    fn no_task_loses_cpus_and_none_is_left_out(srun in steps()) {
        let srun = unasked(srun);
        let tasks = srun.plugin();
        prop_assert_eq!(&tasks.iter().map(|task| &task.rank.cpus).collect::<crate::ids::CpuSet>(), &srun.cpus);
        let asked = srun.cpus_per_task.unwrap_or(1).min(srun.cpus.len());
        prop_assert!(tasks.iter().all(|task| task.rank.cpus.len() >= asked));
    }
}
