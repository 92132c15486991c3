//! Keeps autoscalers from removing the nodes that hold outputs which a job still needs. No pod shows
//! such an output, so its node may look empty.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use serde_json::json;

use super::{Control, Target, Write, WriteKey};
use crate::engine::{Name, Text, remove_from};
use crate::translate::kept_node::Marks;
use crate::translate::objects::{Kind, Node};

#[derive(Default)]
pub struct KeptNodes {
    /// Every node, as last seen.
    seen: FxHashMap<Name, (Target, Marks)>,
    nodes_by_job: FxHashMap<Text, BTreeSet<Name>>,
    jobs_by_node: FxHashMap<Name, BTreeSet<Text>>,
}

impl KeptNodes {
    pub fn forget_node(&mut self, node: &Name) {
        self.seen.remove(node);
    }

    pub fn target_of(&self, node: &Name) -> Option<&Target> {
        self.seen.get(node).map(|(target, _)| target)
    }

    /// The patch applies only to the version that was seen, since an administrator may set the same
    /// annotations.
    pub fn patch(&self, node: &Name) -> Option<Write> {
        let (target, marks) = self.seen.get(node)?;
        let annotations = marks.patch(self.jobs_by_node.contains_key(node))?;
        let metadata = json!({"resourceVersion": target.version, "annotations": annotations});
        Some(Write::Patch(Kind::Node, target.key.clone(), json!({"metadata": metadata})))
    }

    pub fn jobs_on(&self, node: &Name) -> impl Iterator<Item = &Text> {
        self.jobs_by_node.get(node).into_iter().flatten()
    }
}

impl Control {
    pub(super) fn note_node_marks(&mut self, Node { metadata, .. }: &Node) {
        let (name, marks) = (Name::from(&metadata.name), Marks::read(metadata));
        self.kept_nodes.seen.insert(name.clone(), (Target::new(Kind::Node, metadata), marks));
        if marks.has_any_of_berths() || self.kept_nodes.jobs_by_node.contains_key(&name) {
            self.review_kept_node(&name);
        }
    }

    /// Replaces the nodes that are kept for this job.
    pub(super) fn keep_nodes_for(&mut self, job: &Text, nodes: BTreeSet<Name>) {
        let before = self.kept_nodes.nodes_by_job.remove(job).unwrap_or_default();
        for node in nodes.symmetric_difference(&before) {
            match nodes.contains(node) {
                true => {
                    _ = self
                        .kept_nodes
                        .jobs_by_node
                        .entry(node.clone())
                        .or_default()
                        .insert(job.clone())
                }
                false => remove_from(&mut self.kept_nodes.jobs_by_node, node, job),
            }
            self.review_kept_node(node);
        }
        if !nodes.is_empty() {
            self.kept_nodes.nodes_by_job.insert(job.clone(), nodes);
        }
    }

    fn review_kept_node(&mut self, node: &Name) {
        if self.settings.reports {
            self.outbox.push(WriteKey::KeepNode(node.clone()));
        }
    }
}
