//! Which jobs `launch summary` is asked about.

use clap::{Arg, ArgMatches};
use cpu_config::wording::quoted;
use cpu_config_monitor::report::JobName;
use cpu_config_monitor::store::names::{self, Name};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

use crate::Result;
use crate::flags::{flag, value};

pub struct Selection {
    pub job: Option<String>,
    pub name: Option<String>,
    /// Since 1970.
    since_ms: Option<u64>,
}

pub fn flags() -> [Arg; 3] {
    [
        flag("job", "ID", "Only this job, array, or task of an array such as 4700_3"),
        flag("name", "NAME", "Only the jobs of this name, Snakemake rule or Nextflow process"),
        flag(
            "since",
            "WHEN",
            "Only the jobs that ran since a date such as 2026-03-01, or in a recent period such as 7d or 12h",
        ),
    ]
}

fn moment(text: &str) -> Option<Timestamp> {
    let by_age = || ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    let by_date = || TimeZone::system().to_zoned_datetime(text.parse::<DateTime>().ok()?).ok();
    by_age().or_else(by_date).map(|moment| moment.timestamp())
}

/// In the local time zone.
pub fn date(since_1970_ms: u64) -> String {
    match Timestamp::from_millisecond(since_1970_ms as i64) {
        Ok(moment) if since_1970_ms > 0 => {
            TimeZone::system().to_datetime(moment).strftime("%Y-%m-%d %H:%M").to_string()
        }
        _ => String::new(),
    }
}

impl Selection {
    pub fn read(matches: &ArgMatches) -> Result<Self> {
        let job: Option<String> = value(matches, "job");
        if let Some(job) = job.as_ref().filter(|job| job.split('_').any(|number| number.parse::<u32>().is_err())) {
            return Err(format!(
                "--job {} is not a job id; write one such as 4711 or 4700_3, or use --name",
                quoted(job)
            )
            .into());
        }
        let since = |text: String| {
            let advice = "write a date such as 2026-03-01 or 2026-03-01T14:00, or an age such as 7d or 12h";
            moment(&text)
                .map(|moment| moment.as_millisecond().max(0) as u64)
                .ok_or(format!("--since {}: {advice}", quoted(&text)))
        };
        Ok(Self { job, name: value(matches, "name"), since_ms: value(matches, "since").map(since).transpose()? })
    }

    pub fn is_all(&self) -> bool {
        self.job.is_none() && self.name.is_none() && self.since_ms.is_none()
    }

    /// Whether a file of this name can hold a report of the job that is asked about.
    pub fn may_be_in(&self, file: &str) -> bool {
        self.job.as_ref().zip(Name::parse(file)).is_none_or(|(job, name)| name.is_of(job))
    }

    pub fn has_id(&self, job: Option<&JobName>) -> bool {
        self.job.is_none() || job.is_some_and(|job| self.may_be_in(&names::folded(&names::stem(job))))
    }

    /// `end_ms` is when the job was last seen to run.
    pub fn admits(&self, job: Option<&JobName>, end_ms: u64) -> bool {
        let has_name =
            self.name.is_none() || job.is_some_and(|job| job.name == self.name || job.kind() == self.name.as_deref());
        self.has_id(job) && has_name && self.since_ms.is_none_or(|since_ms| end_ms >= since_ms)
    }
}
