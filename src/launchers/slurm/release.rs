//! Slurm's releases, and those on which the plugin is known to work.

use std::fmt;

/// A release such as 24.05. Slurm loads only plugins that claim to be for its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlurmRelease(u8, u8);

/// Each release by the major number of its API, with whether the calls, items and order of hooks that we rely on have
/// been checked in it.
const RELEASES: [(u8, SlurmRelease, bool); 12] = [
    (35, SlurmRelease(20, 2), false),
    (36, SlurmRelease(20, 11), false),
    (37, SlurmRelease(21, 8), false),
    (38, SlurmRelease(22, 5), true),
    (39, SlurmRelease(23, 2), true),
    (40, SlurmRelease(23, 11), true),
    (41, SlurmRelease(24, 5), true),
    (42, SlurmRelease(24, 11), true),
    (43, SlurmRelease(25, 5), true),
    (44, SlurmRelease(25, 11), true),
    (45, SlurmRelease(26, 5), true),
    (46, SlurmRelease(26, 11), true),
];

impl SlurmRelease {
    /// The word on the plugin's line that makes it place on any release.
    pub const TRUST: &str = "trust-release";

    /// From `slurm_api_version()`. Beyond the table, Slurm is taken to keep to May and November.
    pub fn of_api(version: i64) -> Self {
        let major = (version >> 16) as u8;
        let half_years = major.saturating_sub(41);
        let later = Self(24 + half_years / 2, if half_years & 1 == 0 { 5 } else { 11 });
        RELEASES.iter().find(|row| row.0 == major).map_or(later, |row| row.1)
    }

    /// From a text such as `24.05.3`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.').map(|part| part.parse().ok());
        Some(Self(parts.next()??, parts.next()??))
    }

    /// The release as `plugin_version` has it.
    pub fn number(self) -> u32 {
        u32::from_be_bytes([0, self.0, self.1, 0])
    }

    /// Why the plugin stands aside on this release, given the arguments on its line.
    pub fn unchecked_reason(self, arguments: &[String]) -> Option<String> {
        let is_trusted =
            arguments.iter().any(|word| word == Self::TRUST) || RELEASES.iter().any(|row| row.1 == self && row.2);
        (!is_trusted).then(|| format!("this cpu-config has not been checked with Slurm {self}"))
    }
}

impl fmt::Display for SlurmRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_beyond_the_table_are_named_but_not_trusted() {
        let releases = [38, 46, 47, 48].map(|api| SlurmRelease::of_api(api << 16));
        assert_eq!(releases.map(|release| release.to_string()), ["22.05", "26.11", "27.05", "27.11"]);
        assert_eq!(releases.map(|release| release.unchecked_reason(&[]).is_some()), [false, false, true, true]);
        assert_eq!((releases[2].unchecked_reason(&["trust-release".into()]), releases[0].number()), (None, 0x16_0500));
    }
}
