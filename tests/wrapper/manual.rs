//! The manual says what the program does.

use super::running::examples;
use super::*;

#[test]
fn transcripts_are_what_launch_prints() {
    let mut count = 0;
    for page in [
        "README.md",
        "docs/admin.md",
        "docs/guide.md",
        "docs/placement.md",
        "docs/reference.md",
        "docs/verdict.md",
        "docs/watch.md",
    ] {
        for example in examples(page, "console")
            .iter()
            .flat_map(|block| format!("\n{block}").split("\n$ ").skip(1).map(str::to_owned).collect::<Vec<_>>())
        {
            let (command, expected) = example.split_once('\n').unwrap_or((&example, ""));
            let outcome = finish(Scratch::new().command(command).current_dir(repository()));
            assert_eq!((outcome.stdout + &outcome.stderr).trim_end(), expected.trim_end(), "{page}: {command}");
            count += 1;
        }
    }
    assert!(count >= 5);
}

#[test]
fn the_option_table_and_the_pictures_are_current() {
    let scratch = Scratch::new();
    scratch.run("launch manual . && bash -n launch.bash && grep -q -- --smt launch.bash launch.1 launch-plan.1").ok();
    let page = |name: &str| std::fs::read_to_string(repository().join("docs").join(name)).unwrap();
    assert!(page("reference.md").contains(&scratch.read("options.md")), "paste options.md from `launch manual FOLDER`");
    assert!(
        page("map.svg") == run("launch plan -n 8 --reserve 1@l3 --topology $NODE --format svg").ok().stdout,
        "draw docs/map.svg again"
    );
    assert!(
        page("verdict.svg") == run("launch summary --format svg $MACHINES/verdict-1.json").ok().stdout,
        "draw docs/verdict.svg again"
    );
}

#[test]
fn site_files_in_the_manual_load() {
    let blocks = examples("docs/admin.md", "toml");
    assert!(!blocks.is_empty());
    for block in blocks {
        finish(
            Scratch::new()
                .command("printf %s \"$TEXT\" >site; CPU_CONFIG_FILE=site launch plan --topology $NODE")
                .env("TEXT", block),
        )
        .ok();
    }
}
