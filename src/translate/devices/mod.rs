//! The objects of Dynamic Resource Allocation.
//!
//! | file | job |
//! |---|---|
//! | `slices.rs` | ResourceSlices and DeviceTaintRules |
//! | `claims.rs` | ResourceClaims and their templates |
//! | `pod_claims.rs` | what a pod says about its claims, and the claim for its extended resources |
//! | `allocation.rs` | an allocation as a claim's status |
//! | `placeholder.rs` | the claims that hold a bundle's idle devices |

pub mod allocation;
mod claims;
pub mod placeholder;
pub mod pod_claims;
mod slices;

use std::collections::BTreeMap;

pub use claims::{FINALIZER, StoredClaim};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, from_str};

use super::kind::DeviceKind;
use super::objects::{Meta, Parts};
use crate::engine::{DeviceClassFacts, DeviceFact, Name, Text};

#[derive(Clone, Debug)]
pub struct DeviceObject {
    pub metadata: Meta,
    pub fact: DeviceFact,
    /// For a class, the configuration that goes into each allocation.
    pub class_config: Vec<Value>,
    pub claim: Option<StoredClaim>,
}

/// The fields of a part that Berth does not know.
type OtherFields = BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassSpec {
    selectors: Vec<Selector>,
    config: Vec<Value>,
    extended_resource_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    cel: Option<Cel>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cel {
    expression: Text,
}

/// A selector of a kind that Berth does not know selects nothing.
fn expressions(selectors: Vec<Selector>) -> Vec<Text> {
    selectors.into_iter().map(|own| own.cel.map_or("false".into(), |cel| cel.expression)).collect()
}

pub fn parse(kind: DeviceKind, json: &str) -> serde_json::Result<DeviceObject> {
    let plain =
        |(metadata, fact)| DeviceObject { metadata, fact, class_config: Vec::new(), claim: None };
    Ok(match kind {
        DeviceKind::Class => {
            let Parts::<ClassSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
            let (created, extended_resource) = (metadata.created(), spec.extended_resource_name);
            let facts = DeviceClassFacts {
                created,
                selectors: expressions(spec.selectors),
                extended_resource,
            };
            DeviceObject {
                class_config: spec.config,
                ..plain((metadata, DeviceFact::Class(Some(facts))))
            }
        }
        DeviceKind::Slice => plain(slices::parse_slice(json)?),
        DeviceKind::TaintRule(_) => plain(slices::parse_taint_rule(json)?),
        DeviceKind::Template => plain(claims::parse_template(json)?),
        DeviceKind::Claim => {
            let (metadata, facts, stored) = claims::parse_claim(json)?;
            DeviceObject {
                claim: Some(stored),
                ..plain((metadata, DeviceFact::Claim(Some(facts))))
            }
        }
    })
}

pub fn deleted(kind: DeviceKind) -> DeviceFact {
    match kind {
        DeviceKind::Class => DeviceFact::Class(None),
        DeviceKind::Slice => DeviceFact::Slice(None),
        DeviceKind::TaintRule(_) => DeviceFact::TaintRule(None),
        DeviceKind::Template => DeviceFact::Template(None),
        DeviceKind::Claim => DeviceFact::Claim(None),
    }
}
