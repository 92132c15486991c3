//! A job's stages and their dependencies, checked. Each error begins with the path of its field.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use petgraph::algo::{tarjan_scc, toposort};
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::Condition;
use crate::api::{self, After, Edge, Stage};
use crate::engine::Name;

pub const MOST_TASKS_IN_A_STAGE: usize = 20_000;
const MOST_TASKS_IN_A_JOB: usize = 200_000;

pub struct Graph {
    pub stages: Vec<StageNode>,
    /// Every stage after those that it needs, and those with `finally` last.
    pub order: Vec<usize>,
    /// The stages whose output is lost with its node.
    pub with_local_output: Vec<usize>,
    positions: FxHashMap<Name, usize>,
}

pub struct StageNode {
    pub name: Name,
    /// Its place in [`Graph::order`].
    pub rank: usize,
    pub size: Size,
    /// The stage whose items this one's tasks get: itself, or one that it follows one to one.
    pub items_of: Option<usize>,
    pub retries: u32,
    pub needs: Vec<Need>,
    pub children: Vec<usize>,
    pub ancestors: Rc<FixedBitSet>,
    pub condition: Option<Condition>,
    /// Whether it stays closed until it is known that it runs, and with how many tasks.
    pub has_gate: bool,
    pub is_finally: bool,
    pub is_gang: bool,
    /// None if all its tasks are one gang, or it has no gangs.
    pub gang_size: Option<usize>,
    /// None if each task has a pod of its own.
    pub most_workers: Option<usize>,
    pub has_local_output: bool,
    tolerance: Tolerance,
}

/// Where a stage's number of tasks comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// The items in this stage's results.
    From(usize),
    /// As many as this stage turns out to have.
    Like(usize),
}

/// What a task needs of a parent stage in order to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    pub parent: usize,
    pub edge: Edge,
    pub after: After,
    /// The share of the parent's tasks that must have succeeded. The task reads them all.
    pub percent: usize,
}

#[derive(Clone, Copy)]
enum Tolerance {
    Count(usize),
    Percent(usize),
}

type Positions = FxHashMap<Name, usize>;

impl Graph {
    pub fn new(specs: &[Stage]) -> Result<Self, String> {
        let at = |stage: usize| move |problem: String| format!("spec.stages[{stage}].{problem}");
        let mut positions = Positions::default();
        for (stage, spec) in specs.iter().enumerate() {
            if positions.insert(Name::from(&spec.name), stage).is_some() {
                return Err(at(stage)(format!("name: two stages are named {}", spec.name)));
            }
        }
        let nodes =
            (0..specs.len()).map(|own| StageNode::new(own, specs, &positions).map_err(at(own)));
        let mut stages: Vec<_> = nodes.try_collect()?;
        let order = dependency_order(&stages)?;
        for (rank, &stage) in order.iter().enumerate() {
            let mut ancestors = FixedBitSet::with_capacity(stages.len());
            for parent in stages[stage].needs.iter().map(|need| need.parent).unique().collect_vec()
            {
                ancestors.union_with(&stages[parent].ancestors);
                ancestors.insert(parent);
                stages[parent].children.push(stage);
            }
            (stages[stage].ancestors, stages[stage].rank) = (Rc::new(ancestors), rank);
            follow_one_to_one_edges(&mut stages, stage);
        }
        let with_local_output = stages.iter().positions(|own| own.has_local_output).collect();
        let graph = Self { stages, order, with_local_output, positions };
        let mut total = 0;
        for &stage in &graph.order {
            let Some(tasks) = graph.stages[stage].fixed_size() else { continue };
            let size_of = |parent: usize| graph.stages[parent].fixed_size();
            graph.check_size(stage, tasks, total, size_of).map_err(at(stage))?;
            total += tasks;
        }
        Ok(graph)
    }

    pub fn position(&self, name: &Name) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Whether a stage may have so many tasks beside the job's `others`. An error names a field of the stage.
    pub(super) fn check_size(
        &self,
        stage: usize,
        tasks: usize,
        others: usize,
        size_of: impl Fn(usize) -> Option<usize>,
    ) -> Result<(), String> {
        let node = &self.stages[stage];
        let limits =
            [("stage", MOST_TASKS_IN_A_STAGE, tasks), ("job", MOST_TASKS_IN_A_JOB, tasks + others)];
        if let Some((whole, most, count)) = limits.into_iter().find(|(_, most, count)| count > most)
        {
            return Err(format!(
                "tasks: the limit on tasks in a {whole} is {most}, and it would have {count}"
            ));
        }
        if let Some(size) = node.gang_size.filter(|&size| !tasks.is_multiple_of(size)) {
            return Err(format!(
                "gang.size: the number of tasks, {tasks}, is not a multiple of {size}"
            ));
        }
        let unequal = node.needs.iter().enumerate().find_map(|(position, need)| {
            let other = size_of(need.parent).filter(|&other| need.is_one_to_one() && other != tasks)?;
            Some(format!("needs[{position}].edge: OneToOne needs equal numbers of tasks, not {tasks} and {other}"))
        });
        unequal.map_or(Ok(()), Err)
    }
}

impl StageNode {
    fn new(own: usize, specs: &[Stage], positions: &Positions) -> Result<Self, String> {
        let spec = &specs[own];
        let find = |name: &str, field: &str| match positions.get(&Name::from(name)) {
            None => Err(format!("{field}.stage: no stage is named {name:?}")),
            Some(&parent) if specs[parent].finally && !spec.finally => {
                Err(format!("{field}.stage: {name} has finally, so it runs after this stage"))
            }
            Some(&parent) => Ok(parent),
        };
        let needs = spec.needs.iter().enumerate().map(|(position, need)| {
            let field = format!("needs[{position}]");
            Need::new(find(&need.stage, &field)?, need, spec)
                .map_err(|problem| format!("{field}.{problem}"))
        });
        let mut needs: Vec<_> = needs.try_collect()?;
        let source =
            spec.tasks_from.as_ref().map(|from| find(&from.stage, "tasksFrom")).transpose()?;
        if let Some(source) =
            source.filter(|&source| needs.iter().all(|need| need.parent != source))
        {
            needs.push(Need::new(source, &api::Need::default(), spec)?);
        }
        let gang_size =
            spec.gang.as_ref().and_then(|gang| gang.size).map(|size| size.max(1) as usize);
        let size = match (source, &spec.items, spec.tasks) {
            (Some(source), None, 1) => Size::From(source),
            (None, Some(items), 1) => Size::Fixed(items.len() * gang_size.unwrap_or(1)),
            (None, None, tasks) => Size::Fixed(tasks.max(1) as usize),
            _ => return Err("tasks: give only one of tasks, items and tasksFrom".into()),
        };
        let parents = needs.iter().map(|need| (specs[need.parent].name.as_str(), need.parent));
        let condition = spec.when.as_ref().map(|text| Condition::new(text, &parents.collect()));
        Ok(Self {
            name: Name::from(&spec.name),
            rank: 0,
            size,
            items_of: (source.is_some() || spec.items.is_some()).then_some(own),
            retries: spec.retries.try_into().unwrap_or(0),
            condition: condition.transpose().map_err(|problem| format!("when: {problem}"))?,
            needs,
            children: Vec::new(),
            ancestors: Rc::default(),
            has_gate: spec.when.is_some() || spec.finally,
            is_finally: spec.finally,
            is_gang: spec.gang.is_some(),
            gang_size,
            most_workers: spec.workers.as_ref().map(|own| own.max.max(1) as usize),
            has_local_output: spec.output.as_ref().is_some_and(|output| output.node_local),
            tolerance: Tolerance::new(spec.tolerated_failures.as_ref())?,
        })
    }

    pub fn fixed_size(&self) -> Option<usize> {
        if let Size::Fixed(tasks) = self.size { Some(tasks) } else { None }
    }

    /// How many of so many tasks, or gangs, may fail.
    pub(super) fn tolerated_of(&self, count: usize) -> usize {
        match self.tolerance {
            Tolerance::Count(most) => most.min(count),
            Tolerance::Percent(percent) => count * percent / 100,
        }
    }
}

impl Need {
    fn new(parent: usize, need: &api::Need, stage: &Stage) -> Result<Self, String> {
        let after = need.after.unwrap_or(if stage.finally { After::End } else { After::Success });
        let percent =
            need.start_after_percent.map_or(100, |percent| percent.clamp(0, 100) as usize);
        match need.edge {
            Edge::OneToOne if percent < 100 => {
                Err("startAfterPercent: it is only for the edge All".into())
            }
            _ if percent < 100 && after != After::Success => {
                Err("startAfterPercent: it is only for after: Success".into())
            }
            edge => Ok(Self { parent, edge, after, percent }),
        }
    }

    pub fn is_one_to_one(&self) -> bool {
        self.edge == Edge::OneToOne
    }
}

impl Tolerance {
    fn new(given: Option<&IntOrString>) -> Result<Self, String> {
        let tolerance = match given {
            None => Some(Self::Count(0)),
            Some(IntOrString::Int(count)) => usize::try_from(*count).ok().map(Self::Count),
            Some(IntOrString::String(text)) => match text.trim().strip_suffix('%') {
                Some(percent) => {
                    percent.trim().parse().ok().filter(|&own| own <= 100).map(Self::Percent)
                }
                None => text.trim().parse().ok().map(Self::Count),
            },
        };
        tolerance.ok_or("toleratedFailures: it must be a whole number, such as 2, or a whole percentage, such as 10%".into())
    }
}

/// A stage that gives no number of tasks takes that of its first OneToOne parent, and its items.
fn follow_one_to_one_edges(stages: &mut [StageNode], stage: usize) {
    let parents = stages[stage].needs.iter().filter(|need| need.is_one_to_one());
    let parents = parents.map(|need| (need.parent, stages[need.parent].fixed_size())).collect_vec();
    let inherited = parents.iter().find_map(|&(parent, _)| stages[parent].items_of);
    let node = &mut stages[stage];
    if let Some(&(parent, tasks)) = parents.first().filter(|_| node.items_of.is_none()) {
        node.items_of = inherited;
        if node.size == Size::Fixed(1) {
            node.size = tasks.map_or(Size::Like(parent), Size::Fixed);
        }
    }
    // Without a gate, a stage with no tasks would succeed before the stages that it needs.
    node.has_gate |= node.fixed_size().is_none_or(|tasks| tasks == 0)
        || parents.iter().any(|(_, tasks)| tasks.is_none());
}

fn dependency_order(stages: &[StageNode]) -> Result<Vec<usize>, String> {
    let mut graph = DiGraph::<(), ()>::new();
    let ids = stages.iter().map(|_| graph.add_node(())).collect_vec();
    for (child, stage) in stages.iter().enumerate() {
        graph.extend_with_edges(stage.needs.iter().map(|need| (ids[need.parent], ids[child])));
    }
    let order = toposort(&graph, None).map_err(|cycle| {
        let component =
            tarjan_scc(&graph).into_iter().find(|component| component.contains(&cycle.node_id()));
        let names = component
            .into_iter()
            .flatten()
            .sorted()
            .map(|id| format!("{:?}", stages[id.index()].name.as_str()));
        format!("spec.stages: the needs of {} form a cycle", names.take(10).join(", "))
    })?;
    // By depth, so that independent stages keep the order of the spec.
    let mut depths = vec![0; stages.len()];
    for stage in order.iter().map(|id| id.index()) {
        depths[stage] =
            stages[stage].needs.iter().map(|need| depths[need.parent] + 1).max().unwrap_or(0);
    }
    Ok((0..stages.len())
        .sorted_by_key(|&stage| (stages[stage].is_finally, depths[stage]))
        .collect())
}
