//! ResourceClaims and their templates.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, from_str};

use super::{OtherFields, Selector, expressions, placeholder};
use crate::api::{NodeSelector, ResourceList, Toleration};
use crate::engine::{
    AllocatedDevice, ClaimSpec, DeviceAllocation, DeviceBinding, DeviceClaimFacts,
    DeviceConstraint, DeviceFact, DeviceFilter, DeviceId, DeviceRequest, Name, Text,
};
use crate::translate::objects::{Condition, Meta, Parts};
use crate::translate::quantity::in_thousandths;

/// With it, Kubernetes deallocates a claim when its last pod has ended.
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// What a write to a claim must carry over as it is.
#[derive(Clone, Debug)]
pub struct StoredClaim {
    pub finalizers: Vec<String>,
    pub reserved_for: Vec<Value>,
    /// The claim's `spec` as JSON, while it is not allocated.
    pub unallocated_spec: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Vec<Request>,
    constraints: Vec<Constraint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    name: String,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Alternative {
    name: String,
    device_class_name: Name,
    selectors: Vec<Selector>,
    allocation_mode: Option<String>,
    count: Option<u64>,
    admin_access: bool,
    tolerations: Vec<Toleration>,
    capacity: Capacity,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capacity {
    requests: ResourceList,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    requests: Vec<Name>,
    match_attribute: Option<Name>,
    distinct_attribute: Option<Name>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Value>,
    devices: Vec<DeviceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<DeviceResult>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceResult {
    request: Name,
    driver: Name,
    pool: Name,
    device: Name,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    consumed_capacity: ResourceList,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Name,
    pool: Name,
    device: Name,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    conditions: Option<Vec<Condition>>,
}

impl Alternative {
    fn unsupported_field(&self) -> Option<String> {
        let mode = self
            .allocation_mode
            .as_ref()
            .filter(|own| !["ExactCount", "All"].contains(&own.as_str()));
        (self.others.keys().chain(self.capacity.others.keys()).next().cloned())
            .or(mode.map(|mode| format!("allocationMode: {mode}")))
    }

    fn request(self, name: Name) -> DeviceRequest {
        let (capacity, selectors) =
            (in_thousandths(&self.capacity.requests), expressions(self.selectors));
        let count = u32::try_from(self.count.unwrap_or(1)).unwrap_or(u32::MAX).clamp(1, 1 << 16);
        DeviceRequest {
            name,
            filter: DeviceFilter::new(
                self.device_class_name,
                selectors,
                capacity,
                self.tolerations,
            ),
            count: (self.allocation_mode.as_deref() != Some("All")).then_some(count),
            is_admin: self.admin_access,
        }
    }
}

impl Spec {
    fn facts(self) -> Arc<ClaimSpec> {
        let Devices { requests, constraints } = self.devices;
        let alternatives =
            requests.iter().flat_map(|own| own.exactly.iter().chain(&own.first_available));
        let others =
            requests.iter().map(|own| &own.others).chain(constraints.iter().map(|own| &own.others));
        let unsupported_field = (others.flat_map(OtherFields::keys).next().cloned())
            .or(alternatives.into_iter().find_map(Alternative::unsupported_field));
        let requests =
            requests.into_iter().map(|Request { name, exactly, first_available, .. }| {
                let alternatives = first_available.into_iter().map(|own| {
                    let name = format!("{name}/{}", own.name);
                    own.request(name.into())
                });
                exactly
                    .map(|own| own.request(Name::from(&name)))
                    .into_iter()
                    .chain(alternatives)
                    .collect()
            });
        let constraints = constraints.into_iter().filter_map(|own| {
            let is_distinct = own.match_attribute.is_none();
            Some(DeviceConstraint {
                requests: own.requests,
                attribute: own.match_attribute.or(own.distinct_attribute)?,
                is_distinct,
            })
        });
        Arc::new(ClaimSpec {
            requests: requests.collect(),
            constraints: constraints.collect(),
            unsupported_field: unsupported_field.map(Text::from),
        })
    }
}

impl Status {
    fn binding(&self) -> DeviceBinding {
        let is_true = |result: &DeviceResult, kind: &Text| {
            let reports = self.devices.iter().filter(|own| {
                (&own.driver, &own.pool, &own.device)
                    == (&result.driver, &result.pool, &result.device)
                    && (own.share_id.is_none() || own.share_id == result.share_id)
            });
            reports
                .flat_map(|own| own.conditions.iter().flatten())
                .any(|own| *own.kind == **kind && own.status == "True")
        };
        let mut results = self.allocation.iter().flat_map(|own| &own.devices.results);
        if results
            .clone()
            .any(|own| own.binding_failure_conditions.iter().any(|kind| is_true(own, kind)))
        {
            return DeviceBinding::Failed;
        }
        let awaited =
            results.find_map(|own| own.binding_conditions.iter().find(|kind| !is_true(own, kind)));
        awaited.cloned().map_or(DeviceBinding::Ready, DeviceBinding::Awaits)
    }
}

impl Allocation {
    fn facts(self, spec: &ClaimSpec) -> DeviceAllocation {
        let devices = self.devices.results.into_iter().map(|own| {
            let request =
                spec.requests.iter().flatten().find(|request| request.name == own.request);
            AllocatedDevice {
                id: DeviceId { driver: own.driver, pool: own.pool, name: own.device },
                class: request.map(|request| request.filter.class().clone()).unwrap_or_default(),
                request: own.request,
                share: own.share_id.map(|_| in_thousandths(&own.consumed_capacity)),
                is_admin: own.admin_access,
            }
        });
        DeviceAllocation { devices: devices.collect(), nodes: self.node_selector }
    }
}

pub fn parse_template(json: &str) -> serde_json::Result<(Meta, DeviceFact)> {
    let Parts::<TemplateSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
    Ok((metadata, DeviceFact::Template(Some(spec.spec.facts()))))
}

pub fn parse_claim(json: &str) -> serde_json::Result<(Meta, DeviceClaimFacts, StoredClaim)> {
    let Parts::<Option<Box<RawValue>>, Status> { metadata, spec: raw, status } = from_str(json)?;
    let raw = raw.map_or_else(|| RawValue::from_string("{}".into()), Ok)?;
    let (spec, binding) = (from_str::<Spec>(raw.get())?.facts(), status.binding());
    let Status { allocation, reserved_for, .. } = status;
    let facts = DeviceClaimFacts {
        owner: metadata.controller().map(|owner| owner.uid.clone()),
        allocation: allocation.map(|own| own.facts(&spec)),
        spec,
        reserved_for: reserved_for
            .iter()
            .map(|own| own["uid"].as_str().unwrap_or_default().into())
            .collect(),
        has_other_users: reserved_for.iter().any(|own| own["resource"] != "pods"),
        has_finalizer: metadata.finalizers.iter().any(|own| own == FINALIZER),
        is_deleted: metadata.deletion_timestamp.is_some(),
        binding,
        // A claim that a pod may use always counts, whatever labels it is given.
        placeholder_for: placeholder::site(&metadata)
            .filter(|_| reserved_for.is_empty())
            .map(|own| (own.group_uid, own.bundle)),
    };
    let unallocated_spec = facts.allocation.is_none().then_some(raw);
    let stored =
        StoredClaim { finalizers: metadata.finalizers.clone(), reserved_for, unallocated_spec };
    Ok((metadata, facts, stored))
}
