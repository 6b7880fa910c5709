//! What a rank's variables become, given those that it inherits.

mod counts;
mod devices;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::testing::{Machine, placed};
use crate::{Placement, Request};

fn two_sockets() -> Machine {
    Machine::new(2, 1, 1, 4)
}

fn four_gpus() -> Machine {
    two_sockets().nvidia(&[0, 0, 1, 1])
}

fn with(machine: Machine, ranks: usize, options: &str, variables: &[(&str, &str)]) -> Box<Placement> {
    placed(&machine.request(ranks, options, variables)).unwrap()
}

fn running(machine: Machine, ranks: usize, command: &[&str], variables: &[(&str, &str)]) -> Box<Placement> {
    placed(&Request { command: command.iter().map(OsString::from).collect(), ..machine.request(ranks, "", variables) })
        .unwrap()
}

fn refusal(variables: &[(&str, &str)]) -> String {
    placed(&four_gpus().request(1, "", variables)).unwrap_err().to_string()
}

#[test]
fn the_users_thread_count_stays_unless_an_option_asks() {
    let of = |options, count| with(two_sockets(), 1, options, &[("OMP_NUM_THREADS", count)]);
    assert_eq!((of("", "3,2").values("OMP_NUM_THREADS"), of("", "3,2").ranks()[0].threads), (vec!["-".into()], 3));
    assert_eq!(of("", "").values("OMP_NUM_THREADS"), ["8"]);
    assert_eq!(of("auto,threads=5", "3").values("OMP_NUM_THREADS"), ["5"]);
    assert!(of("", "64").has_note("OMP_NUM_THREADS asks for 64 threads"));
}

#[test]
fn a_launcher_gets_nothing_that_its_workers_would_each_inherit() {
    for command in [&["/usr/bin/mpirun.openmpi", "app"][..], &["python3.11", "-m", "torch.distributed.run"]] {
        let placement = running(two_sockets(), 1, command, &[("CPU_CONFIG", "kokkos")]);
        assert!(
            ["OMP_NUM_THREADS", "OMP_PLACES", "KOKKOS_NUM_THREADS"].iter().all(|name| placement.values(name) == ["-"])
        );
    }
}

#[test]
fn pinning_never_goes_beside_the_users() {
    assert_eq!(two_sockets().plan(1, "openmp,smt=on").values("OMP_PLACES"), ["threads"]);
    assert_eq!(with(two_sockets(), 1, "openmp", &[("GOMP_CPU_AFFINITY", "0-3")]).values("OMP_PROC_BIND"), ["-"]);
}

#[test]
fn our_xla_flag_goes_first_and_the_users_count_wins() {
    let of = |options, flags| with(two_sockets(), 2, options, &[("XLA_FLAGS", flags)]).values("XLA_FLAGS").remove(0);
    assert_eq!(of("", "--a  --b='x  y'"), "--xla_force_host_platform_device_count=4 --a  --b='x  y'");
    assert_eq!(of("", "--a --xla_force_host_platform_device_count=9"), "-");
    assert_eq!(
        of("auto,xla=2", "--xla_force_host_platform_device_count=9 --a"),
        "--xla_force_host_platform_device_count=2 --a"
    );
    assert_eq!(of("auto,xla=2", "flags.txt"), "-");
}

#[test]
fn bytes_that_are_not_utf8_pass_through_xla_flags() {
    let mut request = two_sockets().request(1, "auto,xla=1", &[]);
    request.environ.set("XLA_FLAGS", Some(&OsString::from_vec(b"--dump=\xff".to_vec())));
    let flags =
        placed(&request).unwrap().variables(0).into_iter().find(|variable| variable.name == "XLA_FLAGS").unwrap();
    assert_eq!(flags.value.unwrap().into_vec(), b"--xla_force_host_platform_device_count=1 --dump=\xff");
}

#[test]
fn presets() {
    assert_eq!(two_sockets().plan(1, "jax").values("JAX_PLATFORMS"), ["cpu"]);
    assert_eq!(four_gpus().plan(1, "jax").values("JAX_PLATFORMS"), ["-"]);
    assert_eq!(two_sockets().plan(2, "kokkos").values("KOKKOS_NUM_THREADS"), ["4", "4"]);
    assert_eq!(four_gpus().plan(2, "pytorch").values("CUDA_VISIBLE_DEVICES"), ["0,2,1,3", "0,2,1,3"]);
    assert_eq!(four_gpus().plan(2, "pytorch").values("JAX_LOCAL_DEVICE_IDS"), ["0,2", "1,3"]);
}

#[test]
fn cuda_entries_keep_their_form() {
    let of = |list| with(four_gpus(), 2, "", &[("CUDA_VISIBLE_DEVICES", list)]);
    assert_eq!(of("GPU-3ab,GPU-0").values("CUDA_VISIBLE_DEVICES"), ["GPU-3ab", "GPU-0"]);
    assert_eq!(of("GPU-3ab,GPU-0").cpu_lists(), ["4-7", "0-3"]);
    assert_eq!(of("MIG-GPU-2abc-def/1/0,MIG-1234").gpu_lists(), ["2", "MIG-1234"]);
    assert!(of("GPU-0,MIG-1234").has_note("matches no GPU"));
    assert_eq!(of("1,-1,2").gpu_lists(), ["1", "1"]);
    assert_eq!(of("NoDevFiles").gpu_lists(), ["", ""]);
}

#[test]
fn a_list_is_read_as_cuda_reads_it() {
    for (list, shown) in
        [("1-3", "1"), ("1 2", "1"), ("1;2", "1"), ("1x,2", "1,2"), ("1,GPU-3ab", "1"), ("GPU-3ab,1", "GPU-3ab")]
    {
        let placement = with(four_gpus(), 1, "", &[("CUDA_VISIBLE_DEVICES", list)]);
        assert_eq!(placement.values("CUDA_VISIBLE_DEVICES"), [shown], "{list}");
    }
}

#[test]
fn a_rank_never_gets_a_list_of_both_uuids_and_indexes() {
    let of = |options| with(four_gpus(), 1, options, &[("CUDA_VISIBLE_DEVICES", "GPU-3ab")]);
    assert_eq!(of("auto,gpus=2+3").values("CUDA_VISIBLE_DEVICES"), ["2,3"]);
    assert_eq!(of("auto,gpus=3").values("CUDA_VISIBLE_DEVICES"), ["GPU-3ab"]);
}

#[test]
fn indexes_count_the_gpus_that_can_be_opened_whatever_their_minors() {
    let machine = four_gpus().with("proc/driver/nvidia/gpus/0000:40:00.0/information", "Device Minor: 3");
    let machine =
        machine.with("proc/driver/nvidia/gpus/0000:43:00.0/information", "Device Minor: 0").without("dev/nvidia3");
    let placement = with(machine, 2, "", &[("CUDA_VISIBLE_DEVICES", "0,2")]);
    assert_eq!(placement.gpu_lists(), ["1", "3"]);
    assert_eq!(placement.values("CUDA_VISIBLE_DEVICES"), ["0", "2"]);
}

#[test]
fn a_slurm_job_has_the_gpus_that_slurm_counts() {
    let of = |extra: &[(&str, &str)]| with(four_gpus(), 1, "", &[&[("SLURM_JOB_ID", "1")], extra].concat()).gpu_lists();
    assert_eq!(of(&[]), [""]);
    assert_eq!(of(&[("SLURM_JOB_GPUS", "1,3")]), ["1,3"]);
    assert_eq!(of(&[("SLURM_GPUS_ON_NODE", "4")]), ["0,1,2,3"]);
    assert_eq!(of(&[("CPU_CONFIG", "auto,gpus=all")]), ["0,1,2,3"]);
}

#[test]
fn where_no_list_can_go_by_rank_it_is_kept() {
    let placement = four_gpus().plan(8, "auto,visible=by-rank");
    assert!(placement.has_note("ranks share GPUs"));
    assert_eq!(placement.values("CUDA_VISIBLE_DEVICES")[0], "-");
    assert_eq!(
        with(four_gpus(), 4, "", &[("CUDA_MPS_PIPE_DIRECTORY", "/run/mps")]).values("CUDA_VISIBLE_DEVICES")[1],
        "-"
    );
    assert_eq!(four_gpus().plan(1, "auto,gpus=none").values("CUDA_VISIBLE_DEVICES"), [""]);
}

#[test]
fn amd_counts_in_kfd_order_with_integrated_graphics_and_filters_once() {
    let machine = || two_sockets().amd(0, 0x740c, &[4]).amd(1, 0x74a0, &[2, 3]).amd(0, 0x164e, &[1]);
    let placement = machine().plan(3, "");
    assert_eq!(placement.gpu_lists(), ["1", "2", "0"]);
    assert_eq!(placement.values("ROCR_VISIBLE_DEVICES"), ["1", "2", "3"]);
    let placement =
        with(machine(), 1, "", &[("ROCR_VISIBLE_DEVICES", "1,GPU-00000000000000a4"), ("HIP_VISIBLE_DEVICES", "1")]);
    assert_eq!(placement.gpu_lists(), ["0"]);
    assert_eq!(placement.values("ROCR_VISIBLE_DEVICES"), ["GPU-00000000000000a4"]);
    assert_eq!(placement.values("HIP_VISIBLE_DEVICES"), ["0"]);
}

#[test]
fn intel_tiles_in_both_hierarchies() {
    let of = |ranks, variables: &[(&str, &str)]| {
        with(two_sockets().intel(0, "i915", 2).intel(1, "xe", 2), ranks, "", variables).values("ZE_AFFINITY_MASK")
    };
    let composite = ("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
    assert_eq!(of(2, &[("ZE_AFFINITY_MASK", "")]), ["0,1", "2,3"]);
    assert_eq!(of(2, &[("ZE_AFFINITY_MASK", "3,0.1,1")]), ["1", "3"]);
    assert_eq!(of(2, &[composite]), ["0", "1"]);
    assert_eq!(of(3, &[composite, ("ZE_AFFINITY_MASK", "0.1,1")]), ["0.1", "1.0", "1.1"]);
}

#[test]
fn kokkos_settings_stand_for_our_options_and_arguments_beat_variables() {
    let variables = [("KOKKOS_NUM_THREADS", "2"), ("KOKKOS_DISABLE_WARNINGS", "yes"), ("KOKKOS_DEVICE_ID", "0")];
    let placement = running(four_gpus(), 1, &["app", "--kokkos-num-threads=3", "--kokkos-device-id=2"], &variables);
    assert_eq!((placement.values("OMP_NUM_THREADS"), placement.gpu_lists()), (vec!["3".into()], vec!["2".into()]));
    assert_eq!(placement.values("CUDA_VISIBLE_DEVICES"), ["-"]);
    assert!(placement.decision().options().quiet);
}

#[test]
fn kokkos_is_led_to_the_ranks_gpu_when_the_list_is_kept() {
    assert_eq!(four_gpus().plan(2, "auto,visible=keep").values("KOKKOS_DEVICE_ID"), ["-", "2"]);
}

#[test]
fn ctest_groups_name_gpus_by_number_or_uuid() {
    let of = |resources| {
        [
            ("CTEST_KOKKOS_DEVICE_TYPE", "gpus"),
            ("CTEST_RESOURCE_GROUP_COUNT", "1"),
            ("CTEST_RESOURCE_GROUP_0", "nics,gpus"),
            ("CTEST_RESOURCE_GROUP_0_GPUS", resources),
        ]
    };
    let placement = with(four_gpus(), 1, "", &of("id:3,slots:2;id:gpu_2ab,slots:1"));
    assert_eq!(placement.values("CUDA_VISIBLE_DEVICES"), ["3,2"]);
    assert_eq!(placement.values("KOKKOS_DEVICE_ID"), ["0"]);
    for bad in ["id:4,slots:1", "id:gpu,slots:1", "slots:1,id:2", ""] {
        assert!(refusal(&of(bad)).starts_with("CTEST_RESOURCE_GROUP_0_GPUS "), "{bad}");
    }
    assert_eq!(with(four_gpus(), 1, "", &[of("")[0], ("CTEST_RESOURCE_GROUP_COUNT", "0")]).gpu_lists(), ["0,1,2,3"]);
}

#[test]
fn a_wrong_kokkos_variable_is_named() {
    for (name, value) in [
        ("KOKKOS_DEVICE_ID", "-1"),
        ("KOKKOS_VISIBLE_DEVICES", "0,4"),
        ("KOKKOS_NUM_THREADS", "0"),
        ("KOKKOS_MAP_DEVICE_ID_BY", "near"),
    ] {
        assert!(refusal(&[(name, value)]).starts_with(name));
    }
}

#[test]
fn a_container_gets_prefixed_copies_on_request() {
    let evaluated = with(two_sockets(), 1, "auto,container=apptainer", &[("XLA_FLAGS", "--dump=$(reboot)")]);
    assert_eq!(evaluated.values("APPTAINERENV_XLA_FLAGS"), ["-"]);
    assert_eq!(
        four_gpus().plan(4, "auto,container=apptainer").values("APPTAINERENV_CUDA_VISIBLE_DEVICES"),
        ["0", "1", "2", "3"]
    );
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn any_device_list_gives_a_plan_or_names_a_variable(
        name in proptest::sample::select(vec!["CUDA_VISIBLE_DEVICES", "KOKKOS_VISIBLE_DEVICES", "CTEST_RESOURCE_GROUP_0_GPUS", "CTEST_RESOURCE_GROUP_0"]),
        value in "(id:|slots:|gpus|GPU-|MIG-|[0-9]|[-,;._/é ]){0,8}",
    ) {
        let ctest = [("CTEST_KOKKOS_DEVICE_TYPE", "gpus"), ("CTEST_RESOURCE_GROUP_COUNT", "1"), ("CTEST_RESOURCE_GROUP_0", "gpus")];
        let variables = [&[(name, value.as_str())][..], if name.starts_with("CTEST") { &ctest[..] } else { &[] }].concat();
        match placed(&four_gpus().request(1, "", &variables)) {
            Ok(placement) => proptest::prop_assert!(!placement.variables(0).is_empty()),
            Err(error) => proptest::prop_assert!(matches!(error, crate::Error::Variable { .. }), "{}", error),
        }
    }
}

#[test]
fn threads_off_sets_no_count_and_leaves_the_users() {
    let off = two_sockets().plan(2, "kokkos,threads=off");
    assert!(["OMP_NUM_THREADS", "KOKKOS_NUM_THREADS"].iter().all(|name| off.values(name) == ["-", "-"]));
    assert_eq!(with(two_sockets(), 1, "auto,threads=off", &[("OMP_NUM_THREADS", "3")]).ranks()[0].threads, 3);
}

#[test]
fn a_new_job_starts_with_the_variables_from_before_any_placement() {
    let users = [("CPU_CONFIG_FILE", "/dev/null"), ("CUDA_VISIBLE_DEVICES", "0,1,2,3"), ("CPU_CONFIG_OTHER", "1")];
    let mut environ = crate::testing::environ(&users);
    let apply = |environ: &mut crate::environ::Environ, variables: Vec<crate::env::Variable>| {
        for variable in variables {
            environ.set(&variable.name, variable.value.as_deref());
        }
    };
    for _ in 0..2 {
        let request = Request { environ: environ.clone(), ..four_gpus().request(2, "kokkos", &[]) };
        apply(&mut environ, placed(&request).unwrap().variables(1));
    }
    assert_eq!(environ.get("CUDA_VISIBLE_DEVICES").unwrap(), "3");
    let leftovers = crate::step::Step::for_client(&environ, &[], false);
    apply(&mut environ, leftovers);
    assert_eq!(environ, crate::testing::environ(&[users[0], users[2], users[1]]));
}

#[test]
fn workers_are_pinned_and_the_first_place_is_the_whole_mask() {
    let places = |options| Machine::new(1, 1, 1, 3).smt(2).plan(1, options).values("OMP_PLACES").remove(0);
    assert_eq!(places("auto,pin=workers"), "{0,1,2,3,4,5},{1,4},{2,5}");
    assert_eq!(places("auto,pin=workers,smt=on,cores=2"), "{0,1,3,4},{3},{1},{4}");
}

#[test]
fn the_count_that_pbs_sets_is_not_the_users() {
    let of = |count| with(two_sockets(), 2, "", &[("PBS_JOBID", "7"), ("NCPUS", "8"), ("OMP_NUM_THREADS", count)]);
    assert_eq!([of("8").ranks()[0].threads, of("3").ranks()[0].threads], [4, 3]);
}

#[test]
fn unequal_ranks_get_equal_counts_of_xla_devices() {
    let flags = two_sockets().plan(3, "auto,spare=share").values("XLA_FLAGS");
    assert_eq!(flags, ["--xla_force_host_platform_device_count=2"; 3]);
}

#[test]
fn isolated_cpus_get_a_note_unless_threads_are_pinned() {
    let machine = two_sockets().with("sys/devices/system/cpu/isolated", "6-7");
    assert!(machine.plan(2, "").has_note("CPUs 6-7 are isolated") && machine.plan(2, "openmp").notes().is_empty());
}

#[test]
fn a_list_for_one_rank_is_kept_and_the_ranks_still_agree_on_their_cores() {
    let of = |rank: &str, size: &str, list: &str| {
        let variables = [("MPI_LOCALRANKID", rank), ("MPI_LOCALNRANKS", size), ("CUDA_VISIBLE_DEVICES", list)];
        let placement = with(four_gpus(), 0, "", &variables);
        let own = placement.ranks().into_iter().find(|own| own.local_rank == placement.local_rank()).unwrap();
        (format!("{} {}", own.cpus, own.gpu_list()), placement.has_note("far from its GPU"))
    };
    assert_eq!(["0", "1", "2", "3"].map(|rank| of(rank, "4", rank).0), ["0-1 0", "2-3 1", "4-5 2", "6-7 3"]);
    assert_eq!(of("0", "4", "3"), ("0-1 3".into(), true));
    assert_eq!(of("1", "2", "0,1").0, "2-3 1");
}

#[test]
fn roles_have_names_and_hide_gpus_and_helpers_are_not_counted() {
    let placement = four_gpus().plan(3, "auto,visible=keep,roles=io:1x2c0g0h+rest,helpers=1,pin=on");
    assert_eq!(placement.values("CPU_CONFIG_ROLE"), ["io", "-", "-"]);
    assert_eq!(placement.values("CUDA_VISIBLE_DEVICES"), ["", "-", "-"]);
    assert_eq!(placement.values("OMP_NUM_THREADS"), ["2", "2", "2"]);
    assert_eq!(placement.values("OMP_PROC_BIND"), ["spread", "close", "close"]);
    assert_eq!(four_gpus().plan(8, "auto,order=block").gpu_lists().concat(), "00112233");
    let refusal = |options: &str| placed(&four_gpus().request(3, options, &[])).unwrap_err().to_string();
    assert!(refusal("auto,roles=2x1c").contains("for 2 ranks, but this node has 3"));
    assert!(
        ["rest+rest", "3x2", "3x1c1c", "a b:3", "0"]
            .iter()
            .all(|roles| refusal(&format!("auto,roles={roles}")).contains("roles: "))
    );
}

#[test]
fn pytorch_is_told_ranks_that_agree_with_the_gpus_that_it_sees() {
    let of = |options, name| four_gpus().plan(8, options).values(name).concat();
    assert_eq!([of("pytorch", "RANK"), of("pytorch", "WORLD_SIZE")], ["01234567", "88888888"]);
    assert_eq!([of("pytorch", "LOCAL_RANK"), of("pytorch,visible=own", "LOCAL_RANK")], ["01230123", "00000000"]);
    let mpi =
        [("MPI_LOCALRANKID", "1"), ("MPI_LOCALNRANKS", "2"), ("PMI_RANK", "5"), ("PMI_SIZE", "6"), ("WORLD_SIZE", "9")];
    let under_mpi = |variables: &[_], name| with(four_gpus(), 0, "pytorch", variables).values(name).remove(1);
    assert_eq!([under_mpi(&mpi, "RANK"), under_mpi(&mpi, "WORLD_SIZE"), under_mpi(&mpi[..2], "RANK")], ["5", "-", "-"]);
}
