//! Where Berth would place work beyond what the work's own rules say. An autoscaler must know that,
//! or it adds nodes that the work may not use.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Engine, Key, Name};

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    /// Empty for any.
    pub partitions: Vec<Name>,
    /// A node label and its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<(Name, Name)>,
}

impl Confinement {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it rules out no node that the other allows.
    pub fn covers(&self, other: &Self) -> bool {
        let has_partitions = !other.partitions.is_empty()
            && other.partitions.iter().all(|name| self.partitions.contains(name));
        (self.partitions.is_empty() || has_partitions)
            && self.domain.is_none_or(|domain| other.domain == Some(domain))
    }
}

impl Engine {
    /// By its queue, and by the bundles that its group holds already.
    pub fn confinement(
        &self,
        queue: Option<Name>,
        namespace: Name,
        group: Option<&Key>,
    ) -> Confinement {
        let nodes = self.ledger.nodes();
        let group = group.and_then(|key| self.groups.get(self.group_ids.get(key)?));
        let bundles = group.iter().flat_map(|group| group.bundles.values());
        let mut held = bundles.filter_map(|bundle| nodes[bundle.node].facts.as_ref());
        let listed =
            self.queues.resolve(queue, namespace).map(|q| self.queues.partitions(q, nodes));
        let mut partitions = listed.filter(|listed| listed.1).unwrap_or_default().0;
        if !partitions.is_empty() {
            partitions.extend(held.clone().map(|node| node.partition));
        }
        let key = group.and_then(|group| group.facts.topology.required);
        let domain = key.and_then(|key| Some((key, held.find_map(|node| node.label(key))?)));
        Confinement { partitions: partitions.into_iter().unique().collect(), domain }
    }
}
