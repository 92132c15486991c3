//! An allocation as a claim's status has it.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::engine::{
    AllocatedDevice, Amount, DeviceAllocation, Fingerprint, Inventory, Name, Resources, Time,
    names_request,
};
use crate::translate::conditions::timestamp;

/// What an allocation is written with, besides its devices.
pub struct Context<'a> {
    /// The claim's own `spec`.
    pub spec: &'a Value,
    /// Differs for each allocation, so that each share gets an id of its own.
    pub serial: Fingerprint,
    pub inventory: &'a Inventory,
    pub class_configs: &'a FxHashMap<Name, Vec<Value>>,
    pub now: Time,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn quantities(thousandths: &Resources) -> Map<String, Value> {
    let text = |amount: Amount| {
        if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") }
    };
    thousandths.iter().map(|(name, amount)| (name.to_string(), text(amount).into())).collect()
}

/// A device's entry among the results, with only what is needed to hold it.
pub fn result(device: &AllocatedDevice, serial: Fingerprint) -> Value {
    let AllocatedDevice { id, request, share, is_admin, .. } = device;
    let mut result =
        json!({"request": request, "driver": id.driver, "pool": id.pool, "device": id.name});
    if let Some(share) = share {
        result["shareID"] =
            json!(Uuid::from_u64_pair(serial.into(), serial.with(0).into()).to_string());
        result["consumedCapacity"] = quantities(share).into();
    }
    if *is_admin {
        result["adminAccess"] = true.into();
    }
    result
}

impl Context<'_> {
    pub fn allocation(&self, DeviceAllocation { devices, nodes }: &DeviceAllocation) -> Value {
        let results = devices
            .iter()
            .enumerate()
            .map(|(position, own)| self.result(own, position))
            .collect_vec();
        let awaits_conditions = results.iter().any(|own| own.get("bindingConditions").is_some());
        json!({
            "devices": {"results": results, "config": self.config(devices)},
            "nodeSelector": nodes,
            "allocationTimestamp": awaits_conditions.then(|| timestamp(self.now)),
        })
    }

    fn result(&self, device: &AllocatedDevice, position: usize) -> Value {
        let mut result = result(device, self.serial.with(position));
        // Without them, the pod is evicted for a taint that it tolerates.
        if let Some(tolerations) =
            self.request(&device.request).and_then(|own| own.get("tolerations"))
        {
            result["tolerations"] = tolerations.clone();
        }
        let facts = self.inventory.find(&device.id).map(|own| own.facts());
        if let Some(facts) = facts.filter(|own| !own.binding_conditions.is_empty()) {
            result["bindingConditions"] = json!(facts.binding_conditions);
            result["bindingFailureConditions"] = json!(facts.binding_failure_conditions);
        }
        result
    }

    fn request(&self, name: &str) -> Option<&Value> {
        let (parent, alternative) =
            name.split_once('/').map_or((name, None), |(a, b)| (a, Some(b)));
        let request = items(&self.spec["devices"]["requests"]).find(|own| own["name"] == parent)?;
        match alternative {
            Some(name) => items(&request["firstAvailable"]).find(|own| own["name"] == name),
            None => request.get("exactly"),
        }
    }

    /// That of the classes comes first, so that the claim's own overrides it.
    fn config(&self, devices: &[AllocatedDevice]) -> Vec<Value> {
        let with = |entry: &Value, fields: Value| {
            let mut entry = entry.clone();
            json_patch::merge(&mut entry, &fields);
            entry
        };
        let of_classes = devices.iter().map(|own| &own.class).unique().flat_map(|class| {
            let requests =
                devices.iter().filter(|own| own.class == *class).map(|own| &own.request).dedup();
            let fields = json!({"source": "FromClass", "requests": requests.collect_vec()});
            self.class_configs
                .get(class)
                .into_iter()
                .flatten()
                .map(move |entry| with(entry, fields.clone()))
        });
        let applies = |entry: &&Value| {
            let mut names = items(&entry["requests"]).filter_map(Value::as_str).peekable();
            names.peek().is_none()
                || names.any(|name| devices.iter().any(|own| names_request(name, &own.request)))
        };
        let own = items(&self.spec["devices"]["config"]).filter(applies);
        of_classes.chain(own.map(|entry| with(entry, json!({"source": "FromClaim"})))).collect()
    }
}
