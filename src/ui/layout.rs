//! Where a job's stages and their edges are drawn.

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};
use serde::Serialize;

use crate::api::{After, Edge};
use crate::inspect::JobView;

/// A larger graph takes seconds to lay out, and nobody could read it.
const MOST_STAGES_AND_EDGES: usize = 400;
const HEIGHT: f64 = 56.;

#[derive(Serialize)]
pub struct Layout {
    /// In the order of the job's stages.
    boxes: Vec<Frame>,
    arrows: Vec<Arrow>,
}

#[derive(Serialize)]
struct Frame {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Arrow {
    points: Vec<[f64; 2]>,
    is_critical: bool,
    is_one_to_one: bool,
    after: After,
}

/// None if the job has no sound graph, or too large a one.
pub fn of(job: &JobView) -> Option<Layout> {
    let size = job.stages.iter().map(|stage| 1 + stage.needs.len()).sum::<usize>();
    if !job.has_sound_graph || size > MOST_STAGES_AND_EDGES {
        return None;
    }
    let mut graph =
        Graph::with_options(GraphOptions { directed: true, multigraph: true, compound: true });
    for stage in &job.stages {
        let width = f64::max(190., 30. + 8.5 * stage.name.len() as f64);
        graph.set_node(
            stage.name.clone(),
            Some(NodeLabel { width, height: HEIGHT, ..NodeLabel::default() }),
        );
    }
    for (need, stage, _) in job.edges() {
        graph.set_edge(&need.stage, &stage.name, Some(EdgeLabel::default()), None);
    }
    let options =
        LayoutOptions { rankdir: RankDir::LR, nodesep: 20., ranksep: 56., ..Default::default() };
    dagre::layout(&mut graph, Some(options));

    let boxes = job.stages.iter().map(|stage| {
        let NodeLabel { x, y, width, height, .. } = *graph.node(&stage.name)?;
        Some(Frame { x: x? - width / 2., y: y? - height / 2., width, height })
    });
    let arrows = job.edges().map(|(need, stage, is_critical)| {
        let points = graph
            .edge(&need.stage, &stage.name, None)?
            .points
            .iter()
            .map(|point| [point.x, point.y]);
        Some(Arrow {
            points: points.collect(),
            is_critical,
            is_one_to_one: need.edge == Edge::OneToOne,
            after: need.after,
        })
    });
    Some(Layout { boxes: boxes.collect::<Option<_>>()?, arrows: arrows.collect::<Option<_>>()? })
}
