//! The file of `--output`: the report as JSON, from whose trials a later run goes on.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::allocation::Allocation;
use super::arguments::Settings;
use super::line::Line;
use super::report::{Report, SCHEMA};
use super::trial::{Goal, Stage, Trial};
use crate::Result;

const LARGEST_FILE: u64 = 64 << 20;

pub struct Store {
    path: PathBuf,
    conditions: Conditions,
}

/// What must be the same for the trials of two runs to be comparable.
#[derive(PartialEq, Serialize, Deserialize)]
struct Conditions {
    command: String,
    metric: Option<String>,
    higher: bool,
    prepare: Option<String>,
    host: String,
    nodes: usize,
    cores: usize,
    gpus: usize,
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    report: &'a Report<'a>,
    conditions: &'a Conditions,
}

#[derive(Deserialize)]
struct Saved {
    schema: u32,
    conditions: Conditions,
    trials: Vec<Trial>,
}

fn with_suffix(path: &Path, suffix: impl std::fmt::Display) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{suffix}"));
    name.into()
}

/// Whether the search could have recorded this.
fn is_sound(trial: &Trial) -> bool {
    let has_pairs = !matches!(trial.stage, Stage::Pair { of: ..2, .. });
    has_pairs && trial.value().is_none_or(|value| value > 0.0) && trial.seconds > 0.0 && trial.overhead_seconds >= 0.0
}

impl Store {
    pub fn new(path: &Path, settings: &Settings, line: &Line, allocation: &Allocation) -> Result<Self> {
        if path.extension().is_some_and(|extension| extension == "svg") {
            return Err(format!(
                "--output keeps the trials as JSON; for a picture, write --format svg >{}",
                path.display()
            )
            .into());
        }
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        if is_folder {
            fs::create_dir_all(path).map_err(|error| format!("cannot make {}: {error}", path.display()))?;
        }
        let path = if is_folder { path.join("tune.json") } else { path.to_owned() };
        if path.exists() && !path.is_file() {
            return Err(format!(
                "--output needs a file that it can read again, and {} is not a regular file",
                path.display()
            )
            .into());
        }
        let conditions = Conditions {
            command: line.to_string(),
            metric: settings.metric.as_ref().map(ToString::to_string),
            higher: settings.goal == Goal::HigherMetric,
            prepare: settings.prepare.as_ref().map(|prepare| prepare.to_string_lossy().into_owned()),
            host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            nodes: allocation.nodes,
            cores: allocation.cores,
            gpus: allocation.gpus,
        };
        // A link must still lead to the file after it is replaced.
        Ok(Self { path: if path.is_symlink() { path.canonicalize().unwrap_or(path) } else { path }, conditions })
    }

    /// The trials to go on from. A file of trials under other conditions is moved aside, and any other file is refused.
    pub fn load(&self) -> Result<Vec<Trial>> {
        let name = self.path.display();
        let foreign = |why: String| {
            format!("{name} holds no trials that this launch tune can read ({why}); choose another --output")
        };
        let bytes = match fs::metadata(&self.path) {
            Ok(file) if file.len() > LARGEST_FILE => return Err(foreign("it is larger than 64 MiB".into()).into()),
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            _ => fs::read(&self.path).map_err(|error| format!("cannot read {name}: {error}"))?,
        };
        if bytes.is_empty() {
            return Ok(Vec::new());
        }
        let saved: Saved = serde_json::from_slice(&bytes).map_err(|error| foreign(error.to_string()))?;
        if saved.schema != SCHEMA {
            return Err(foreign(format!("its schema is {}", saved.schema)).into());
        }
        if !saved.trials.iter().all(is_sound) {
            return Err(foreign("one of its trials is impossible".into()).into());
        }
        if saved.trials.is_empty() {
            return Ok(Vec::new());
        }
        if saved.conditions == self.conditions {
            log::info!("tuning goes on from the {} in {name}", cpu_config::wording::count(saved.trials.len(), "trial"));
            return Ok(saved.trials);
        }
        let aside = (1..).map(|number| with_suffix(&self.path, number)).find(|path| !path.exists()).unwrap_or_default();
        fs::rename(&self.path, &aside).map_err(|error| format!("cannot move {name} aside: {error}"))?;
        log::warn!(
            "the trials in {name} are of another command, metric or node, so tuning starts afresh; they are now in {}",
            aside.display()
        );
        Ok(Vec::new())
    }

    /// Replaces the file in one step, so that a job that is killed leaves a whole one.
    pub fn save(&self, report: &Report<'_>) -> std::result::Result<(), String> {
        let new = with_suffix(&self.path, format!("{}.new", std::process::id()));
        let write = || {
            fs::write(&new, serde_json::to_string_pretty(&Written { report, conditions: &self.conditions })? + "\n")?;
            fs::rename(&new, &self.path)
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&new);
            format!("cannot write {}: {error}", self.path.display())
        })
    }
}
