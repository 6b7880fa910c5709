//! The libraries and the launcher keep the shape that docs/architecture.md describes.

use super::*;

/// In each list, a module may import only those before it.
const PLACEMENT: &str = "wording deadline ids error failure environ node faults job options plan env decide sys host discover \
    programs launchers site resolve view mps watched bind assignment step wrapper";
const MONITOR: &str = "observation sample report evidence history findings slurm conclusion verdict summary cadence watcher service \
    store recording protected frames observe live";
/// The first two are items of main.rs, which every module may use.
const LAUNCHER: &str = "Result FAILED flags output process run show watch summary tune doctor cli main";
const HISTORY: &str = "footprint peak stay gpus active spending waiting process masks programs rank ranks cpu_time crowding overheads workers sruns memory resources endings failures stalls mod";

/// The module and the code of each file below a folder, without comments or tests.
fn sources(folder: &str) -> Vec<(String, String)> {
    let root = repository().join(folder);
    let paths = glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().map(Result::unwrap);
    let files = paths.map(|path| (path.strip_prefix(&root).unwrap().display().to_string(), path));
    let is_product =
        |name: &str| !["lib.rs", "test", "properties"].iter().any(|part| name.contains(part)) || name.contains("ctest");
    let read = |(name, path): (String, std::path::PathBuf)| {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<&str> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        (name.split(['/', '.']).next().unwrap().to_owned(), code.join("\n"))
    };
    let sources: Vec<_> = files.filter(|(name, _)| is_product(name)).map(read).collect();
    assert!(!sources.is_empty(), "{folder}");
    sources
}

fn layer(layers: &str, module: &str) -> usize {
    let place = layers.split_whitespace().position(|name| name == module);
    place.unwrap_or_else(|| panic!("{module} has no place among the layers"))
}

#[test]
fn imports_run_one_way() {
    let trees = [
        ("src", "crate::", PLACEMENT),
        ("monitor/src", "crate::", MONITOR),
        ("monitor/src/history", "super::", HISTORY),
        ("launcher/src", "crate::", LAUNCHER),
    ];
    for (folder, root, layers) in trees {
        for (module, code) in sources(folder) {
            for path in code.split(root).skip(1) {
                let list = path.strip_prefix('{').map(|list| list.split('}').next().unwrap());
                let first = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                for imported in list.unwrap_or(first).split(", ") {
                    assert!(layer(layers, imported) <= layer(layers, &module), "{module} imports {imported}");
                }
            }
        }
    }
}

#[test]
fn only_a_launchers_own_module_names_its_variables() {
    for (folder, owner) in [("src", "launchers"), ("monitor/src", "slurm")] {
        for (module, code) in sources(folder).into_iter().filter(|(module, _)| module != owner) {
            let variables = ["\"SLURM", "OMPI_", "PALS_", "FLUX_", "TORCHELASTIC"];
            assert!(!variables.iter().any(|name| code.contains(name)), "{folder}/{module}");
        }
    }
}

#[test]
fn deciding_and_judging_do_no_io() {
    for (folder, layers, first_with_io) in [("src", PLACEMENT, "sys"), ("monitor/src", MONITOR, "store")] {
        for (module, code) in sources(folder) {
            let has_io = ["std::fs", "std::env", " nix::", "(nix::", "libc::"].iter().any(|part| code.contains(part));
            assert!(!has_io || layer(layers, &module) >= layer(layers, first_with_io), "{folder}/{module}");
        }
    }
}
