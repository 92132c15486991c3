//! The annotation that announces a node's maintenance.

use super::objects::{Meta, parse_time};
use crate::api::names::annotation::MAINTENANCE;
use crate::engine::MaintenanceWindow;

/// An error names the annotation and what is wrong with it.
pub fn window(node: &Meta) -> Result<Option<MaintenanceWindow>, String> {
    let text = node.annotation(MAINTENANCE).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|cause| format!("annotation {MAINTENANCE}: {cause}"))
}

pub fn parse(text: &str) -> Result<MaintenanceWindow, String> {
    let time = |text: &str| {
        let problem = || {
            format!(
                "{text:?} is not a time with its zone, as in 2027-03-01T06:00:00Z/2027-03-01T10:00:00Z"
            )
        };
        parse_time(text).ok_or_else(problem)
    };
    let (start, end) = text.split_once('/').unwrap_or((text, ""));
    let start = time(start.trim())?;
    match Some(end.trim()).filter(|end| !end.is_empty()).map(time).transpose()? {
        Some(end) if end <= start => {
            Err(format!("its end, {end}, is not after its start, {start}"))
        }
        end => Ok(MaintenanceWindow { start, end }),
    }
}
