//! Figures and commands as the messages and the report write them.

use std::ffi::OsStr;

/// With at least three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - libm::floor(libm::log10(value))).max(0.0) as usize;
    if (1e-4..1e7).contains(&value) { format!("{value:.decimals$}") } else { format!("{value:.2e}") }
}

/// A rough length of time.
pub fn duration(seconds: f64) -> String {
    if seconds < 1000.0 { format!("{:.0} s", seconds.max(1.0)) } else { format!("{:.0} minutes", seconds / 60.0) }
}

/// A word as a shell must be given it. shlex alone would also quote every `--flag=a,b`.
pub fn for_shell(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let quoted = shlex::try_quote(&word).unwrap_or_default();
    let is_plain = matches!(shlex::try_quote(&word.replace(['=', ','], "_")), Ok(std::borrow::Cow::Borrowed(_)));
    if is_plain { word.to_string() } else { quoted.into_owned() }
}
