//! The few things that we need from slurm.conf.

use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::host::files::read_limited;
use crate::ids::LIMIT;

const USUAL_PLACES: [&str; 4] =
    ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/usr/local/etc/slurm.conf"];
const DEEPEST_INCLUDE: usize = 8;

/// slurm.conf, with the files that it includes.
#[derive(Debug)]
pub struct SlurmConf {
    path: PathBuf,
    /// The `Key=value` pairs of each line.
    lines: Vec<Vec<(String, String)>>,
}

impl SlurmConf {
    /// Reads the file that this process's own `SLURM_CONF` names, or the usual one. In slurmstepd that variable is
    /// slurmd's, never a job's.
    pub fn read() -> Result<Self> {
        let usual = || USUAL_PLACES.into_iter().find(|path| Path::new(path).exists()).unwrap_or(USUAL_PLACES[0]).into();
        Self::open(std::env::var_os("SLURM_CONF").map_or_else(usual, PathBuf::from))
    }

    /// Any file of this syntax, such as cgroup.conf.
    pub fn open(path: PathBuf) -> Result<Self> {
        let mut conf = Self { path, lines: Vec::new() };
        conf.add_file(&conf.path.clone(), 0).map(|()| conf)
    }

    fn add_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        let bytes = read_limited(File::open(path).map_err(|error| Error::read(path, error))?, path, 32)?;
        let text = String::from_utf8_lossy(&bytes);
        // Comments go first, so one may follow the backslash that continues a line.
        let mut lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default().trim_end());
        for line in lines.join("\n").replace("\\\n", "").lines() {
            let line = line.split('=').map(str::trim).join("=");
            let words: Vec<&str> = line.split_whitespace().collect();
            match words[..] {
                [keyword, name] if keyword.eq_ignore_ascii_case("include") && depth < DEEPEST_INCLUDE => {
                    let name = name.replace("%c", &self.get("ClusterName").unwrap_or_default().to_ascii_lowercase());
                    self.add_file(&self.path.with_file_name("").join(name), depth + 1)?;
                }
                _ => {
                    let pairs = words.iter().filter_map(|word| word.split_once('='));
                    self.lines
                        .push(pairs.map(|(key, value)| (key.to_owned(), value.trim_matches('"').to_owned())).collect());
                }
            }
        }
        Ok(())
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A setting of the whole cluster, such as `TaskPlugin`.
    pub fn get(&self, key: &str) -> Option<&str> {
        // The other settings on the line of a node or a partition are its own.
        let is_general =
            |line: &&Vec<(String, String)>| ["NodeName", "PartitionName"].iter().all(|key| value(line, key).is_none());
        self.lines.iter().rev().find_map(|line| value(if is_general(&line) { line } else { line.get(..1)? }, key))
    }

    /// Whether a setting is there, in any of Slurm's ways to say yes.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|word| ["yes", "up", "true", "1"].iter().any(|yes| word.eq_ignore_ascii_case(yes)))
    }

    pub fn partitions(&self) -> Vec<&str> {
        let names = self.lines.iter().filter_map(|line| value(line, "PartitionName"));
        names.filter(|name| !name.eq_ignore_ascii_case("default")).collect()
    }

    /// A setting on a node's `NodeName` line, or on a `NodeName=DEFAULT` line before it. `node` is a name or a host.
    pub fn of_node(&self, node: &str, key: &str) -> Option<&str> {
        let mut default = None;
        for line in &self.lines {
            let Some(names) = line.get(..1).and_then(|first| value(first, "NodeName")) else { continue };
            if names.eq_ignore_ascii_case("default") {
                default = value(line, key).or(default);
            } else if [Some(names), value(line, "NodeHostname")]
                .into_iter()
                .flatten()
                .any(|list| lists_host(list, node))
            {
                return value(line, key).or(default);
            }
        }
        None
    }
}

fn value<'a>(line: &'a [(String, String)], key: &str) -> Option<&'a str> {
    line.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

/// The parts of a list such as `login,rack[1-2]n[001-064]`.
fn patterns(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c: char| {
        inside = c == '[' || inside && c != ']';
        c == ',' && !inside
    })
}

pub fn lists_host(list: &str, host: &str) -> bool {
    patterns(list).any(|pattern| matches_pattern(pattern, host))
}

/// The hosts of such a list, up to a limit that no job reaches.
pub fn hosts_of(list: &str) -> Vec<String> {
    patterns(list).filter(|pattern| !pattern.is_empty()).flat_map(expanded).take(LIMIT as usize).collect()
}

fn expanded(pattern: &str) -> Vec<String> {
    let (mut hosts, mut rest) = (vec![String::new()], pattern);
    while let Some((prefix, (ranges, suffix))) =
        rest.split_once('[').and_then(|(prefix, rest)| Some((prefix, rest.split_once(']')?)))
    {
        let numbers = ranges.split(',').flat_map(|range| {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let [first, last] = [low, high].map(|digits| digits.parse::<u64>().unwrap_or(0));
            (first..=last).map(move |number| format!("{prefix}{number:0width$}", width = low.len()))
        });
        let longer = hosts.iter().flat_map(|host| numbers.clone().map(move |part| format!("{host}{part}")));
        (hosts, rest) = (longer.take(LIMIT as usize).collect(), suffix);
    }
    hosts.into_iter().map(|host| host + rest).collect()
}

fn matches_pattern(pattern: &str, host: &str) -> bool {
    let Some((prefix, (ranges, suffix))) =
        pattern.split_once('[').and_then(|(prefix, rest)| Some((prefix, rest.split_once(']')?)))
    else {
        return pattern == host;
    };
    let Some(rest) = host.strip_prefix(prefix) else { return false };
    let is_listed = |digits: &str| {
        ranges.split(',').any(|range| {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let [Ok(number), Ok(first), Ok(last)] = [digits, low, high].map(str::parse::<u64>) else { return false };
            (first..=last).contains(&number) && format!("{number:0width$}", width = low.len()) == digits
        })
    };
    (1..=rest.bytes().take_while(u8::is_ascii_digit).count())
        .any(|end| is_listed(&rest[..end]) && matches_pattern(suffix, &rest[end..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_lists() {
        let list = "login,rack[1-2]n[008-011,100],nid[100000-100003]";
        assert!(["login", "rack2n009", "rack1n100", "nid100002"].iter().all(|host| lists_host(list, host)));
        assert!(!["rack3n009", "rack1n9", "rack1n012", "log"].iter().any(|host| lists_host(list, host)));
    }

    #[test]
    fn includes_defaults_and_continued_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("slurm.conf");
        std::fs::write(&path, "slurmuser = slurm ConstrainCores= True # owner\r\nInclude nodes.conf\n").unwrap();
        let nodes =
            "NodeName=DEFAULT ThreadsPerCore=2\nNodeName=a[1-2] \\ # racks\n CpuSpecList =0-3 # \\\nNodeName=b\n";
        std::fs::write(folder.path().join("nodes.conf"), nodes).unwrap();
        let conf = SlurmConf::open(path).unwrap();
        assert_eq!((conf.get("SlurmUser"), conf.is_on("ConstrainCores")), (Some("slurm"), true));
        assert_eq!(["a2", "b"].map(|node| conf.of_node(node, "CpuSpecList")), [Some("0-3"), None]);
        assert_eq!(["b", "c"].map(|node| conf.of_node(node, "ThreadsPerCore")), [Some("2"), None]);
    }
}
