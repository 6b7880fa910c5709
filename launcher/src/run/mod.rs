//! Running a command: as its launcher's rank, as `-n` copies, in a role or in a farm's slot.

pub mod exec;
pub mod ranks;
pub mod role;
pub mod slots;
