//! The words for claims and devices.

use std::fmt;

use itertools::Itertools;

use crate::engine::model::{
    DeviceConstraint, DeviceDiagnosis, DeviceExclusion, DeviceProblem, MOST_DEVICES_IN_A_CLAIM,
    MOST_PODS_ON_A_CLAIM,
};
use crate::text::counted;

/// A selector is cut after so many characters.
const LONGEST_SELECTOR: usize = 200;

/// An expression on one line, between backticks.
fn quoted(expression: &str) -> String {
    let line = expression.split_whitespace().join(" ");
    let more = if line.chars().nth(LONGEST_SELECTOR).is_some() { "…" } else { "" };
    format!("`{line:.LONGEST_SELECTOR$}{more}`")
}

impl DeviceProblem {
    /// Writes a clause about the claim or the template of this name.
    pub(super) fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "its ResourceClaim {name} does not exist"),
            Self::TemplateMissing => write!(f, "its ResourceClaimTemplate {name} does not exist"),
            Self::NotMadeYet => {
                write!(f, "Kubernetes has yet to make its ResourceClaim from the template {name}")
            }
            Self::Deleted => write!(f, "its ResourceClaim {name} is being deleted"),
            Self::OwnedByAnother => write!(f, "its ResourceClaim {name} was not made for this pod"),
            Self::BeingReleased => write!(
                f,
                "its ResourceClaim {name} has yet to release the devices that it had before"
            ),
            Self::ClassMissing(class) => {
                write!(f, "its claim {name} asks for DeviceClass {class}, which does not exist")
            }
            Self::UnsupportedField(field) => {
                write!(f, "its claim {name} has the field {field}, which Berth cannot honour")
            }
            Self::TooManyDevices => write!(
                f,
                "its claim {name} asks for more than the {MOST_DEVICES_IN_A_CLAIM} devices that one claim can have"
            ),
            Self::TooManyPods => write!(
                f,
                "more pods of its group name the ResourceClaim {name} than the {MOST_PODS_ON_A_CLAIM} that can share one"
            ),
            Self::SelectorFails { expression, cause } => {
                write!(
                    f,
                    "for its claim {name}, the selector {} fails: {cause:.300}",
                    quoted(expression)
                )
            }
            Self::BeingAllocated => write!(f, "its ResourceClaim {name} is being allocated"),
            Self::AwaitsCondition(condition) => {
                write!(
                    f,
                    "a device of its ResourceClaim {name} has yet to report the condition {condition}"
                )
            }
        }
    }
}

impl fmt::Display for DeviceDiagnosis {
    /// Writes a clause, such as `for request gpu, of 8 devices of class gpu.nvidia.com, 6 are in use and 2 are free`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { request, class, excluded, free, constraint } = self;
        let is = |count: usize| if count == 1 { "is" } else { "are" };
        let parts = excluded.iter().map(|(exclusion, count)| {
            let why = match exclusion {
                DeviceExclusion::Selector(text) => {
                    format!("ruled out by the selector {}", quoted(text))
                }
                DeviceExclusion::Capacity => "unable to give the capacity that it asks for".into(),
                DeviceExclusion::Taint(key) => format!("ruled out by the taint {key}"),
                DeviceExclusion::BrokenPool => "in a pool that is incomplete or invalid".into(),
                DeviceExclusion::UnsupportedField(field) => {
                    format!("ruled out by the field {field}, which Berth cannot honour")
                }
                DeviceExclusion::OutOfReach => "out of reach of the nodes that it may use".into(),
                DeviceExclusion::InUse => "in use".into(),
            };
            format!("{count} {} {why}", is(*count))
        });
        let all = free + excluded.iter().map(|own| own.1).sum::<usize>();
        write!(f, "for request {request}, of {} of class {class}, ", counted(all, "device"))?;
        let parts = parts.collect_vec();
        if !parts.is_empty() {
            write!(f, "{}, and ", parts.join(", "))?;
        }
        match free {
            0 => write!(f, "none is left")?,
            _ => write!(f, "{free} {} free", is(*free))?,
        }
        constraint.iter().try_for_each(|DeviceConstraint { attribute, is_distinct, .. }| {
            let kind = if *is_distinct { "distinctAttribute" } else { "matchAttribute" };
            write!(f, ", but the constraint {kind}: {attribute} rules those out")
        })
    }
}
