//! Periods of a simulation, written as `START/END` with both as times after its start.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::checks::duration;
use crate::api::names::annotation::MAINTENANCE;
use crate::engine::Time;
use crate::sim::fields::{DOWN, FAILING, annotation_of};
use crate::translate::maintenance;

#[derive(Clone, Copy)]
pub struct Period {
    pub start: Duration,
    /// None lasts for ever.
    pub end: Option<Duration>,
}

fn parse(text: &str) -> Result<Period, String> {
    let (start, end) = text
        .split_once('/')
        .ok_or_else(|| format!("{text:?} is not a period, such as 1h/90m or 1h/"))?;
    match (
        duration(start)?,
        Some(end).filter(|end| !end.trim().is_empty()).map(duration).transpose()?,
    ) {
        (start, Some(end)) if end <= start => Err(format!("{text:?} does not end after its start")),
        (start, end) => Ok(Period { start, end }),
    }
}

/// The periods in one of a node's annotations, between commas. An error names the annotation.
pub fn of(node: &Value, key: &str) -> Result<Vec<Period>, String> {
    let texts =
        annotation_of(node, key).into_iter().flat_map(|text| text.split(',')).map(str::trim);
    let periods = texts.filter(|text| !text.is_empty()).map(parse);
    periods.try_collect().map_err(|cause| format!("metadata.annotations.{key}: {cause}"))
}

pub fn check(node: &Value) -> Result<(), String> {
    of(node, DOWN).and(of(node, FAILING))?;
    let Some(text) = annotation_of(node, MAINTENANCE).filter(|text| !text.is_empty()) else {
        return Ok(());
    };
    if text.contains(',') {
        return Err(format!("metadata.annotations.{MAINTENANCE}: a node has only one window"));
    }
    let problem =
        if has_dated_window(node) { maintenance::parse(text).err() } else { parse(text).err() };
    problem.map_or(Ok(()), |cause| Err(format!("metadata.annotations.{MAINTENANCE}: {cause}")))
}

/// Whether a node's maintenance window is written as in a real cluster.
pub fn has_dated_window(node: &Value) -> bool {
    annotation_of(node, MAINTENANCE).is_some_and(|text| text.contains('-'))
}

/// Gives a maintenance window that is written as a period its dates.
pub fn date_window(node: &mut Value, origin: Time) {
    if let Some(Ok(Period { start, end })) = annotation_of(node, MAINTENANCE).map(parse) {
        let end = end.map(|end| (origin + end).to_string()).unwrap_or_default();
        node["metadata"]["annotations"][MAINTENANCE] = json!(format!("{}/{end}", origin + start));
    }
}
