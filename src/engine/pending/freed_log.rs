//! A log of the nodes where capacity has come free, and of earmarks that have ended. Each queue
//! remembers how far it has read.

use smallvec::SmallVec;

use super::workloads::{MOST_NODES_IN_SCOPE, SearchScope};
use crate::engine::model::NodeId;

/// A position in the log. It rises with each entry.
pub type Offset = u64;

#[derive(Clone, Default)]
pub struct FreedLog {
    latest: Offset,
    /// The latest entry comes last.
    nodes: Vec<(Offset, NodeId)>,
    /// The offset at which an earmark last ended, or 0.
    open_earmark: Offset,
    has_skipped: bool,
}

impl FreedLog {
    pub fn latest(&self) -> Offset {
        self.latest
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.open_earmark == 0
    }

    /// For when every queue has read it all.
    pub fn clear(&mut self) {
        (self.nodes, self.open_earmark) = Default::default();
    }

    /// Whether some queue has skipped an entry because the capacity is earmarked.
    pub fn has_skipped(&self) -> bool {
        self.has_skipped
    }

    pub fn set_skipped(&mut self, has_skipped: bool) {
        self.has_skipped = has_skipped;
    }

    pub fn add_nodes(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        for node in nodes {
            self.latest += 1;
            self.nodes.push((self.latest, node));
        }
    }

    pub fn add_open_earmark(&mut self) {
        self.latest += 1;
        self.open_earmark = self.latest;
    }

    pub fn has_open_earmark_since(&self, read: Offset) -> bool {
        read < self.open_earmark
    }

    /// The nodes after this offset, or None if they are too many to look at one by one.
    pub fn nodes_since(&self, read: Offset) -> Option<impl Iterator<Item = NodeId>> {
        let unread = &self.nodes[self.nodes.partition_point(|entry| entry.0 <= read)..];
        (unread.len() <= MOST_NODES_IN_SCOPE).then(|| unread.iter().map(|entry| entry.1))
    }

    pub fn scope_since(&self, read: Offset) -> SearchScope {
        let Some(unread) = self.nodes_since(read) else { return SearchScope::ManyNodes };
        let mut nodes = SmallVec::new();
        for node in unread {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        SearchScope::Nodes(nodes)
    }

    /// Drops the latest entries whose node is of no use, until few are left or many are found useful.
    pub fn compact(&mut self, is_useful: impl Fn(NodeId) -> bool) {
        let mut kept = SmallVec::<[_; 64]>::new();
        while kept.len() <= MOST_NODES_IN_SCOPE
            && let Some(entry) = self.nodes.pop()
        {
            if is_useful(entry.1) {
                kept.push(entry);
            }
        }
        self.nodes.extend(kept.into_iter().rev());
    }
}
