//! A job's stages and their dependencies, checked.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use petgraph::algo::{tarjan_scc, toposort};
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use crate::api::{Edge, Stage};
use crate::engine::Name;

#[derive(Clone, Debug)]
pub struct Graph {
    pub stages: Vec<StageNode>,
    /// Every stage after those that it needs.
    pub order: Vec<usize>,
    positions: FxHashMap<Name, usize>,
}

#[derive(Clone, Debug)]
pub struct StageNode {
    pub name: Name,
    pub tasks: usize,
    pub retries: u32,
    pub needs: Vec<(usize, Need)>,
    pub ancestors: Rc<FixedBitSet>,
    pub is_gang: bool,
    pub has_local_output: bool,
}

/// What a task needs of a parent stage in order to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    OwnIndex,
    /// At least so many of the parent's tasks have succeeded. The task reads them all.
    AtLeast(usize),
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
    #[error("spec.stages[{stage}].needs[{need}].startAfterPercent: it is only for the edge All")]
    EarlyOneToOne { stage: usize, need: usize },
    #[error("spec.stages: the needs of {0} form a cycle")]
    Cycle(String),
}

impl Graph {
    pub fn new(specs: &[Stage]) -> Result<Self, GraphError> {
        let mut positions = FxHashMap::default();
        for (stage, spec) in specs.iter().enumerate() {
            if positions.insert(Name::from(&spec.name), stage).is_some() {
                return Err(GraphError::Duplicate { stage, name: spec.name.clone() });
            }
        }
        let mut stages = Vec::new();
        for (stage, spec) in specs.iter().enumerate() {
            let needs = spec.needs.iter().enumerate().map(|(need, facts)| {
                let unknown =
                    || GraphError::UnknownStage { stage, need, name: facts.stage.clone() };
                let parent = *positions.get(&Name::from(&facts.stage)).ok_or_else(unknown)?;
                let (own, other) = (spec.tasks, specs[parent].tasks);
                let percent =
                    facts.start_after_percent.map_or(100, |percent| percent.clamp(0, 100) as usize);
                match facts.edge {
                    Edge::OneToOne if own != other => {
                        Err(GraphError::UnequalTasks { stage, need, own, other })
                    }
                    Edge::OneToOne if percent < 100 => {
                        Err(GraphError::EarlyOneToOne { stage, need })
                    }
                    Edge::OneToOne => Ok((parent, Need::OwnIndex)),
                    Edge::All => {
                        Ok((parent, Need::AtLeast((other.max(0) as usize * percent).div_ceil(100))))
                    }
                }
            });
            stages.push(StageNode {
                name: Name::from(&spec.name),
                tasks: spec.tasks.try_into().unwrap_or(0),
                retries: spec.retries.try_into().unwrap_or(0),
                needs: needs.try_collect()?,
                ancestors: Rc::default(),
                is_gang: spec.gang.is_some(),
                has_local_output: spec.output.as_ref().is_some_and(|output| output.node_local),
            });
        }
        let order = dependency_order(&stages)?;
        for &stage in &order {
            let mut ancestors = FixedBitSet::with_capacity(stages.len());
            for &(parent, _) in &stages[stage].needs {
                ancestors.union_with(&stages[parent].ancestors);
                ancestors.insert(parent);
            }
            stages[stage].ancestors = Rc::new(ancestors);
        }
        Ok(Self { stages, order, positions })
    }

    pub fn position(&self, name: &Name) -> Option<usize> {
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
        let component =
            tarjan_scc(&graph).into_iter().find(|component| component.contains(&cycle.node_id()));
        let names = component
            .into_iter()
            .flatten()
            .sorted()
            .map(|id| format!("{:?}", stages[id.index()].name.as_str()));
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
