//! A job's stages and their dependencies, checked.

use itertools::Itertools;
use petgraph::algo::{tarjan_scc, toposort};
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use crate::api::{Edge, Stage};

#[derive(Clone, Debug)]
pub struct Graph {
    pub stages: Vec<StageNode>,
    /// Every stage after those that it needs.
    pub order: Vec<usize>,
    positions: FxHashMap<String, usize>,
}

#[derive(Clone, Debug)]
pub struct StageNode {
    pub name: String,
    pub tasks: usize,
    pub retries: u32,
    pub needs: Vec<(usize, Edge)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GraphError {
    #[error("spec.stages[{stage}].name: two stages are named {name}")]
    Duplicate { stage: usize, name: String },
    #[error("spec.stages[{stage}].needs[{need}].stage: no stage is named {name:?}")]
    UnknownStage { stage: usize, need: usize, name: String },
    #[error(
        "spec.stages[{stage}].needs[{need}].edge: OneToOne needs equal numbers of tasks, not {own} and {other}"
    )]
    UnequalTasks { stage: usize, need: usize, own: i32, other: i32 },
    #[error("spec.stages: the needs of {0} form a cycle")]
    Cycle(String),
}

impl Graph {
    pub fn new(specs: &[Stage]) -> Result<Self, GraphError> {
        let mut positions = FxHashMap::default();
        for (stage, spec) in specs.iter().enumerate() {
            if positions.insert(spec.name.clone(), stage).is_some() {
                return Err(GraphError::Duplicate { stage, name: spec.name.clone() });
            }
        }
        let mut stages = Vec::new();
        for (stage, spec) in specs.iter().enumerate() {
            let needs = spec.needs.iter().enumerate().map(|(need, facts)| {
                let unknown =
                    || GraphError::UnknownStage { stage, need, name: facts.stage.clone() };
                let parent = *positions.get(&facts.stage).ok_or_else(unknown)?;
                let (own, other) = (spec.tasks, specs[parent].tasks);
                if facts.edge == Edge::OneToOne && own != other {
                    return Err(GraphError::UnequalTasks { stage, need, own, other });
                }
                Ok((parent, facts.edge))
            });
            stages.push(StageNode {
                name: spec.name.clone(),
                tasks: spec.tasks.try_into().unwrap_or(0),
                retries: spec.retries.try_into().unwrap_or(0),
                needs: needs.try_collect()?,
            });
        }
        let order = dependency_order(&stages)?;
        Ok(Self { stages, order, positions })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }
}

fn dependency_order(stages: &[StageNode]) -> Result<Vec<usize>, GraphError> {
    let mut graph = DiGraph::<(), ()>::new();
    let ids = stages.iter().map(|_| graph.add_node(())).collect_vec();
    for (child, stage) in stages.iter().enumerate() {
        graph.extend_with_edges(stage.needs.iter().map(|&(parent, _)| (ids[parent], ids[child])));
    }
    let order = toposort(&graph, None).map_err(|cycle| {
        let knot = tarjan_scc(&graph).into_iter().find(|knot| knot.contains(&cycle.node_id()));
        let names =
            knot.into_iter().flatten().sorted().map(|id| format!("{:?}", stages[id.index()].name));
        GraphError::Cycle(names.take(10).join(", "))
    })?;
    // By depth, so that independent stages keep the order of the spec.
    let mut depths = vec![0; stages.len()];
    for stage in order.iter().map(|id| id.index()) {
        depths[stage] =
            stages[stage].needs.iter().map(|need| depths[need.0] + 1).max().unwrap_or(0);
    }
    Ok((0..stages.len()).sorted_by_key(|&stage| depths[stage]).collect())
}
