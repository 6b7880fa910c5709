//! Finds the Slurm release to build for. Slurm refuses a plugin built for another, so it is never guessed.

use std::path::PathBuf;
use std::{env, fs};

const ADVICE: &str = "install Slurm's headers (libslurm-dev or slurm-devel), point SLURM_INCLUDE_DIR at the folder that \
    holds slurm/slurm_version.h, or set SLURM_VERSION to the release that `sinfo --version` prints, such as 24.05";

/// Slurm's `SLURM_VERSION_NUMBER` for a text such as `24.05.3`.
fn from_text(text: &str) -> Option<u32> {
    let parts: Vec<u8> =
        text.trim().split('-').next()?.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    match parts[..] {
        [major, minor] => Some(u32::from_be_bytes([0, major, minor, 0])),
        [major, minor, micro] => Some(u32::from_be_bytes([0, major, minor, micro])),
        _ => None,
    }
}

fn from_header(folder: PathBuf) -> Option<u32> {
    let path = folder.join("slurm/slurm_version.h");
    let text = fs::read_to_string(&path).ok()?;
    println!("cargo::rerun-if-changed={}", path.display());
    let value = text.lines().find_map(|line| line.strip_prefix("#define SLURM_VERSION_NUMBER"))?;
    u32::from_str_radix(value.trim().trim_start_matches("0x"), 16).ok()
}

fn version() -> Result<u32, String> {
    if let Some(text) = env::var("SLURM_VERSION").ok().filter(|text| !text.is_empty()) {
        return from_text(&text).ok_or(format!("SLURM_VERSION is {text:?}; write it like 24.05 or 24.05.3"));
    }
    let usual = || vec!["/usr/include".into(), "/usr/local/include".into()];
    let folders = env::var_os("SLURM_INCLUDE_DIR").map_or_else(usual, |folder| vec![folder.into()]);
    folders
        .into_iter()
        .find_map(from_header)
        .ok_or(format!("cannot tell which Slurm release to build the plugin for; {ADVICE}"))
}

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_VERSION");
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    match version() {
        Ok(number) => println!("cargo::rustc-env=SLURM_VERSION_NUMBER={number}"),
        Err(problem) => println!("cargo::error={problem}"),
    }
    // Rust may leave thread-local destructors behind, which must outlive Slurm's dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
