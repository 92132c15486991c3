//! `berth usage`.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use regex::Regex;

use super::connection::Connection;
use super::output::{self, print, table};
use crate::inspect::{self, UsageBy, UsageRow, UsageView};
use crate::kubernetes::reader::USUAL_NAMESPACE;
use crate::kubernetes::wall_time;
use crate::text::printable;
use crate::translate::objects::Kind;
use crate::translate::usage::DAYS_KEPT;

#[derive(clap::Args)]
pub struct Options {
    /// How far back to go, up to 90d. Totals are kept by the day, so the period begins at the midnight before, in UTC
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = period)]
    since: Duration,
    /// What a row is for
    #[arg(long, value_name = "WHAT", default_value = "queue")]
    by: UsageBy,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

fn period(text: &str) -> Result<Duration> {
    let period = humantime::parse_duration(text)?;
    ensure!(
        period <= Duration::from_hours(24 * DAYS_KEPT as u64),
        "usage is kept for {DAYS_KEPT} days"
    );
    Ok(period)
}

#[tokio::main(flavor = "current_thread")]
pub async fn usage(connection: &Connection, options: Options) -> Result<()> {
    let reader = connection.reader().await?;
    let leaders = reader.leaders_outlook().await;
    let namespace = leaders
        .as_ref()
        .map(|own| own.namespace())
        .or(connection.namespace())
        .unwrap_or(USUAL_NAMESPACE);
    let records = reader.objects(&[Kind::Usage], namespace).await;
    let records = records
        .with_context(|| format!("Berth keeps usage in ConfigMaps of namespace {namespace}"))?;
    if records.is_empty() {
        output::note(&format!(
            "namespace {namespace} has no records of usage; if Berth runs in another, name it with -n"
        ));
    }
    let view = inspect::usage(&records, namespace, options.since, options.by, wall_time());
    let subject = if options.by == UsageBy::Queue { "queue" } else { "namespace" };
    let headings = [subject, "gpu-hours", "idle-gpu-hours", "cpu-hours", "idle-cpu-hours"];
    print(&match options.output {
        Format::Table => text(&view, headings),
        Format::Json => output::Format::Json.render(&view, |_| String::new())?,
        Format::Csv => csv(&view, headings)?,
    })
}

fn figures(UsageRow { hours, .. }: &UsageRow) -> [f64; 4] {
    [hours.gpu, hours.idle_gpu, hours.cpu, hours.idle_cpu]
}

fn text(view: &UsageView, headings: [&str; 5]) -> String {
    let rows = view.rows.iter().map(|row| {
        [row.name.to_string()]
            .into_iter()
            .chain(figures(row).map(|own| format!("{own:.1}")))
            .collect()
    });
    let headings = headings.map(str::to_uppercase);
    let table = table(&headings.each_ref().map(String::as_str), rows);
    format!("From {} to {}.\n\n{table}", view.from, view.to)
}

fn csv(view: &UsageView, headings: [&str; 5]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(headings)?;
    for row in &view.rows {
        writer.write_record(
            [as_text_cell(&row.name)].into_iter().chain(figures(row).map(|own| own.to_string())),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// An apostrophe keeps a spreadsheet from reading a name as a formula, a number, a date or a truth value.
fn as_text_cell(name: &str) -> String {
    static IS_CONVERTED: LazyLock<Regex> = LazyLock::new(|| {
        let months = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
        Regex::new(&format!(r"(?i)^([^a-z]|(true|false)$|({months})[a-z]*[-. ]?\d[-. \d]*$)"))
            .expect("it is valid")
    });
    let name = printable(name);
    if IS_CONVERTED.is_match(&name) { format!("'{name}") } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_a_spreadsheet_would_convert_are_marked_as_text() {
        for name in ["=1+1", "@x", "-2", "007", "1e5", "2027-01-31", "true", "mar-1", "sept2"] {
            assert_eq!(as_text_cell(name), format!("'{name}"));
        }
        for name in ["vision", "team-1", "marketing", "e5"] {
            assert_eq!(as_text_cell(name), name);
        }
    }
}
