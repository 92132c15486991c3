//! Usage and backlog over time as an SVG: a panel for each resource in use and one for the waiting
//! work, each with the queues stacked.

use std::time::Duration;

use itertools::Itertools;
use svg::node::element::{Group, Line, Polygon, Rectangle, Text, Title};
use svg::{Document, Node};

use super::report::ratio;
use super::{short_duration, title};
use crate::engine::{Name, Time};
use crate::sim::History;
use crate::sim::journal::State;
use crate::sim::series::Series;
use crate::text::printable;

/// Each column shows the mean over its span of time.
const COLUMNS: u32 = 400;
const PLOT_WIDTH: f64 = 800.0;
const PLOT_HEIGHT: f64 = 150.0;
const MARGIN: f64 = 60.0;
const PANEL_HEIGHT: f64 = PLOT_HEIGHT + 70.0;
const LEGEND_ROW_HEIGHT: f64 = 20.0;
const LEGEND_LETTER_WIDTH: f64 = 8.0;
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [&str; 8] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#666666"];

struct Panel {
    heading: String,
    /// For each queue, a value for each column.
    layers: Vec<Vec<f64>>,
    top: f64,
    unit: &'static str,
}

pub fn chart(history: &History) -> String {
    let busy = history.work.iter().map(|work| work.queue.clone());
    let holding = history.meter.usage.iter().filter(|(_, usage)| !usage.is_empty());
    let queues =
        busy.chain(holding.map(|(queue, _)| queue.clone())).unique().sorted().collect_vec();
    let names = queues.iter().map(|queue| printable(queue)).collect_vec();
    let resources = history.meter.resources_in_use();
    let usage = resources.into_iter().map(|resource| usage_panel(history, &queues, resource));
    let panels = usage.chain([backlog_panel(history, &queues)]).collect_vec();

    let longest_name = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let width = PLOT_WIDTH + 2.0 * MARGIN + longest_name as f64 * LEGEND_LETTER_WIDTH;
    let height =
        (panels.len() as f64 * PANEL_HEIGHT).max(MARGIN + names.len() as f64 * LEGEND_ROW_HEIGHT);
    let mut document = Document::new()
        .set("viewBox", (0, 0, width, height))
        .set("width", width)
        .set("height", height)
        .set("font-family", "sans-serif")
        .set("font-size", 12)
        .add(Title::new("Usage and backlog of each queue over time"))
        .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"));
    for (index, panel) in panels.iter().enumerate() {
        let drawn = draw(panel, &names, span(history));
        document.append(moved(drawn, MARGIN, 36.0 + index as f64 * PANEL_HEIGHT));
    }
    document.add(moved(legend(&names), MARGIN + PLOT_WIDTH + 20.0, 36.0)).to_string()
}

fn usage_panel(history: &History, queues: &[Name], resource: Name) -> Panel {
    let nothing = Series::default();
    let capacity = columns(history.meter.capacity.get(&resource).unwrap_or(&nothing), history);
    let layers = queues.iter().map(|queue| {
        let held = history.meter.usage.get(queue).and_then(|usage| usage.get(&resource));
        let held = columns(held.unwrap_or(&nothing), history);
        held.iter().zip(&capacity).map(|(&held, &all)| 100.0 * ratio(held, all)).collect()
    });
    let heading = format!("Usage of {}", title(&resource));
    Panel { heading, layers: layers.collect(), top: 100.0, unit: "%" }
}

fn backlog_panel(history: &History, queues: &[Name]) -> Panel {
    let layers =
        queues.iter().map(|queue| columns(&backlog(history, queue.clone()), history)).collect_vec();
    let stacks = (0..COLUMNS as usize).map(|x| layers.iter().map(|layer| layer[x]).sum::<f64>());
    // A multiple of four, so that the grid lines are whole numbers.
    let top = (stacks.fold(1.0, f64::max) / 4.0 - 1e-9).ceil() * 4.0;
    Panel { heading: "Backlog: work that waits".into(), layers, top, unit: "" }
}

fn backlog(history: &History, queue: Name) -> Series {
    let mut changes: Vec<(Time, i32)> = Vec::new();
    for work in history.work.iter().filter(|work| work.queue == queue) {
        changes.extend(work.waits.iter().flat_map(|wait| [(wait.start, 1), (wait.end, -1)]));
        if let State::Waiting { since } = work.state {
            changes.push((since, 1));
        }
    }
    let mut series = Series::default();
    for (time, change) in changes.into_iter().sorted() {
        series.set(time, series.last() + f64::from(change));
    }
    series
}

fn span(history: &History) -> Duration {
    history.end.since(history.start)
}

fn columns(series: &Series, history: &History) -> Vec<f64> {
    let edges = (0..=COLUMNS).map(|edge| history.start + span(history) * edge / COLUMNS);
    edges.tuple_windows().map(|(from, to)| series.mean(from, to)).collect()
}

fn draw(panel: &Panel, names: &[String], span: Duration) -> Group {
    let y_of = |value: f64| PLOT_HEIGHT * (1.0 - (value / panel.top).min(1.0));
    let mut group =
        Group::new().add(label(&panel.heading, 0.0, -12.0, "start").set("font-weight", "bold"));
    for value in (0..=4).map(|quarter| panel.top * f64::from(quarter) / 4.0) {
        let y = y_of(value);
        group.append(line((0.0, y), (PLOT_WIDTH, y)));
        group.append(label(&format!("{value}{}", panel.unit), -8.0, y + 4.0, "end"));
    }
    for time in ticks(span) {
        let x = PLOT_WIDTH * ratio(time.as_secs_f64(), span.as_secs_f64());
        group.append(line((x, 0.0), (x, PLOT_HEIGHT + 4.0)));
        group.append(label(&short_duration(time), x, PLOT_HEIGHT + 18.0, "middle"));
    }
    let outline = |heights: &[f64]| {
        let x_of = |column: usize| PLOT_WIDTH * column as f64 / f64::from(COLUMNS);
        let corners = heights.iter().enumerate().flat_map(|(column, &height)| {
            [column, column + 1].map(|edge| format!("{},{:.1}", x_of(edge), y_of(height)))
        });
        corners.collect_vec()
    };
    let mut floor = vec![0.0; COLUMNS as usize];
    for ((layer, name), colour) in panel.layers.iter().zip(names).zip(COLOURS.iter().cycle()) {
        let ceiling = floor.iter().zip(layer).map(|(floor, value)| floor + value).collect_vec();
        let points = outline(&ceiling).iter().chain(outline(&floor).iter().rev()).join(" ");
        group.append(
            Polygon::new().set("points", points).set("fill", *colour).add(Title::new(name)),
        );
        floor = ceiling;
    }
    group
}

/// At most nine round times.
fn ticks(span: Duration) -> impl Iterator<Item = Duration> {
    const SECONDS: [u64; 16] =
        [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];
    let days = (0..12).flat_map(|power| [1, 2, 5].map(|days| days * 10u64.pow(power) * 86_400));
    let step = SECONDS.into_iter().chain(days).find(|step| span.as_secs() / step < 9);
    (0..=span.as_secs()).step_by(step.unwrap_or(u64::MAX) as usize).map(Duration::from_secs)
}

fn legend(names: &[String]) -> Group {
    let mut group = Group::new();
    for (index, (name, colour)) in names.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let y = index as f64 * LEGEND_ROW_HEIGHT;
        group.append(
            Rectangle::new().set("y", y).set("width", 12).set("height", 12).set("fill", *colour),
        );
        group.append(label(name, 18.0, y + 10.0, "start"));
    }
    group
}

fn label(text: &str, x: f64, y: f64, anchor: &str) -> Text {
    Text::new(text).set("x", x).set("y", y).set("text-anchor", anchor)
}

fn line(from: (f64, f64), to: (f64, f64)) -> Line {
    let line = Line::new().set("x1", from.0).set("y1", from.1);
    line.set("x2", to.0).set("y2", to.1).set("stroke", "#dddddd")
}

fn moved(group: Group, x: f64, y: f64) -> Group {
    group.set("transform", format!("translate({x},{y})"))
}
