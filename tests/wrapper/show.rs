//! `launch plan`, `info` and `batch-size` in each format.

use serde_json::json;

use super::*;

const HOSTILE: &str = r#"<b>&'\"$(touch hacked)\u001b[31m"#;

/// Four sockets of 72 cores, numbered alternately so that every list is long.
fn large_machine(scratch: &Scratch) {
    let mask = |has: &dyn Fn(usize) -> bool| {
        let word = |word: usize| {
            format!("0x{:08x}", (0..32).filter(|bit| has(word * 32 + bit)).map(|bit| 1u32 << bit).sum::<u32>())
        };
        (0..9).rev().map(word).collect::<Vec<_>>().join(",")
    };
    let sockets = (0..4).map(|socket| {
        let cores: String = (socket..288).step_by(4).map(|cpu| format!("<object type='PU' cpuset='{}'/>", mask(&|other| other == cpu))).collect();
        let cpus = mask(&|cpu| cpu % 4 == socket);
        format!("<object type='Package' cpuset='{cpus}'><object type='NUMANode' os_index='{socket}' cpuset='{cpus}'/>{cores}</object>")
    });
    let text = format!("<topology><object type='Machine'>{}</object></topology>", sockets.collect::<String>());
    std::fs::write(scratch.0.path().join("large.xml"), text).unwrap();
}

#[test]
fn large_nodes_fit_80_columns() {
    let scratch = Scratch::new();
    large_machine(&scratch);
    for words in ["info", "plan -n 1 --explain", "plan -n 128", "plan -n 500"] {
        let text = scratch.run(&format!("launch {words} --topology large.xml")).ok().stdout;
        assert!(
            text.lines().all(|line| line.len() <= 80) && text.contains("socket 3") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let on_terminal = |variables: &str| {
        run(&format!("{variables} script -qec 'launch plan -n 2' /dev/null")).ok().stdout.contains("\x1b[")
    };
    assert_eq!([on_terminal("TERM=xterm"), on_terminal("TERM=xterm NO_COLOR=1")], [true, false]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    run("set -o pipefail; launch plan -n 4000 --format json | head -1").ok();
}

#[test]
fn the_json_keeps_its_shape() {
    let plan = run("GPU_DEVICE_ORDINAL=0,1 launch plan --topology $MACHINES/format-2.xml --local-rank 1 --local-size 2 --format json").json();
    assert_eq!((&plan["schema"], &plan["local_rank"], &plan["notes"]), (&json!(1), &json!(1), &json!([])));
    let rank = &plan["ranks"][1];
    assert_eq!(
        [
            &rank["cpus"],
            &rank["threads"],
            &rank["memory"],
            &rank["gpus"],
            &rank["unset"],
            &rank["env"]["ROCR_VISIBLE_DEVICES"]
        ]
        .map(Clone::clone),
        [
            json!("2-3"),
            json!(2),
            json!({"policy": "local", "nodes": "1"}),
            json!([{"index": 1, "pci": "0000:83:00.0", "partition": 0}]),
            json!(["GPU_DEVICE_ORDINAL"]),
            json!("1")
        ]
    );
    let info = run("launch info --topology $NODE --format json").json();
    assert_eq!(
        [
            &info["packages"],
            &info["cpu"]["kokkos_arch"],
            &info["gpus"][0]["kokkos_arch"],
            &info["nics"][0]["type"],
            &info["rails"]
        ]
        .map(Clone::clone),
        [
            json!(["0-31,64-95", "32-63,96-127"]),
            json!("Kokkos_ARCH_ZEN3"),
            json!("Kokkos_ARCH_AMPERE80"),
            json!("mellanox-hdr"),
            json!(2)
        ]
    );
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let scratch = Scratch::new();
    std::fs::write(scratch.0.path().join("site"), format!("env.NAME = \"{HOSTILE}\"")).unwrap();
    let evaluated = scratch
        .run(r#"eval "$(CPU_CONFIG_FILE=site launch plan --format shell)"; printf %s "$NAME"; test ! -e hacked"#)
        .ok();
    assert_eq!(evaluated.stdout, serde_json::from_str::<String>(&format!("\"{HOSTILE}\"")).unwrap());
    assert!(!scratch.run("CPU_CONFIG_FILE=site launch plan --explain").ok().stdout.contains('\x1b'));

    scratch
        .run(r"tar -xf $MACHINES/capture-1.tar && mv sys/class/infiniband/mlx5_0 $'sys/class/infiniband/<b>&\e[31m'")
        .ok();
    assert!(scratch.run("launch info --topology .").ok().stdout.contains(r"<b>&\u{1b}[31m"));
    let picture = scratch.run("launch plan -n 4 --topology . --format svg").ok().stdout;
    let picture = roxmltree::Document::parse(&picture).unwrap();
    assert!(picture.descendants().any(|node| node.is_text() && node.text() == Some(r"<b>&\u{1b}[31m")));
}

#[test]
fn the_batch_size_fills_half_of_the_ranks_l3() {
    let of = |words: &str| run(&format!("launch batch-size --topology $NODE {words}"));
    // Each core has 4 MiB.
    assert_eq!(
        ["-n 8", "-n 64", "-n 1", "-n 64 --elements 100000", "-n 8 --element-bytes 4096 --elements 128"]
            .map(|words| of(words).ok().stdout),
        ["2048\n", "256\n", "4096\n", "16\n", "32\n"]
    );
    assert_eq!(run("launch batch-size --topology $MACHINES/format-1.xml --cores 1").ok().stdout, "512\n");
    assert_eq!(["--elements 0", "--element-bytes -8"].map(|words| of(words).status), [125, 125]);
}
