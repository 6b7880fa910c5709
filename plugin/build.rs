//! How the plugin is linked.

fn main() {
    // Rust may leave thread-local destructors behind, which must outlive Slurm's dlclose.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // The `plugin_version` that we write must be our own, whatever else in the process has that name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
