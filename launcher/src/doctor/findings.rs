//! What the doctor has found, and the checks of a site's file, which the wrapper and the plugin each have.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cpu_config::discover::Topology;
use cpu_config::launchers::slurm::SlurmConf;
use cpu_config::site::Site;
use nix::sys::statvfs::{FsFlags, statvfs};
use serde::Serialize;

use crate::output::wrapped;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Advice,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    what: String,
    fix: Option<String>,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, what: impl Into<String>) {
        self.0.push(Finding { status: Status::Ok, what: what.into(), fix: None });
    }

    pub fn advice(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { status: Status::Advice, what: what.into(), fix: Some(fix.into()) });
    }

    pub fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Finding { status: Status::Problem, what: what.into(), fix: Some(fix.into()) });
    }

    pub fn site(&mut self, whose: &str, mut site: Site, conf: Option<&SlurmConf>) {
        if let Err(error) = site.check() {
            let problem = format!("{whose} configuration cannot be used: {error}");
            return self.problem(problem, "correct it; until then tasks run unplaced");
        }
        self.ok(format!("{whose} configuration can be used"));
        for folder in site.collecting_folders() {
            self.collecting(folder);
        }
        // A node that cannot be read has a finding of its own.
        for (problem, fix) in site.mistakes(&Topology::live(), conf).unwrap_or_default() {
            if self.0.iter().all(|earlier| earlier.what != problem) {
                self.problem(problem, fix);
            }
        }
    }

    /// Every user must be able to add a file, and none to remove another's.
    fn collecting(&mut self, folder: &Path) {
        let named = format!("`collect` names {}, which", folder.display());
        let is_closed = |above: &Path| above.metadata().is_ok_and(|found| found.mode() & 0o001 == 0);
        let problem = match folder.metadata() {
            _ if self.0.iter().any(|earlier| earlier.what.starts_with(&named)) => return,
            Err(error) => format!("cannot be used: {error}"),
            Ok(found) if !found.is_dir() => "is no folder".into(),
            Ok(found) if found.mode() & 0o003 != 0o003 || folder.ancestors().any(is_closed) => {
                "not every user can write to".into()
            }
            Ok(found) if found.mode() & 0o1000 == 0 => "lets users remove each other's reports".into(),
            Ok(_)
                if statvfs(folder).is_ok_and(|disk| {
                    disk.flags().contains(FsFlags::ST_RDONLY) || disk.blocks_available() == 0 && disk.blocks() > 0
                }) =>
            {
                return self.problem(format!("{named} is read-only or full"), "mount it for writing, or make room");
            }
            Ok(_) => return self.ok(format!("{named} every user can write to")),
        };
        let fix = "make it with install -d -m 3777 -g GROUP, in a place that every user can reach; GROUP may read the reports";
        self.problem(format!("{named} {problem}"), fix);
    }

    pub fn text(&self) -> String {
        let lines = |Finding { status, what, fix }: &Finding| {
            let lead = match status {
                Status::Ok => "ok       ",
                Status::Advice => "advice   ",
                Status::Problem => "PROBLEM  ",
            };
            wrapped(lead, what) + &fix.as_ref().map(|fix| wrapped("    fix: ", fix)).unwrap_or_default()
        };
        self.0.iter().map(lines).collect()
    }
}
