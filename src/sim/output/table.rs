//! A report as text for a terminal.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use itertools::Itertools;

use super::report::{Figures, Report, Unfinished};
use super::{short_duration, title};
use crate::text::{counted, printable};

const HEADINGS: [&str; 7] =
    ["QUEUE", "FINISHED", "UNFINISHED", "MEAN WAIT", "P95 WAIT", "MAX WAIT", "PREEMPTIONS"];
const MOST_REASONS: usize = 10;

pub fn table(report: &Report) -> String {
    let Report { total, queues, .. } = report;
    let mut table = Table::new();
    let resources = total.utilisation.keys().map(|resource| title(resource).to_uppercase());
    table.load_style(presets::NOTHING);
    table.set_header(HEADINGS.map(String::from).into_iter().chain(resources).collect_vec());
    table.add_rows(queues.iter().map(|(queue, figures)| row(queue, figures)));
    table.add_row(row("TOTAL", total));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    format!("{}\n\n{}\n", table.trim_fmt(), remarks(report).join("\n"))
}

fn row(name: &str, figures: &Figures) -> Vec<String> {
    let counts = [figures.finished, figures.running + figures.waiting];
    let waits = [figures.mean_wait_seconds, figures.p95_wait_seconds, figures.max_wait_seconds];
    ([printable(name)].into_iter())
        .chain(counts.map(|count| count.to_string()))
        .chain(waits.map(seconds))
        .chain([figures.preemptions.to_string()])
        .chain(figures.utilisation.values().map(|share| format!("{:.1}%", share * 100.0)))
        .collect()
}

fn remarks(Report { duration_seconds, total, unfinished, .. }: &Report) -> Vec<String> {
    let mut lines = vec![format!("Simulated {}.", seconds(*duration_seconds))];
    if total.timed_out > 0 {
        lines.push(format!("Of the finished, {} ran into a deadline.", total.timed_out));
    }
    if total.failed > 0 {
        lines.push(format!("Of the finished, {} failed with their node.", total.failed));
    }
    if total.lost_seconds > 0.0 {
        let share = 100.0 * total.useful_seconds / (total.useful_seconds + total.lost_seconds);
        let [useful, lost] = [total.useful_seconds, total.lost_seconds].map(seconds);
        lines.push(format!(
            "Of the pods' time on nodes, {useful} was useful ({share:.1}%), and {lost} was lost."
        ));
    }
    if total.running > 0 {
        lines.push(format!(
            "Still running at the end: {}. Work with no berth.dev/run-time or deadline never ends; \
             see --default-run-time.",
            total.running
        ));
    }
    if !unfinished.is_empty() {
        lines.push("Cannot finish:".into());
        lines.extend(reasons(unfinished));
    }
    lines
}

/// One line for all that share a reason.
fn reasons(unfinished: &[Unfinished]) -> Vec<String> {
    let counts = unfinished.iter().counts_by(|work| &work.message);
    let firsts = unfinished.iter().unique_by(|work| &work.message).take(MOST_REASONS);
    let lines = firsts.map(|Unfinished { kind, namespace, name, message, .. }| {
        let others = match counts[message] - 1 {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        printable(&format!("  {kind} {namespace}/{name}{others}: {message}"))
    });
    let unshown = counts.len().checked_sub(MOST_REASONS).filter(|&count| count > 0);
    let rest = unshown.map(|count| format!("  -o json lists {}.", counted(count, "more reason")));
    lines.chain(rest).collect()
}

fn seconds(seconds: f64) -> String {
    short_duration(Duration::from_secs_f64(seconds))
}
