//! The library keeps the shape that docs/architecture.md describes.

use super::*;

/// Each module may import only those before it.
const LAYERS: &[&str] = &[
    "wording",
    "ids",
    "error",
    "failure",
    "environ",
    "node",
    "faults",
    "job",
    "options",
    "plan",
    "env",
    "decide",
    "audit",
    "sys",
    "host",
    "discover",
    "programs",
    "launchers",
    "site",
    "resolve",
    "view",
    "watched",
    "bind",
    "assignment",
    "step",
    "wrapper",
    "observe",
    "watcher",
];

/// The module and the code of each file, without comments or tests.
fn sources() -> Vec<(String, String)> {
    let root = repository().join("src");
    let paths = glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().map(Result::unwrap);
    let files = paths.map(|path| (path.strip_prefix(&root).unwrap().display().to_string(), path));
    let is_product =
        |name: &str| !["lib.rs", "test", "properties"].iter().any(|part| name.contains(part)) || name.contains("ctest");
    let read = |(name, path): (String, std::path::PathBuf)| {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        (name.split(['/', '.']).next().unwrap().to_owned(), code.collect::<Vec<_>>().join("\n"))
    };
    files.filter(|(name, _)| is_product(name)).map(read).collect()
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|name| *name == module).unwrap_or_else(|| panic!("{module} has no place among the layers"))
}

#[test]
fn imports_run_one_way() {
    for (module, code) in sources() {
        for path in code.split("crate::").skip(1) {
            let imported = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(layer(imported) <= layer(&module), "{module} imports {imported}");
        }
    }
}

#[test]
fn only_the_launchers_name_their_variables_and_the_decision_does_no_io() {
    for (module, code) in sources() {
        let names = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        assert!(module == "launchers" || !names(&["SLURM", "OMPI_", "PALS_", "FLUX_", "TORCHELASTIC"]), "{module}");
        assert!(
            layer(&module) >= layer("sys") || !names(&["std::fs", "std::env", " nix::", "(nix::", "libc::"]),
            "{module}"
        );
    }
}
