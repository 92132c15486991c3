//! A run's history as figures, as text for a terminal, and as a picture.

mod chart;
mod report;
mod table;

use std::time::Duration;

pub use chart::chart;
use itertools::Itertools;
pub use report::Report;
pub use table::table;

use crate::text::printable;

/// In its two largest units, such as `3d 4h` or `1m 30s`.
pub fn short_duration(duration: Duration) -> String {
    const UNITS: [(&str, u64, u64); 4] =
        [("d", 86_400, u64::MAX), ("h", 3600, 24), ("m", 60, 60), ("s", 1, 60)];
    if duration < Duration::from_secs(60) {
        return format!("{}s", (duration.as_secs_f64() * 100.0).round() / 100.0);
    }
    let parts = UNITS.map(|(unit, size, limit)| (duration.as_secs() / size % limit, unit));
    let largest = parts.into_iter().skip_while(|part| part.0 == 0).take(2);
    largest.filter(|part| part.0 > 0).map(|(count, unit)| format!("{count}{unit}")).join(" ")
}

/// A resource's name as a heading.
fn title(resource: &str) -> String {
    if resource == "cpu" { "CPU".into() } else { printable(resource) }
}
