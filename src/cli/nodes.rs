//! `berth nodes`.

use anyhow::{Context, Result};
use itertools::Itertools;

use super::connection::Connection;
use super::output::{Output, print, table};
use crate::control::Settings;
use crate::engine::{CPU, MEMORY, Name, class_counted_by, is_accelerator};
use crate::inspect::{NodeView, Replica};
use crate::kubernetes::{suspicion, wall_time};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Options {
    /// Remove the evidence against this node, after it has been mended
    #[arg(long, value_name = "NODE", conflicts_with = "output")]
    clear: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[tokio::main(flavor = "current_thread")]
pub async fn nodes(connection: &Connection, options: Options) -> Result<()> {
    let reader = connection.reader().await?;
    if let Some(node) = options.clear {
        return print(&(suspicion::clear(reader.client, &node).await? + "\n"));
    }
    let (everything, shared_settings) = tokio::join!(reader.everything(), reader.leaders_outlook());
    let objects =
        everything?.context("to list the nodes takes read access to the whole cluster")?;
    let settings = shared_settings.map(Settings::from).unwrap_or_default();
    options.output.print(&Replica::new(objects, settings, wall_time()).nodes(), |nodes| text(nodes))
}

fn text(nodes: &[NodeView]) -> String {
    let names = nodes.iter().flat_map(|node| node.resources.keys());
    let devices = names.filter(|name| is_accelerator(name) || class_counted_by(name).is_some());
    let resources = [&*CPU, &*MEMORY].into_iter().chain(devices.sorted().dedup()).collect_vec();
    let rows = nodes.iter().map(|node| {
        let marks = [(node.is_suspect, "Suspect"), (node.maintenance.is_some(), "Maintenance")];
        let marks = marks.into_iter().filter_map(|(has_it, mark)| has_it.then_some(mark));
        let state = [node.problem.as_deref().unwrap_or("Ready")].into_iter().chain(marks).join(",");
        let lead = [&node.name, &*state, &node.partition, node.rack.as_deref().unwrap_or("-")];
        lead.into_iter()
            .map(String::from)
            .chain(resources.iter().map(|name| held_of(node, name)))
            .collect()
    });
    let titles = resources
        .iter()
        .map(|name| class_counted_by(name).unwrap_or(name).to_uppercase())
        .collect_vec();
    let headings =
        ["NODE", "STATE", "PARTITION", "RACK"].into_iter().chain(titles.iter().map(String::as_str));

    let notes = nodes.iter().flat_map(|node| {
        node.notes.iter().map(|note| printable(&format!("{}: {note}", node.name)) + "\n")
    });
    [table(&headings.collect_vec(), rows), notes.collect()]
        .into_iter()
        .filter(|part| !part.is_empty())
        .join("\n")
}

/// What pods use and groups reserve of a resource, and what the node has, such as `6/8`.
fn held_of(node: &NodeView, resource: &Name) -> String {
    let Some(own) = node.resources.get(resource) else { return "-".into() };
    let (unit, suffix) = if *resource == *MEMORY { (f64::from(1 << 30), "Gi") } else { (1., "") };
    let [held, all] = [own.used + own.reserved, own.allocatable]
        .map(|amount| (amount / unit * 10.).round() / 10.);
    format!("{held}/{all}{suffix}")
}
