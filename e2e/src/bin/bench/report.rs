//! The figures as a Markdown table.

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};

use crate::contender::Contender;
use crate::measure::Figures;

pub fn table(results: &[(Contender, Figures)], pods: usize) -> Table {
    let baseline = results.iter().find(|(contender, _)| *contender == Contender::KubeScheduler);
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header([
        "contender",
        "time",
        "pods/s",
        "× kube-scheduler",
        "CPU a pod",
        "peak memory",
    ]);
    for (contender, Figures { elapsed, usage }) in results {
        let speedup = baseline.map(|(_, baseline)| baseline.elapsed.div_duration_f64(*elapsed));
        table.add_row([
            contender.to_string(),
            format!("{:.1} s", elapsed.as_secs_f64()),
            format!("{:.0}", pods as f64 / elapsed.as_secs_f64()),
            speedup.map_or_else(|| "-".into(), |speedup| format!("{speedup:.1}")),
            format!("{:.2} ms", usage.cpu.as_secs_f64() * 1000.0 / pods as f64),
            format!("{} MiB", usage.peak_kib / 1024),
        ]);
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}
