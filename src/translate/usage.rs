//! The records of who used what, which Berth keeps in ConfigMaps of its own namespace. A stored format.
//!
//! A record has one day's totals up to the last change, and what was held from then on. So the totals of any
//! later time follow from it, and a day on which nothing changes needs no record.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use k8s_openapi::jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::objects::{ConfigMap, Kind};
use crate::api::names::label;
use crate::engine::{Time, Usage, UsageKey, WHOLE};

pub const DAYS_KEPT: i64 = 90;
/// A day's rows are spread over so many records, so that a change rewrites only a part of them.
const PARTS: u8 = 8;
const MILLISECONDS_IN_A_DAY: i64 = 24 * 60 * 60 * 1000;
const DATA_KEY: &str = "usage.json";

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(pub i64);

impl Day {
    pub fn of(time: Time) -> Self {
        Self(time.0.div_euclid(MILLISECONDS_IN_A_DAY))
    }

    pub fn start(self) -> Time {
        Time(self.0.saturating_mul(MILLISECONDS_IN_A_DAY))
    }

    pub fn end(self) -> Time {
        Self(self.0 + 1).start()
    }

    /// Such as `2027-01-31`.
    pub fn date(self) -> String {
        TimeZone::UTC.to_datetime(self.start().rounded_up()).date().to_string()
    }
}

/// GPUs and cores, or those multiplied by a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Amounts {
    pub gpu: f64,
    pub cpu: f64,
    /// Reserved by groups, and used by no member.
    pub idle_gpu: f64,
    pub idle_cpu: f64,
}

impl Amounts {
    pub fn of(Usage { gpu, cpu, idle_gpu, idle_cpu }: Usage) -> Self {
        let [gpu, cpu, idle_gpu, idle_cpu] =
            [gpu, cpu, idle_gpu, idle_cpu].map(|own| own as f64 / WHOLE as f64);
        Self { gpu, cpu, idle_gpu, idle_cpu }
    }

    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        let [gpu, cpu, idle_gpu, idle_cpu] =
            [self.gpu, self.cpu, self.idle_gpu, self.idle_cpu].map(change);
        Self { gpu, cpu, idle_gpu, idle_cpu }
    }

    /// In seconds.
    pub fn over(self, time: Duration) -> Self {
        self.map(|amount| amount * time.as_secs_f64())
    }

    /// To three decimals.
    pub fn rounded(self) -> Self {
        self.map(|amount| (amount * 1000.).round() / 1000.)
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        self.gpu += other.gpu;
        self.cpu += other.cpu;
        self.idle_gpu += other.idle_gpu;
        self.idle_cpu += other.idle_cpu;
    }
}

/// Records of one part follow each other in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    pub part: u8,
    pub day: Day,
}

impl RecordId {
    pub fn part_for((queue, namespace): &UsageKey) -> u8 {
        queue.bytes().chain(namespace.bytes()).fold(0, u8::wrapping_add) % PARTS
    }

    pub fn name(self) -> String {
        format!("berth-usage-{}-{}", self.day.date(), self.part)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    as_of: Time,
    rows: BTreeMap<UsageKey, Row>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Row {
    /// From the start of the day to `as_of`.
    #[serde(skip_serializing_if = "Amounts::is_zero")]
    seconds: Amounts,
    /// From `as_of` on.
    #[serde(skip_serializing_if = "Amounts::is_zero")]
    held: Amounts,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    part: u8,
    /// In milliseconds since 1970.
    as_of: i64,
    /// Each with its queue and its namespace.
    rows: Vec<(UsageKey, Row)>,
}

impl Record {
    /// None for a ConfigMap that is not such a record.
    pub fn read(object: &ConfigMap) -> Option<(RecordId, Self)> {
        let Stored { part, as_of, rows } = serde_json::from_str(text_in(object)?).ok()?;
        let id = RecordId { part, day: Day::of(Time(as_of)) };
        (*object.metadata.name == id.name())
            .then(|| (id, Self { as_of: Time(as_of), rows: rows.into_iter().collect() }))
    }

    pub fn as_of(&self) -> Time {
        self.as_of
    }

    /// The rows that hold something.
    pub fn holders(&self) -> impl Iterator<Item = &UsageKey> {
        self.rows.iter().filter(|(_, row)| !row.held.is_zero()).map(|(key, _)| key)
    }

    pub fn held_by(&self, key: &UsageKey) -> Amounts {
        self.rows.get(key).map(|row| row.held).unwrap_or_default()
    }

    /// Each row's seconds on the day of `time` and up to it, if nothing has changed since the record.
    fn seconds_until(&self, day: Day, time: Time) -> impl Iterator<Item = (&UsageKey, Row)> {
        let period = time.since(self.as_of.max(day.start()));
        self.rows.iter().filter_map(move |(key, row)| {
            let mut seconds = row.held.over(period);
            if Day::of(self.as_of) == day {
                seconds += row.seconds;
            }
            Some((key, Row { seconds, held: row.held })).filter(|(_, row)| *row != Row::default())
        })
    }

    /// The record as of a later time, which may be on a later day.
    pub fn at(&self, time: Time) -> Self {
        let as_of = time.max(self.as_of);
        let rows = self.seconds_until(Day::of(as_of), as_of).map(|(key, row)| (key.clone(), row));
        Self { as_of, rows: rows.collect() }
    }

    pub fn set_held(&mut self, key: UsageKey, held: Amounts) {
        self.rows.entry(key).or_default().held = held;
    }

    pub fn text(&self, id: RecordId) -> String {
        let rounded = |row: &Row| Row { seconds: row.seconds.rounded(), held: row.held.rounded() };
        let rows = self.rows.iter().map(|(key, row)| (key.clone(), rounded(row))).collect();
        json!(Stored { part: id.part, as_of: self.as_of.0, rows }).to_string()
    }
}

pub fn text_in(object: &ConfigMap) -> Option<&String> {
    object.data.get(DATA_KEY)
}

/// With a version it is a patch, and otherwise a new ConfigMap.
pub fn manifest(id: RecordId, text: &str, version: Option<&str>) -> Value {
    let mut object = json!({
        "apiVersion": Kind::Usage.api_version(), "kind": Kind::Usage.name(),
        "metadata": {"name": id.name(), "labels": {label::USAGE: id.day.date()}},
        "data": {DATA_KEY: text},
    });
    json_patch::merge(&mut object, &json!({"metadata": {"resourceVersion": version}}));
    object
}

/// The seconds of each row on each day, from the start of `first` until now.
pub fn daily_seconds(
    records: &BTreeMap<RecordId, Record>,
    first: Day,
    now: Time,
) -> impl Iterator<Item = (Day, &UsageKey, Amounts)> {
    records.iter().flat_map(move |(id, record)| {
        let next = records.range(id..).nth(1).filter(|(next, _)| next.part == id.part);
        let last = next.map_or(Day::of(now).0, |(next, _)| next.day.0 - 1);
        (id.day.max(first).0..=last.min(Day::of(now).0)).map(Day).flat_map(move |day| {
            record
                .seconds_until(day, now.min(day.end()))
                .map(move |(key, row)| (day, key, row.seconds))
        })
    })
}
