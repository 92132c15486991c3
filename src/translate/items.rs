//! The items of a stage's tasks.
//!
//! Those that come from another stage's results are copied into a ConfigMap before any task starts, as one
//! JSON array. So they stay the same even if that stage runs again. A stored format.

use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::objects::ConfigMap;
use super::plan::Plan;
use super::records;
use crate::api::names::label;
use crate::engine::{Name, Text};

/// The label that names the stage, in place of the usual one by which people select its results.
const ITEMS_OF: &str = "berth.dev/items-of";
const KEY: &str = "items";
/// Linux starts no program with a variable of over 128 KiB.
const MOST_ITEM_BYTES: usize = 64 << 10;
const MOST_CHARS_QUOTED: usize = 40;

/// An error names the element.
pub fn of_spec(items: &[Value]) -> Result<Vec<Text>, String> {
    let texts =
        items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), String::from));
    let texts = texts
        .enumerate()
        .map(|(index, text)| checked(text).map_err(|problem| format!("[{index}]: it {problem}")));
    texts.collect()
}

/// Joins a stage's results, each with its task's index, into one array. An error is a clause.
pub fn join<'a>(
    stage: &str,
    results: impl Iterator<Item = (usize, &'a str)>,
) -> Result<(String, usize), String> {
    let mut elements = Vec::new();
    for (index, result) in results {
        let whose = || format!("the result of task {index} of {stage}");
        let own: Vec<&RawValue> =
            serde_json::from_str(result).map_err(|error| match result.trim() {
                "" => format!("{} is empty, and not a JSON array such as []", whose()),
                text => format!(
                    "{} is not a JSON array: {:?} ({error})",
                    whose(),
                    format!("{text:.MOST_CHARS_QUOTED$}")
                ),
            })?;
        for element in own {
            text_of(element).map_err(|problem| format!("an item in {} {problem}", whose()))?;
            elements.push(element.get());
        }
    }
    Ok((format!("[{}]", elements.iter().format(",")), elements.len()))
}

pub fn config_map(plan: &Plan, stage: usize, first_attempt: u32, array: &str) -> Value {
    let name = format!("{}.items", records::name(plan, stage, 0, first_attempt));
    let mut object = records::config_map(plan, stage, &name, first_attempt);
    let labels = json!({label::STAGE: null, ITEMS_OF: plan.spec.stages[stage].name});
    json_patch::merge(&mut object, &json!({"metadata": {"labels": labels}, "data": {KEY: array}}));
    object
}

/// The stage whose items a ConfigMap holds, and those.
pub fn read(ConfigMap { metadata, data }: &ConfigMap) -> Option<(Name, Vec<Text>)> {
    let stage = metadata.label(ITEMS_OF)?.into();
    let elements: Vec<&RawValue> = serde_json::from_str(data.get(KEY)?).ok()?;
    Some((stage, elements.into_iter().map(text_of).try_collect().ok()?))
}

/// Anything but a string keeps its text, so that no number is rounded and no key moves.
fn text_of(element: &RawValue) -> Result<Text, String> {
    match element.get() {
        string if string.starts_with('"') => {
            checked(serde_json::from_str(string).map_err(|error| format!("is not text: {error}"))?)
        }
        other => checked(other.into()),
    }
}

fn checked(text: String) -> Result<Text, String> {
    if text.contains('\0') {
        Err("has a NUL character, which no environment variable can hold".into())
    } else if text.len() > MOST_ITEM_BYTES {
        Err(format!("passes the limit of {} KiB for an item", MOST_ITEM_BYTES >> 10))
    } else {
        Ok(text.into())
    }
}
