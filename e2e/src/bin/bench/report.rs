//! The figures as a Markdown table.

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};
use itertools::Itertools;

use crate::contender::Contender;
use crate::measure::Figures;

/// Each contender has at least one run.
pub fn table(results: &[(Contender, Vec<Figures>)], pods: usize) -> Table {
    let rate = |run: &Figures| pods as f64 / run.elapsed.as_secs_f64();
    let baseline = results.iter().find(|(contender, _)| *contender == Contender::KubeScheduler);
    let baseline = baseline.map(|(_, runs)| median(&sorted(runs, rate)));
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header([
        "contender",
        "pods/s",
        "range",
        "× kube-scheduler",
        "CPU a pod",
        "peak memory",
    ]);
    for (contender, runs) in results {
        let rates = sorted(runs, rate);
        let cpu = sorted(runs, |run| run.usage.cpu.as_secs_f64() * 1000.0 / pods as f64);
        let memory = sorted(runs, |run| run.usage.peak_kib as f64 / 1024.0);
        table.add_row([
            contender.to_string(),
            format!("{:.0}", median(&rates)),
            format!("{:.0} to {:.0}", rates[0], rates[rates.len() - 1]),
            baseline.map_or_else(|| "-".into(), |rate| format!("{:.1}", median(&rates) / rate)),
            format!("{:.2} ms", median(&cpu)),
            format!("{:.0} MiB", median(&memory)),
        ]);
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

fn sorted(runs: &[Figures], figure: impl Fn(&Figures) -> f64) -> Vec<f64> {
    runs.iter().map(figure).sorted_by(f64::total_cmp).collect()
}

fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
