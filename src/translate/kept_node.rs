//! The annotations that keep autoscalers from removing a node.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::objects::Meta;

/// Names, between commas, the annotations that Berth has set, so that it removes no administrator's.
/// A stored format.
const KEPT_FOR_OUTPUTS: &str = "berth.dev/kept-for-outputs";
/// The annotations that Cluster Autoscaler and Karpenter respect.
const KEEP: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// What a node has of each annotation in [`KEEP`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Marks {
    is_true: [bool; KEEP.len()],
    is_berths: [bool; KEEP.len()],
}

impl Marks {
    pub fn read(node: &Meta) -> Self {
        let own = node.annotation(KEPT_FOR_OUTPUTS).unwrap_or_default();
        Self {
            is_true: KEEP.map(|key| node.annotation(key) == Some("true")),
            is_berths: KEEP.map(|key| own.split(',').contains(&key)),
        }
    }

    pub fn has_any_of_berths(self) -> bool {
        self.is_berths.contains(&true)
    }

    /// A merge patch of the annotations, or None if they are as wanted.
    pub fn patch(self, keeps: bool) -> Option<Map<String, Value>> {
        let (mut patch, mut own) = (Map::new(), Vec::new());
        for ((key, is_true), is_berths) in KEEP.into_iter().zip(self.is_true).zip(self.is_berths) {
            if keeps && !is_true {
                patch.insert(key.into(), "true".into());
            } else if !keeps && is_berths {
                patch.insert(key.into(), Value::Null);
            }
            own.extend((keeps && (is_berths || !is_true)).then_some(key));
        }
        (!patch.is_empty()).then(|| {
            patch.insert(KEPT_FOR_OUTPUTS.into(), keeps.then(|| own.join(",")).into());
            patch
        })
    }
}
