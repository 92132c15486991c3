//! ResourceSlices and DeviceTaintRules.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::from_str;

use super::{OtherFields, Selector, expressions};
use crate::api::{NodeSelector, Quantity};
use crate::engine::{
    Amount, Attribute, DeviceFact, DeviceFacts, DeviceId, DeviceReach, Name, RequestPolicy,
    Resources, SliceFacts, Taint, TaintRule, Text, thousandths,
};
use crate::translate::objects::{self, Meta, Parts};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: Name,
    pool: Pool,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Name,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: Name,
    attributes: BTreeMap<String, AttributeValue>,
    capacity: BTreeMap<Name, Capacity>,
    consumes_counters: Vec<CounterSet>,
    taints: Vec<objects::Taint>,
    allow_multiple_allocations: bool,
    binds_to_node: bool,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
    node_name: Option<Name>,
    node_selector: Option<NodeSelector>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttributeValue {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Text>,
    version: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capacity {
    value: Option<Quantity>,
    request_policy: Option<Policy>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Policy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Range,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Range {
    min: Option<Quantity>,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

/// A set of counters, or what a device consumes of one.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: Name,
    counters: BTreeMap<Name, Capacity>,
    compatibility_groups: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    device_selector: Option<RuleSelector>,
    taint: objects::Taint,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSelector {
    driver: Option<Name>,
    pool: Option<Name>,
    device: Option<Name>,
    device_class_name: Option<Name>,
    selectors: Vec<Selector>,
}

fn amount(quantity: &Quantity) -> Amount {
    thousandths(&quantity.0).unwrap_or(0)
}

fn amounts(list: &BTreeMap<Name, Capacity>) -> Resources {
    list.iter().map(|(name, own)| (name, own.value.as_ref().map_or(0, amount))).collect()
}

fn counter_sets(sets: &[CounterSet]) -> Vec<(Name, Resources)> {
    sets.iter().map(|set| (set.name.clone(), amounts(&set.counters))).collect()
}

/// None for a taint that keeps no claim off.
fn taint(objects::Taint { key, value, effect, .. }: &objects::Taint) -> Option<Taint> {
    matches!(effect.as_str(), "NoSchedule" | "NoExecute").then(|| Taint {
        key: key.into(),
        value: value.into(),
        effect: effect.into(),
        lasting: true,
    })
}

impl Policy {
    fn facts(&self) -> RequestPolicy {
        let Range { min, max, step } = &self.valid_range;
        let [default, min, max, step] =
            [&self.default, min, max, step].map(|own| own.as_ref().map(amount));
        let valid_values = itertools::sorted(self.valid_values.iter().map(amount)).collect();
        RequestPolicy { default, valid_values, min, max, step }
    }
}

impl Device {
    fn facts(self, slice: &SliceSpec) -> DeviceFacts {
        let node =
            self.node_name.as_ref().or(slice.node_name.as_ref()).cloned().map(DeviceReach::Node);
        let selector = self.node_selector.as_ref().or(slice.node_selector.as_ref());
        let attributes = self.attributes.into_iter().filter_map(|(name, own)| {
            let name = if name.contains('/') { name } else { format!("{}/{name}", slice.driver) };
            let value = (own.int.map(Attribute::Int).or(own.bool.map(Attribute::Bool)))
                .or(own.string.map(Attribute::Text).or(own.version.map(Attribute::Version)));
            Some((name.into(), value?))
        });
        let policies = self.capacity.iter().filter(|_| self.allow_multiple_allocations);
        let has_groups =
            self.consumes_counters.iter().any(|own| own.compatibility_groups.is_some());
        let takes_from_node = self.others.keys().find(|field| field.starts_with("nodeAllocatable"));
        DeviceFacts {
            id: DeviceId {
                driver: slice.driver.clone(),
                pool: slice.pool.name.clone(),
                name: self.name,
            },
            reach: node
                .or(selector.cloned().map(DeviceReach::Selected))
                .unwrap_or(DeviceReach::Everywhere),
            attributes: attributes.collect(),
            capacity: amounts(&self.capacity),
            request_policies: policies
                .filter_map(|(name, own)| {
                    Some((name.clone(), own.request_policy.as_ref()?.facts()))
                })
                .collect(),
            is_shared: self.allow_multiple_allocations,
            counters: counter_sets(&self.consumes_counters),
            taints: self.taints.iter().filter_map(taint).collect(),
            binds_to_node: self.binds_to_node,
            binding_conditions: self.binding_conditions,
            binding_failure_conditions: self.binding_failure_conditions,
            unsupported_field: takes_from_node
                .map(Name::from)
                .or(has_groups.then(|| "compatibilityGroups".into())),
        }
    }
}

pub fn parse_slice(json: &str) -> serde_json::Result<(Meta, DeviceFact)> {
    let Parts::<SliceSpec, IgnoredAny> { metadata, mut spec, .. } = from_str(json)?;
    let devices = std::mem::take(&mut spec.devices)
        .into_iter()
        .map(|own| Arc::new(own.facts(&spec)))
        .collect();
    let facts = SliceFacts {
        counter_sets: counter_sets(&spec.shared_counters),
        driver: spec.driver,
        pool: spec.pool.name,
        generation: spec.pool.generation,
        slices_in_pool: spec.pool.resource_slice_count,
        node: spec.node_name,
        devices,
    };
    Ok((metadata, DeviceFact::Slice(Some(Arc::new(facts)))))
}

pub fn parse_taint_rule(json: &str) -> serde_json::Result<(Meta, DeviceFact)> {
    let Parts::<RuleSpec, IgnoredAny> { metadata, spec, .. } = from_str(json)?;
    let rule = spec.device_selector.zip(taint(&spec.taint)).map(|(own, taint)| TaintRule {
        driver: own.driver,
        pool: own.pool,
        device: own.device,
        class: own.device_class_name,
        selectors: expressions(own.selectors),
        taint,
    });
    Ok((metadata, DeviceFact::TaintRule(rule)))
}
