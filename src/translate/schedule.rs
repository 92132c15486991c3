//! A CronDagJob's schedule, and the DagJobs of its runs.

use std::iter::successors;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde_json::{Value, json};

use super::objects::{Kind, Meta, parse_time};
use super::plan::Plan;
use crate::api::CronDagJobSpec;
use crate::api::names::annotation;
use crate::engine::{Key, Time};

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// Checks the whole spec. An error names the field.
    pub fn new(metadata: &Meta, spec: &CronDagJobSpec) -> Result<Self, String> {
        let schedule = Self::parse(&spec.schedule, spec.time_zone.as_deref())?;
        Plan::new(metadata, spec.job_template.spec.clone())
            .map_err(|problem| format!("spec.jobTemplate.{problem}"))?;
        Ok(schedule)
    }

    fn parse(text: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
                format!("spec.timeZone: {name:?} is not the IANA name of a time zone, such as Europe/Paris")
            })
        })?;
        if text.contains("TZ=") {
            return Err("spec.schedule: give the time zone in spec.timeZone".into());
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(text).map_err(|error| {
            let cause = error.to_string();
            format!(
                "spec.schedule: {text:?} is not in cron's five fields, such as \"30 2 * * *\": {}",
                cause.trim_end_matches('.')
            )
        })?;
        let schedule = Self { cron, zone };
        match schedule.next_after(Time::default()) {
            Some(_) => Ok(schedule),
            None => Err(format!("spec.schedule: {text:?} names a day that never comes")),
        }
    }

    pub fn next_after(&self, time: Time) -> Option<Time> {
        self.cron.find_next_occurrence(&self.zoned(time)?, false).ok().map(time_of)
    }

    /// The scheduled times after `start` and up to `end`, the latest first.
    pub fn between(&self, start: Time, end: Time) -> impl Iterator<Item = Time> {
        let before = |time, is_inclusive| {
            self.cron.find_previous_occurrence(&self.zoned(time)?, is_inclusive).ok().map(time_of)
        };
        successors(before(end, true), move |&time| before(time, false))
            .take_while(move |&time| start < time)
    }

    fn zoned(&self, time: Time) -> Option<ZonedDateTime> {
        Some(
            Timestamp::from_millisecond(time.rounded_down().0)
                .ok()?
                .to_zoned_datetime(self.zone.clone()),
        )
    }
}

fn time_of(time: ZonedDateTime) -> Time {
    Time(time.timestamp().as_millisecond())
}

/// The name follows from the time, so that the API server refuses a second run for it.
pub fn run(key: &Key, uid: &str, spec: &CronDagJobSpec, time: Time) -> Value {
    let owner = json!({
        "apiVersion": Kind::CronDagJob.api_version(), "kind": Kind::CronDagJob.name(),
        "name": key.name, "uid": uid, "controller": true,
    });
    let metadata = json!({
        "name": format!("{}-{}", key.name, time.0 / 60_000),
        "annotations": {annotation::SCHEDULED_TIME: time.to_string()},
        "ownerReferences": [owner],
    });
    let mut job = json!(spec.job_template);
    json_patch::merge(
        &mut job,
        &json!({"apiVersion": Kind::DagJob.api_version(), "kind": Kind::DagJob.name(), "metadata": metadata}),
    );
    job
}

pub fn scheduled_time(run: &Meta) -> Option<Time> {
    parse_time(run.annotation(annotation::SCHEDULED_TIME)?)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    /// Found backwards, and checked forwards.
    fn times(text: &str, zone: &str, start: &str, end: &str) -> Vec<String> {
        let schedule = Schedule::parse(text, Some(zone)).unwrap();
        let [start, end] = [start, end].map(|own| parse_time(&format!("{own}:00Z")).unwrap());
        let found = schedule.between(start, end).sorted().collect_vec();
        let forwards = successors(schedule.next_after(start), |&time| schedule.next_after(time));
        assert_eq!(found, forwards.take_while(|&time| time <= end).collect_vec());
        found.iter().map(|time| time.to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_time_that_daylight_saving_skips_or_repeats_has_one_run() {
        let spring = |text| times(text, "Europe/Paris", "2027-03-27T00:00", "2027-03-29T06:00");
        assert_eq!(spring("30 2 * * *"), ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
        assert_eq!(spring("30 2,14 * * 0"), ["03-28T01:00", "03-28T12:30"]);
        let autumn = |text| times(text, "Europe/Paris", "2027-10-30T23:00", "2027-10-31T02:45");
        assert_eq!(autumn("30 2 * * *"), ["10-31T00:30"]);
        assert_eq!(
            autumn("30 * * * *"),
            ["10-30T23:30", "10-31T00:30", "10-31T01:30", "10-31T02:30"]
        );
    }

    #[test]
    fn schedules_are_read_as_a_cron_job_reads_them() {
        let week = |text| times(text, "UTC", "2027-01-01T00:00", "2027-01-08T00:00");
        assert_eq!(week("@weekly"), ["01-03T00:00"]);
        assert_eq!(week(" 0  9 ? jan MON "), ["01-04T09:00"]);
        assert_eq!(week("0 0 2 * 2"), ["01-02T00:00", "01-05T00:00"]);
        assert_eq!(week("5/30 0 2 * *"), ["01-02T00:05", "01-02T00:35"]);
        assert_eq!(week("@midnight").len(), 7);
    }

    #[test]
    fn wrong_schedules_are_named() {
        for (text, zone, cause) in [
            ("0 0 30 2 *", None, "never comes"),
            ("0 0 0 * * *", None, "five fields"),
            ("*/0 * * * *", None, "five fields"),
            ("é * * * *", None, "five fields"),
            ("CRON_TZ=UTC 0 0 * * *", None, "spec.timeZone"),
            ("0 0 * * *", Some("Paris"), "IANA"),
        ] {
            let error = Schedule::parse(text, zone).err().unwrap();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
