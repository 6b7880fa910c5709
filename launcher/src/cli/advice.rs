//! What a user probably meant by a command line that cannot be parsed.

use std::ffi::OsString;

use cpu_config::options::OPTIONS;

const ONLY_FOR_PLAN: [&str; 3] = ["--topology", "--format", "--explain"];
const COUNTS_ELSEWHERE: [&str; 5] = ["-np", "--np", "--ntasks", "--nproc-per-node", "--nproc_per_node"];

/// `words` follow our name, and `is_subcommand` knows the names of the subcommands.
pub fn for_words(words: &[OsString], is_subcommand: impl Fn(&str) -> bool) -> Option<String> {
    let own = words.iter().take_while(|word| *word != "--");
    let own: Vec<String> = own.map(|word| word.to_string_lossy().into_owned()).collect();
    let flag = |word: &String| word.split('=').next().unwrap_or_default().to_owned();
    let subcommand = own.first().filter(|word| is_subcommand(word));
    let is_placing =
        |word: &&String| flag(word) == "-n" || OPTIONS.iter().any(|info| flag(word) == format!("--{}", info.name));

    if let Some(place) = own.iter().position(|word| COUNTS_ELSEWHERE.contains(&flag(word).as_str())) {
        let count = own[place].split_once('=').map(|parts| parts.1).or(own.get(place + 1).map(String::as_str));
        Some(format!("{} is another launcher's flag; write -n {}", flag(&own[place]), count.unwrap_or("N")))
    } else if subcommand.is_some_and(|name| name == "check") {
        let (word, options) = (own.iter().find(is_placing)?, own[1..].join(" "));
        Some(format!(
            "check only reports, and takes no {}; to check a placement, write launch {options} -- launch check",
            flag(word)
        ))
    } else if subcommand.is_some() {
        None
    } else if let Some(place) = own.iter().position(|word| is_subcommand(word)) {
        let others = [&own[..place], &own[place + 1..]].concat().join(" ");
        Some(format!("the subcommand comes first; write launch {} {others}", own[place]))
    } else {
        let word = own.iter().find(|word| ONLY_FOR_PLAN.contains(&flag(word).as_str()))?;
        Some(format!("{} is for showing a plan; write launch plan {}", flag(word), own.join(" ")))
    }
}
