//! Steps that the site has switched placement on for.

use super::*;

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

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_task_loses_cpus_and_none_is_left_out(srun in steps()) {
        let srun = unasked(srun);
        let tasks = srun.plugin();
        prop_assert_eq!(&tasks.iter().map(|task| &task.rank.cpus).collect::<crate::CpuSet>(), &srun.cpus);
        let asked = srun.cpus_per_task.unwrap_or(1).min(srun.cpus.len());
        prop_assert!(tasks.iter().all(|task| task.rank.cpus.len() >= asked));
    }
}
