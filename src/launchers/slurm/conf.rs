//! The few things that we need from slurm.conf.

use std::borrow::Cow;
use std::fs::File;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::hostlist::{host_at, lists_host, position};
use crate::error::{Error, Result};
use crate::host::files::read_limited;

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
        Self::open(Self::usual_path())
    }

    /// Reads slurm.conf with only the line of one node, which is much quicker.
    pub(super) fn read_node(node: &str) -> Result<Self> {
        Self::open_with(Self::usual_path(), Some(node))
    }

    fn usual_path() -> PathBuf {
        let found = || USUAL_PLACES.into_iter().find(|path| Path::new(path).exists()).unwrap_or(USUAL_PLACES[0]).into();
        std::env::var_os("SLURM_CONF").map_or_else(found, PathBuf::from)
    }

    /// Any file of this syntax, such as cgroup.conf.
    pub fn open(path: PathBuf) -> Result<Self> {
        Self::open_with(path, None)
    }

    fn open_with(path: PathBuf, only_node: Option<&str>) -> Result<Self> {
        let mut conf = Self { path, lines: Vec::new() };
        conf.add_file(&conf.path.clone(), 0, only_node).map(|()| conf)
    }

    fn add_file(&mut self, path: &Path, depth: usize, only_node: Option<&str>) -> Result<()> {
        let bytes = read_limited(File::open(path).map_err(|error| Error::read(path, error))?, path, 32)?;
        let text = String::from_utf8_lossy(&bytes);
        for line in whole_lines(&text).filter(|line| only_node.is_none_or(|node| concerns(line, node))) {
            let line = line.split('=').map(str::trim).join("=");
            let words: Vec<&str> = line.split_whitespace().collect();
            match words[..] {
                [keyword, name] if keyword.eq_ignore_ascii_case("include") && depth < DEEPEST_INCLUDE => {
                    let name = name.replace("%c", &self.get("ClusterName").unwrap_or_default().to_ascii_lowercase());
                    self.add_file(&self.path.with_file_name("").join(name), depth + 1, only_node)?;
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

    /// A node's `NodeAddr`, or else its `NodeHostname`. Each is a list with an entry for each of the line's names.
    pub(super) fn address_of(&self, node: &str) -> Option<String> {
        let place_in = |line: &[(String, String)]| position(value(line, "NodeName")?, node);
        let (line, place) = self.lines.iter().find_map(|line| Some((line, place_in(line)?)))?;
        let addresses = value(line, "NodeAddr").or(value(line, "NodeHostname"))?;
        host_at(addresses, place).or_else(|| host_at(addresses, 0))
    }
}

/// The lines without their comments. Those go first, so one may follow the backslash that continues a line.
fn whole_lines(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    let lines = lines.map(|line| Cow::Borrowed(line.split('#').next().unwrap_or_default().trim_end()));
    lines.coalesce(|line, next| match line.strip_suffix('\\') {
        Some(start) => Ok(format!("{start}{next}").into()),
        None => Err((line, next)),
    })
}

/// Whether a line defines this node, or is needed to find the file that does.
fn concerns(line: &str, node: &str) -> bool {
    let is_gap = |c: char| c == '=' || c.is_ascii_whitespace();
    let Some((key, rest)) = line.trim_start().split_once(is_gap) else { return false };
    if key.eq_ignore_ascii_case("NodeName") {
        let names = rest.trim_start_matches(is_gap).split(is_gap).next().unwrap_or_default();
        return lists_host(names.trim_matches('"'), node);
    }
    key.eq_ignore_ascii_case("Include") || key.eq_ignore_ascii_case("ClusterName")
}

fn value<'a>(line: &'a [(String, String)], key: &str) -> Option<&'a str> {
    line.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_address_is_at_its_own_place_in_the_list() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "NodeName=a[1-2,7] NodeAddr=10.0.0.[9-11] NodeHostname=x[1-3]\nnodename = b \\\n nodehostname=y\nNodeName=c";
        std::fs::write(&file, text).unwrap();
        let address = |node: &str| SlurmConf::open_with(file.path().into(), Some(node)).unwrap().address_of(node);
        assert_eq!(["a7", "b", "c", "d"].map(address), [Some("10.0.0.11".into()), Some("y".into()), None, None]);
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
