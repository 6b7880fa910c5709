//! `launch doctor` on the private Slurm, sound and spoilt.

use crate::cluster::Cluster;

#[test]
fn a_sound_node_passes_and_each_problem_has_its_fix() {
    let cluster = Cluster::new();
    // Works on a copy of the configuration.
    let after = |change: &str| {
        let copy =
            "rm -f *.conf; cp $SLURM_CONF ${SLURM_CONF%/*}/plugstack.conf .; sed -i /PlugStackConfig/d slurm.conf";
        let outcome = cluster.run(&format!("{copy}; {change}; SLURM_CONF=$PWD/slurm.conf launch doctor --node n1"));
        (outcome.status, outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let (status, text) = after("true");
    assert!(
        status == 0 && text.contains("works with the installed Slurm") && text.contains("sysfs and CPUID agree"),
        "{text}"
    );
    for (change, fix) in [
        (": >plugstack.conf", "add the line `optional cpu_config.so`"),
        ("echo 'include more*.conf' >>plugstack.conf; echo 'required /x/spank_pyxis.so' >more.conf", "move the line"),
        ("sed -i s,cpu_config.so,cpu_config_other_release.so, plugstack.conf", "install the current package"),
        ("sed -i s,cpu_config.so,gone/cpu_config.so, plugstack.conf", "give its full path"),
        ("sed -i s/config.toml/missing.toml/ plugstack.conf", "missing.toml"),
        ("sed -i /TaskPlugin/d slurm.conf", "set TaskPlugin="),
        ("sed -i s/CoresPerSocket=/CoresPerSocket=9/ slurm.conf", "`slurmd -C`"),
    ] {
        let (status, text) = after(change);
        assert!(status == 1 && text.contains(fix), "{change}: {text}");
    }
    cluster.site("[[rule]]\nmatch.partition = 'Main'");
    let report: serde_json::Value = serde_json::from_str(&cluster.run("launch doctor --format json").stdout).unwrap();
    let problem = report["findings"].as_array().unwrap().iter().find(|finding| finding["status"] == "problem");
    assert_eq!(problem.unwrap()["fix"], "did you mean \"main\"?");
}
