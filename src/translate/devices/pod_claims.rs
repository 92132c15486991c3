//! What a pod says about its ResourceClaims, and the claim that Berth makes for its extended resources.

use std::iter::repeat_n;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::engine::{
    AllocatedDevice, DeviceClaimRef, Key, Name, Resources, Text, WHOLE, class_resource, is_extended,
};
use crate::translate::objects::{Kind, Pod};
use crate::translate::quantity::in_thousandths;

/// A pod may ask for the devices of any class as a resource with this prefix.
const CLASS_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// What some containers of a pod ask of one extended resource, as one request of its claim.
#[derive(Clone, Debug)]
pub struct ExtendedRequest {
    name: String,
    /// As the containers name it.
    written: String,
    resource: Name,
    count: usize,
    containers: Vec<String>,
}

pub fn templates(pod: &Pod) -> Vec<Name> {
    pod.spec
        .resource_claims
        .iter()
        .filter_map(|own| own.resource_claim_template_name.as_ref().map(Name::from))
        .collect()
}

pub fn claims(pod @ Pod { metadata, spec, status }: &Pod) -> Box<[DeviceClaimRef]> {
    let key = |name: &String| Key {
        namespace: Name::from(&metadata.namespace),
        name: name.as_str().into(),
    };
    let listed = spec.resource_claims.iter().filter_map(|entry| {
        let Some(template) = entry.resource_claim_template_name.as_ref().map(key) else {
            return entry.resource_claim_name.as_ref().map(key).map(DeviceClaimRef::Named);
        };
        // A status without a name means that the entry needs no claim.
        let claim = match status.resource_claim_statuses.iter().find(|own| own.name == entry.name) {
            Some(made) => Some(key(made.resource_claim_name.as_ref()?)),
            None => None,
        };
        Some(DeviceClaimRef::FromTemplate { template, claim })
    });
    listed.chain(listed_extended_claim(pod).map(DeviceClaimRef::Extended)).collect()
}

fn resource_named(written: &str) -> Name {
    written.strip_prefix(CLASS_PREFIX).map_or_else(|| written.into(), class_resource)
}

/// With each class under the name that quotas have for it.
pub fn with_class_resources(request: Resources) -> Resources {
    if !request.names().any(|name| name.starts_with(CLASS_PREFIX)) {
        return request;
    }
    request.iter().map(|(name, amount)| (resource_named(name), amount)).collect()
}

/// Whether a pod may need a claim, as far as the pod alone shows.
pub fn asks_for_devices(pod: &Pod) -> bool {
    !pod.spec.resource_claims.is_empty() || !extended_requests(pod).is_empty()
}

/// An init container shares the request of a later container that asks for at least as many devices.
pub fn extended_requests(Pod { spec, .. }: &Pod) -> Vec<ExtendedRequest> {
    let mut requests: Vec<ExtendedRequest> = Vec::new();
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let positions = 0..spec.init_containers.len() + spec.containers.len();
    for (position, container) in positions.rev().zip(containers.rev()) {
        let asked = &container.resources.requests;
        let runs_alone = position < spec.init_containers.len() && !container.is_sidecar();
        for (index, written) in asked.keys().enumerate().filter(|(_, name)| is_extended(name)) {
            let one = [(written.clone(), asked[written].clone())].into();
            let count = usize::try_from(in_thousandths(&one).get(&written.into()) / WHOLE)
                .unwrap_or(usize::MAX);
            let is_alike = |own: &&mut ExtendedRequest| {
                runs_alone && own.written == *written && (1..=own.count).contains(&count)
            };
            match requests.iter_mut().find(is_alike) {
                Some(later) => later.containers.push(container.name.clone()),
                None if count > 0 => requests.push(ExtendedRequest {
                    name: format!("container-{position}-request-{index}"),
                    written: written.clone(),
                    resource: resource_named(written),
                    count,
                    containers: vec![container.name.clone()],
                }),
                None => {}
            }
        }
    }
    requests.reverse();
    requests
}

pub fn extended_total(pod: &Pod) -> Resources {
    extended_requests(pod).iter().map(|own| (&own.resource, own.count as i128 * WHOLE)).collect()
}

/// The engine names each request after its resource. This gives the devices the names of the pod's requests.
pub fn name_requests(
    requests: &[ExtendedRequest],
    devices: &[AllocatedDevice],
) -> Vec<AllocatedDevice> {
    let by_resource = devices.iter().chunk_by(|own| &own.request);
    let named = by_resource.into_iter().flat_map(|(resource, devices)| {
        let own = requests.iter().filter(move |own| own.resource == *resource);
        let names = own.flat_map(|own| repeat_n(Name::from(&own.name), own.count));
        devices.zip(names).map(|(device, request)| AllocatedDevice { request, ..device.clone() })
    });
    named.collect()
}

/// The claim for a pod's extended resources. `devices` have the names of its requests.
pub fn extended_claim(
    claim: &Key,
    pod: &Key,
    pod_uid: &Text,
    devices: &[AllocatedDevice],
) -> Value {
    let requests = devices.iter().map(|own| (&own.request, &own.class)).dedup_with_count().map(|(count, (name, class))| {
        json!({"name": name, "exactly": {"deviceClassName": class, "allocationMode": "ExactCount", "count": count}})
    });
    let metadata = json!({
        "name": claim.name,
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod_uid, "controller": true}],
    });
    let (kind, spec) =
        (Kind::DEVICE_CLAIM, json!({"devices": {"requests": requests.collect_vec()}}));
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec})
}

/// The part of a pod's status that tells the kubelet which container gets which of those devices.
pub fn extended_status(
    claim: &Key,
    requests: &[ExtendedRequest],
    devices: &[AllocatedDevice],
) -> Value {
    let served =
        requests.iter().filter(|own| devices.iter().any(|device| device.request == own.name));
    let mappings = served.flat_map(|own| {
        let mapping = |name| json!({"containerName": name, "resourceName": own.written, "requestName": own.name});
        own.containers.iter().map(mapping)
    });
    json!({"extendedResourceClaimStatus": {"resourceClaimName": claim.name, "requestMappings": mappings.collect_vec()}})
}

/// The claim for a pod's extended resources, if its status lists one.
pub fn listed_extended_claim(pod: &Pod) -> Option<Key> {
    let name = pod.status.extended_resource_claim_status.as_ref()?.resource_claim_name.as_ref()?;
    Some(Key { name: name.as_str().into(), ..pod.metadata.key() })
}
