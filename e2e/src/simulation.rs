//! Runs `berth simulate` for the benchmarks that replay a trace.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::berth_binary;

pub fn report(objects: impl IntoIterator<Item = Value>) -> Result<Value> {
    let (file, items) = (tempfile::NamedTempFile::new()?, Value::from_iter(objects));
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
    let output =
        Command::new(berth_binary()?).args(["simulate", "-o", "json"]).arg(file.path()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub fn figure(value: &Value) -> Result<f64> {
    value.as_f64().context("the report lacks a figure")
}
