//! `berth queues` and `berth groups`.

use anyhow::Result;
use itertools::Itertools;

use super::connection::Connection;
use super::output::{Output, note, table};
use crate::api::ResourceList;
use crate::inspect::{self, Figure, GroupView, QueueView, Usage};
use crate::kubernetes::Forbidden;
use crate::translate::objects::{Kind, Object};

#[derive(clap::Args)]
pub struct Groups {
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

#[tokio::main(flavor = "current_thread")]
pub async fn queues(connection: &Connection, output: Output) -> Result<()> {
    let objects = connection.reader().await?.objects(&[Kind::Queue], "").await.map_err(|error| match error.is::<Forbidden>() {
        true => error.context("you may not read queues; `berth why` still says which limit your own work waits for"),
        false => error,
    })?;
    let queues = objects
        .iter()
        .filter_map(|object| if let Object::Queue(own) = object { Some(&**own) } else { None });
    let tree = inspect::queue_tree(queues);
    if tree.is_empty() && output.is_for_people() {
        note("there are no Queues, so all work is in the queue default, which has no limits");
        return Ok(());
    }
    output.print(&tree, |tree| queue_table(tree))
}

fn queue_table(tree: &[QueueView]) -> String {
    let rows = tree.iter().flat_map(|queue| {
        let name = format!("{}{}", "  ".repeat(queue.depth), queue.name);
        let own = [
            name,
            format!("{:?}", queue.state),
            queue.running.to_string(),
            queue.waiting.to_string(),
        ];
        let usage = queue.usage.iter().map(usage_cells).pad_using(1, |_| Default::default());
        let leads = [own].into_iter().chain(std::iter::repeat_with(Default::default));
        leads.zip(usage).map(|(lead, usage)| lead.into_iter().chain(usage).collect())
    });
    let headings = [
        "QUEUE",
        "STATE",
        "RUNNING",
        "WAITING",
        "PARTITION",
        "RESOURCE",
        "USED",
        "GUARANTEED",
        "LIMIT",
    ];
    let problems = tree.iter().flat_map(|queue| {
        queue.problems.iter().map(|problem| format!("{}: {problem}", queue.name))
    });
    let problems = problems.map(|line| format!("\n{}", crate::text::printable(&line))).join("");
    table(&headings, rows) + &problems + if problems.is_empty() { "" } else { "\n" }
}

fn usage_cells(usage: &Usage) -> [String; 5] {
    let figure =
        |figure: &Option<Figure>| figure.as_ref().map_or("-".into(), |own| own.text.clone());
    let partition = usage.partition.clone().map_or("(all)".into(), |name| name.to_string());
    [
        partition,
        usage.resource.to_string(),
        usage.used.text.clone(),
        figure(&usage.guaranteed),
        figure(&usage.limit),
    ]
}

#[tokio::main(flavor = "current_thread")]
pub async fn groups(connection: &Connection, options: Groups) -> Result<()> {
    let reader = connection.reader().await?;
    let namespace = if options.all_namespaces { "" } else { &reader.namespace };
    let groups =
        inspect::groups(&reader.objects(&[Kind::PlacementGroup, Kind::Pod], namespace).await?);
    if groups.is_empty() && options.output.is_for_people() {
        note(&format!(
            "there are no groups in {}",
            if namespace.is_empty() {
                "any namespace".into()
            } else {
                format!("namespace {namespace}")
            }
        ));
        return Ok(());
    }
    let skipped = usize::from(!options.all_namespaces);
    let headings =
        ["NAMESPACE", "GROUP", "QUEUE", "PHASE", "BUNDLES", "MEMBERS", "RESERVED", "IDLE"];
    options.output.print(&groups, |groups| {
        table(&headings[skipped..], groups.iter().map(|own| group_cells(own).split_off(skipped)))
    })
}

fn group_cells(group: &GroupView) -> Vec<String> {
    let amounts = |list: &ResourceList| match list.is_empty() {
        true => "-".into(),
        false => list.iter().map(|(name, amount)| format!("{name}={}", amount.0)).join(","),
    };
    vec![
        group.namespace.clone(),
        group.name.to_string(),
        group.queue.clone().unwrap_or("-".into()),
        format!("{:?}", group.phase),
        format!("{}/{}", group.bundles, group.size),
        group.members.to_string(),
        amounts(&group.reserved),
        amounts(&group.idle),
    ]
}
