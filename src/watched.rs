//! What the library and the watcher agree on.

/// The name of the idle process with which a watcher tells signals apart. It is no part of the job. A `launch` that
/// holds this text can take a child over.
#[doc(hidden)]
pub const WITNESS_NAME: &str = "cpu-config-idle";
