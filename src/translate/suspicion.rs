//! The evidence against a node, which Berth keeps in an annotation on it. A stored format.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::objects::Meta;
use crate::api::names::annotation::SUSPICION;
use crate::engine::{Name, Text, Time};

/// One pod's failure on the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub kind: EvidenceKind,
    /// When the failure came to count against the node.
    pub time: meta::Time,
    pub namespace: Name,
    pub pod: Text,
    /// Why the pod failed, as a clause.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum EvidenceKind {
    /// The kubelet rejected the pod.
    Rejected,
    /// The pod failed, and its successor ran well on another node.
    RanWellElsewhere,
}

impl Evidence {
    pub fn time(&self) -> Time {
        self.time.0.into()
    }
}

impl fmt::Display for Evidence {
    /// Writes a clause.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, pod, cause, .. } = self;
        match self.kind {
            EvidenceKind::Rejected => write!(f, "it rejected pod {namespace}/{pod} ({cause})"),
            EvidenceKind::RanWellElsewhere => {
                write!(
                    f,
                    "pod {namespace}/{pod} failed there ({cause}), and its work then ran well elsewhere"
                )
            }
        }
    }
}

/// An annotation that cannot be read is no evidence.
pub fn read(node: &Meta) -> Vec<Evidence> {
    node.annotation(SUSPICION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// A merge patch of a node's annotations.
pub fn annotations(evidence: &[Evidence]) -> Value {
    json!({SUSPICION: (!evidence.is_empty()).then(|| json!(evidence).to_string())})
}
