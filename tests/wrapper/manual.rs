//! The manual says what the program does.

use super::running::examples;
use super::*;

/// The paths of the manual's pages, from the repository's root.
fn pages() -> Vec<String> {
    let names = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let in_docs = names.map(|name| format!("docs/{}", name.to_str().unwrap())).filter(|path| path.ends_with(".md"));
    in_docs.chain(["README.md".into(), "CHANGELOG.md".into()]).collect()
}

/// A page's lines, without its fenced examples.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Where the links of a page lead, apart from other sites.
fn links(page: &str) -> Vec<String> {
    let text = prose(&repository().join(page));
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.starts_with("https://")).map(str::to_owned).collect()
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        let path = repository().join(&page);
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !target.is_file() || !(anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor)) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let linked = links("README.md");
    for page in pages() {
        assert!(page == "README.md" || linked.contains(&page), "{page}");
    }
}

#[test]
fn the_readmes_plan_has_the_masks_of_the_script_that_it_replaces() {
    let script = &examples("README.md", "bash")[0];
    let masks = script.lines().find_map(|line| line.strip_prefix("MASKS=")).unwrap();
    let transcript = &examples("README.md", "console")[0];
    let plan = transcript.strip_prefix("$ ").unwrap().split(" | ").next().unwrap();
    let flags = run(&format!("{plan} --format slurm")).ok().stdout.replace("0x", "");
    assert_eq!(flags.trim_end(), format!("--cpu-bind=mask_cpu:{masks} --gpu-bind=map_gpu:0,1,2,3,4,5,6,7"));
}

#[test]
fn transcripts_are_what_launch_prints() {
    let mut count = 0;
    for page in pages() {
        for example in examples(&page, "console")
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
