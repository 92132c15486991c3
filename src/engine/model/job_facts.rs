//! What the engine is told about a DagJob's graph, and about where its tasks' inputs are.

use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::facts::NodeFacts;
use super::name::{Fingerprint, Name};
use super::resources::Amount;
use super::time::{Ending, Time};

#[derive(Clone, Debug, Default)]
pub struct JobFacts {
    /// By name. An update needs only those that have changed.
    pub stages: FxHashMap<Name, StageFacts>,
    /// The positions of the stages that have descendants with pods or reservations.
    pub above_active: FixedBitSet,
    /// The positions of the stages for whose results running tasks wait.
    pub awaited: FixedBitSet,
    /// For each shape, the longest critical path among the job's pods that are about to be made.
    pub upcoming: FxHashMap<usize, Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StageFacts {
    pub position: usize,
    /// The same for the job's stages whose pods are alike.
    pub shape: usize,
    /// The positions of the stages that this one depends on, directly or not.
    pub ancestors: Rc<FixedBitSet>,
    /// The critical path: the expected time from the start of one of its tasks to the job's end.
    pub path: Duration,
    /// An ancestor that has ready tasks waiting, which go first.
    pub held_by: Option<Name>,
    /// The tasks whose pod is to be deleted.
    pub stopping: FixedBitSet,
    /// The tasks whose inputs are not complete.
    pub lacking: FixedBitSet,
    /// The tasks of the gangs that do not have all their pods yet.
    pub in_incomplete_gangs: FixedBitSet,
}

/// A pod that runs one task after another.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerFacts {
    /// The same for the workers of one job that can take the same tasks.
    pub pool: Fingerprint,
    /// When it could give its capacity back: at the end of its present task. None before its first.
    pub ending: Option<Ending>,
    /// When its present task began, to a minute.
    pub task_start: Option<Time>,
}

/// No node is worth a wait if a pod's input is scattered over more nodes than this.
pub const MOST_INPUT_NODES: usize = 8;

/// Where a pod's inputs are, and how long it waits to run near them.
#[derive(Clone, Debug, PartialEq)]
pub struct Locality {
    /// The bytes on each node, the most first.
    pub inputs: Vec<(Name, Amount)>,
    /// How long the pod waits for the node, and then again for the rack. None waits for ever.
    pub wait: Option<Duration>,
}

/// The only nodes that a pod accepts while it waits to run near its inputs.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct LocalityScope {
    /// The label of which `names` are values. None if they are the names of nodes.
    pub rack_label: Option<Name>,
    pub names: Vec<Name>,
    /// The pod will accept more nodes after a while.
    pub will_widen: bool,
}

impl LocalityScope {
    pub fn includes(&self, name: &Name, node: &NodeFacts) -> bool {
        let own = self.rack_label.as_ref().map_or(Some(name), |key| node.label(key));
        own.is_some_and(|own| self.names.contains(own))
    }
}
