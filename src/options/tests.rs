//! Option strings and site files, as people write them.

use proptest::prelude::*;

use super::*;
use crate::site::Site;
use crate::testing::{HDR, Machine, placed, seeded};

fn problem(text: &str) -> String {
    Site::default().option_string(text).unwrap_err().to_string()
}

fn site_problem(text: &str) -> String {
    Site::from_text(text).unwrap_err()
}

/// Plans two ranks under a site file.
fn under(site: &str, machine: &Machine, options: &str, variables: &[(&str, &str)]) -> Result<Box<crate::Placement>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, site).unwrap();
    placed(&machine.request(2, options, &[variables, &[("CPU_CONFIG_FILE", file.path().to_str().unwrap())]].concat()))
}

#[test]
fn mistakes_in_an_option_string_come_with_the_fix() {
    for (text, fix) in [
        ("auto,smtt=off", "did you mean \"smt\"?"),
        ("auto,mem=interleaved", "did you mean \"interleave\"?"),
        ("atuo", "did you mean \"auto\"?"),
        ("smt=off", "write \"auto,smt=off\""),
        ("auto,cpus=0-3,8", "write + for a comma"),
        ("auto,smt=1", "use one of auto, on, off"),
        ("auto,cores", "cores=N"),
        ("auto,cores=0", "from 1 to 65536"),
        ("auto,cpus=0-4294967295", "up to 65535"),
        ("auto,reserve=1@l4", "did you mean \"l3\"?"),
        ("auto,subset=2c+4c", "overlap"),
        ("auto,subset=2s:eff0", "only cores"),
        ("", "is empty"),
    ] {
        assert!(problem(text).contains(fix), "{text}: {}", problem(text));
    }
    assert!(problem(&format!("auto{}", ",quiet".repeat(700))).contains("limit of 4096"));
}

#[test]
fn a_site_file_as_people_save_it() {
    let machine = Machine::new(1, 1, 1, 4).smt(2);
    for text in ["smt = \"on\"\ncores = 1\n", "\u{feff}SMT = 'On'\r\ncores = \"1\"\r\n", "smt = true\ncores = 0x1"] {
        assert_eq!(under(text, &machine, "", &[]).unwrap().values("OMP_NUM_THREADS"), ["2", "2"], "{text}");
    }
}

#[test]
fn mistakes_in_a_site_file_name_the_line() {
    for (text, expected) in [
        ("\nsmtt = \"off\"", "line 2: \"smtt\" is not an option; did you mean \"smt\"?"),
        ("smt = off", "line 1: "),
        ("smt = \u{201c}off\u{201d}", "line 1: string values must be quoted, expected literal string; retype"),
        ("[[rules]]\nsmt = 'off'", "line 1: \"rules\" is not an option; did you mean \"rule\"?"),
        ("[rule]\nsmt = 'off'", "line 1: write [[rule]]"),
        ("[[rule]]\npartition = 'gpu'", "line 2: a condition goes under match"),
        (
            "[[rule]]\n\nmatch.feature = 'avx512'",
            "line 3: feature: \"avx512\" is not a known value; did you mean \"avx512f\"?",
        ),
        ("[env]\nA = 1\nsmt = 'off'", "line 3: smt is an option"),
        ("env = { 'A; rm' = 'x' }", "line 1: \"A; rm\" cannot be set"),
        ("version = 2", "line 1: this release reads version 1"),
        ("enable = 'whole'", "line 1: enable: "),
    ] {
        assert!(site_problem(text).starts_with(expected), "{text}: {}", site_problem(text));
    }
}

#[test]
fn flags_beat_the_variable_which_beats_rules_which_beat_defaults() {
    let site = "threads = 1\n[[rule]]\nmatch.partition = 'big'\nthreads = 2";
    let of = |options, variables: &[(&str, &str)]| {
        under(site, &Machine::new(1, 1, 1, 16), options, variables).unwrap().ranks()[0].threads
    };
    let (big, variable) = (("SLURM_JOB_PARTITION", "big"), ("CPU_CONFIG", "auto,threads=3"));
    assert_eq!(
        [of("", &[]), of("", &[big]), of("", &[big, variable]), of("auto,threads=4", &[big, variable])],
        [1, 2, 3, 4]
    );
    assert_eq!(of("", &[("OMP_NUM_THREADS", "5")]), 5);
}

#[test]
fn rules_match_on_the_hardware() {
    let cpuinfo = "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 17\nflags : avx2 avx512f";
    let machine = Machine::new(1, 1, 1, 8).with("proc/cpuinfo", cpuinfo).nvidia(&[0]).nic("mlx5_0", 0, 0, HDR);
    let conditions = [
        ("microarchitecture = ['zen3', 'Zen4']", true),
        ("vendor = 'intel'", false),
        ("cores = '8-16', vendor = 'amd'", true),
        ("cores = 9", false),
        ("feature = ['avx2', 'avx512f']", true),
        ("feature = ['avx2', 'amx_tile']", false),
        ("adapter = 'mellanox', rails = 1", true),
        ("adapter = ['roce', 'mellanox-edr', 'none']", false),
        ("gpu_vendor = 'nvidia'", true),
        ("gpu_vendor = 'none'", false),
    ];
    for (condition, matches) in conditions {
        let site =
            format!("[[rule]]\nname = 'it'\nmatch = {{ {condition} }}\nenv.TUNED = '{{local_rank}} of {{local_size}}'");
        let placement = under(&site, &machine, "", &[]).unwrap();
        assert_eq!(placement.decision().options().rules == ["it"], matches, "{condition}");
        assert_eq!(placement.values("TUNED")[1], if matches { "1 of 2" } else { "-" });
    }
}

#[test]
fn a_thread_count_among_the_sites_variables_is_the_one_reported() {
    let placement =
        under("env = { OMP_NUM_THREADS = '3', JULIA = '{threads}' }", &Machine::new(1, 1, 1, 8), "", &[]).unwrap();
    assert_eq!((placement.ranks()[0].threads, placement.values("OMP_NUM_THREADS")), (3, vec!["3".into(); 2]));
    assert_eq!([placement.values("JULIA"), placement.values("CPU_CONFIG_THREADS")], [["3"; 2]; 2]);
}

#[test]
fn the_sites_reserved_cores_cannot_be_taken_back() {
    let of = |options| under("reserve = [0, 1]", &Machine::new(1, 1, 1, 6), options, &[]).unwrap().cpu_lists();
    assert_eq!(of("auto,reserve=none,cpus=0-5"), ["2-3", "4-5"]);
    assert_eq!(of("auto,reserve=2-3"), ["4", "5"]);
}

#[test]
fn an_option_of_the_sites_that_does_not_fit_is_not_the_users_fault() {
    let error = under("cores = 64", &Machine::new(1, 1, 1, 4), "", &[]).unwrap_err();
    assert!(!error.is_users() && error.to_string().contains("cores=64"));
}

#[test]
fn the_example_file_loads_with_every_example_switched_on() {
    let example = include_str!("../../etc/config.toml");
    assert!(!Site::from_text(example).unwrap().may_enable(&crate::site::Submission::of_this_process(
        &crate::testing::environ(&[("SLURM_JOB_PARTITION", "gpu")])
    )));
    let lines =
        example.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    let site = Site::from_text(&lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert!(
        site.may_enable(&crate::site::Submission::of_this_process(&crate::testing::environ(&[(
            "SLURM_JOB_PARTITION",
            "gpu"
        )])))
            && site.preset("climate").is_ok()
    );
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_option_string_gives_a_plan_or_the_users_error(
        name in prop::sample::select(OPTIONS.iter().map(|info| info.name).collect::<Vec<_>>()),
        value in "(off|none|l3|intel_core|eff|[0-9]|99999999999|[sctnx]|[-+,@:&*=é ]){0,6}",
    ) {
        let machine = Machine::new(2, 1, 1, 2).smt(2).nvidia(&[0, 1]);
        match placed(&machine.request(2, &format!("auto,{name}={value}"), &[])) {
            Ok(placement) => prop_assert_eq!(placement.ranks().len(), 2),
            Err(error) => prop_assert!(error.is_users(), "{}", error),
        }
    }

    #[test]
    fn any_subset_is_part_of_the_node_or_refused(subset in ":?([*1-3]?(s|d|n|l3|ll|ti|c|t)(@[0-2])?(:eff[01])?[+]){0,3}[1-2]c") {
        match placed(&Machine::new(2, 2, 2, 2).smt(2).request(1, &format!("auto,subset={subset}"), &[])) {
            Ok(placement) => prop_assert!(placement.ranks()[0].cpus.is_subset(&placement.node().cpus)),
            Err(error) => prop_assert!(error.to_string().contains("subset: "), "{}", error),
        }
    }
}

#[test]
fn a_preset_or_variable_may_keep_a_name_that_an_option_has_since_taken() {
    let placement = under("[preset.workers]\nenv.helpers = 3", &Machine::new(1, 1, 1, 2), "workers", &[]).unwrap();
    assert_eq!(placement.values("helpers"), ["3", "3"]);
}
