//! Who used what, from Berth's records.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::engine::{Name, Time};
use crate::translate::objects::Object;
use crate::translate::usage::{Amounts, Day, Record, daily_seconds};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum UsageBy {
    Queue,
    Namespace,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageView {
    /// The start of a day in UTC.
    pub from: String,
    pub to: String,
    pub rows: Vec<UsageRow>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    /// Of a queue, without its descendants, or of a namespace.
    pub name: Name,
    pub hours: Amounts,
    /// By date, for the days with any usage.
    pub days: BTreeMap<String, Amounts>,
}

/// Totals are kept by the day, so the period begins at the midnight before `now - since`. Only the records in
/// Berth's own namespace count.
pub fn usage(
    objects: &[Object],
    berths_namespace: &str,
    since: Duration,
    by: UsageBy,
    now: Time,
) -> UsageView {
    let records = objects.iter().filter_map(|object| match object {
        Object::Usage(own) if own.metadata.namespace == berths_namespace => Record::read(own),
        _ => None,
    });
    let (records, first) = (records.collect(), Day::of(now - since));
    let mut by_name: BTreeMap<&str, BTreeMap<Day, Amounts>> = BTreeMap::new();
    for (day, (queue, namespace), seconds) in daily_seconds(&records, first, now) {
        let name = if by == UsageBy::Queue { queue } else { namespace };
        *by_name.entry(name).or_default().entry(day).or_default() += seconds;
    }
    let in_hours = |seconds: Amounts| seconds.map(|own| (own / 3600. * 1e6).round() / 1e6);
    let rows = by_name.into_iter().map(|(name, days)| {
        let mut total = Amounts::default();
        days.values().for_each(|&seconds| total += seconds);
        let days = days.into_iter().map(|(day, seconds)| (day.date(), in_hours(seconds))).collect();
        UsageRow { name: name.into(), hours: in_hours(total), days }
    });
    UsageView { from: first.start().to_string(), to: now.to_string(), rows: rows.collect() }
}
