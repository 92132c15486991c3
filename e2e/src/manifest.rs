//! Short ways to write objects. They are plain JSON, as a user's are, so they can also be wrong.

use anyhow::Result;
use berth::api::names::{SCHEDULER, annotation, label};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::core::TypeMeta;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{NAMESPACE, RUN_FOR};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const DEVICE_API: &str = "resource.k8s.io/v1";
const BERTH_API: &str = "berth.dev/v1alpha1";

#[derive(Clone, Debug)]
pub struct Manifest(pub Value);

/// Resources that are only CPUs.
pub fn cpu(count: u32) -> Value {
    json!({"cpu": count.to_string()})
}

/// Resources that are only GPUs.
pub fn gpus(count: u32) -> Value {
    json!({"nvidia.com/gpu": count.to_string()})
}

pub fn namespace(name: &str) -> Manifest {
    Manifest::of("v1", "Namespace", name, json!({}))
}

/// A simulated node that is Ready, with these resources and room for 110 pods.
pub fn node(name: &str, mut resources: Value) -> Manifest {
    resources["pods"] = json!("110");
    let mut node = Manifest::new("v1", "Node", name, json!({}));
    node.0["status"] = json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    node.label(HOSTNAME, name)
}

/// Equal nodes, named from `n1`.
pub fn nodes(count: usize, resources: Value) -> impl Iterator<Item = Manifest> {
    (1..=count).map(move |number| node(&format!("n{number}"), resources.clone()))
}

/// The nodes of the demo, for which the guides are written.
pub fn demo_nodes() -> impl Iterator<Item = Manifest> {
    nodes(4, json!({"cpu": "64", "memory": "512Gi", "nvidia.com/gpu": "8"}))
}

/// A pod for Berth to place.
pub fn pod(name: &str, requests: Value) -> Manifest {
    Manifest::new("v1", "Pod", name, pod_spec(requests)).scheduler(SCHEDULER).namespaced()
}

/// Equal pods, named from `<prefix>-0`.
pub fn pods(prefix: &str, count: usize, requests: Value) -> impl Iterator<Item = Manifest> + use<> {
    let prefix = prefix.to_owned();
    (0..count).map(move |index| pod(&format!("{prefix}-{index}"), requests.clone()))
}

pub fn pod_spec(requests: Value) -> Value {
    // Kubernetes wants a limit for all that cannot be overcommitted.
    let mut limits = requests.as_object().cloned().unwrap_or_default();
    limits.retain(|name, _| name.contains('/') || name.starts_with("hugepages-"));
    let resources = json!({"requests": requests, "limits": limits});
    let container = json!({"name": "main", "image": "busybox", "resources": resources});
    json!({"restartPolicy": "Never", "containers": [container]})
}

pub fn storage_class(name: &str, provisioner: &str) -> Manifest {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    Manifest::of("storage.k8s.io/v1", "StorageClass", name, fields)
}

/// Of the class `local`.
pub fn local_volume(name: &str, node: &str, size: &str) -> Manifest {
    let spec = json!({
     "storageClassName": "local", "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"],
     "local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": nodes_with(HOSTNAME, &[node])},
    });
    Manifest::new("v1", "PersistentVolume", name, spec)
}

pub fn claim_spec(class: &str, size: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

/// A node selector with one term.
pub fn nodes_with(key: &str, values: &[&str]) -> Value {
    json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]})
}

/// The CEL selectors of a class or a request.
pub fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub fn device_class(name: &str, expression: &str) -> Manifest {
    Manifest::new(DEVICE_API, "DeviceClass", name, json!({"selectors": selectors(expression)}))
}

/// The only slice of a pool. `spec` has its devices, and says which nodes reach them.
pub fn slice(driver: &str, pool: &str, spec: Value) -> Manifest {
    let header =
        json!({"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}});
    Manifest::new(DEVICE_API, "ResourceSlice", &format!("{pool}-{driver}"), header)
        .with(json!({"spec": spec}))
}

pub fn claim_template(name: &str, devices: Value) -> Manifest {
    Manifest::new(DEVICE_API, "ResourceClaimTemplate", name, json!({"spec": {"devices": devices}}))
        .namespaced()
}

pub fn queue(name: &str, spec: Value) -> Manifest {
    Manifest::new(BERTH_API, "Queue", name, spec)
}

pub fn group(name: &str, spec: Value) -> Manifest {
    Manifest::new(BERTH_API, "PlacementGroup", name, spec).namespaced()
}

pub fn dag_job(name: &str, spec: Value) -> Manifest {
    Manifest::new(BERTH_API, "DagJob", name, spec).namespaced()
}

/// A stage of 1-CPU tasks that each run for this long, such as `100ms`.
pub fn stage(name: &str, tasks: usize, runtime: &str, needs: Value) -> Value {
    let template =
        json!({"metadata": {"annotations": {RUN_FOR: runtime}}, "spec": pod_spec(cpu(1))});
    json!({"name": name, "tasks": tasks, "needs": needs, "template": template})
}

/// Pods that ask Berth to make a group of them.
pub fn gang(name: &str, size: usize, requests: Value) -> Vec<Manifest> {
    pods(name, size, requests).map(|pod| pod.in_gang(name, size)).collect()
}

/// A batch/v1 Job that runs so many copies of a pod at once, and has the default backoffLimit.
pub fn job(name: &str, count: usize, Manifest(mut pod): Manifest) -> Manifest {
    let metadata =
        json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]});
    let template = json!({"metadata": metadata, "spec": pod["spec"].take()});
    let spec = json!({"parallelism": count, "completions": count, "template": template});
    Manifest::new("batch/v1", "Job", name, spec).namespaced()
}

impl Manifest {
    /// With these fields beside its metadata.
    pub fn of(api_version: &str, kind: &str, name: &str, fields: Value) -> Self {
        Self(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}))
            .with(fields)
    }

    /// Applies a merge patch.
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }

    fn new(api_version: &str, kind: &str, name: &str, spec: Value) -> Self {
        Self::of(api_version, kind, name, json!({"spec": spec}))
    }

    pub fn namespaced(mut self) -> Self {
        self.0["metadata"]["namespace"] = json!(NAMESPACE);
        self
    }

    pub fn in_namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    /// Confines a pod to this node, by a selector.
    pub fn only_on(self, node: &str) -> Self {
        self.with(json!({"spec": {"nodeSelector": {HOSTNAME: node}}}))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = json!(value);
        self
    }

    pub fn scheduler(mut self, name: &str) -> Self {
        self.0["spec"]["schedulerName"] = json!(name);
        self
    }

    /// Gives a pod a claim from each of these templates.
    pub fn claiming(self, templates: &[&str]) -> Self {
        let claims =
            templates.iter().map(|own| json!({"name": own, "resourceClaimTemplateName": own}));
        self.with(json!({"spec": {"resourceClaims": claims.collect::<Value>()}}))
    }

    pub fn in_queue(self, queue: &str) -> Self {
        self.label(label::QUEUE, queue)
    }

    pub fn in_group(self, group: &str) -> Self {
        self.label(label::GROUP, group)
    }

    pub fn in_gang(self, gang: &str, size: usize) -> Self {
        self.in_group(gang).annotation(annotation::GROUP_SIZE, &size.to_string())
    }

    /// Has a Job wait without pods, until Berth resumes it.
    pub fn admitted(self) -> Self {
        self.annotation(annotation::ADMIT, "true").with(json!({"spec": {"suspend": true}}))
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Of its kind, in its namespace.
    pub fn api(&self, client: Client) -> Result<Api<DynamicObject>> {
        let kind = GroupVersionKind::try_from(TypeMeta::deserialize(&self.0)?)?;
        let resource = ApiResource::from_gvk(&kind);
        Ok(match self.0["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        })
    }

    pub async fn create(self, client: Client) -> Result<()> {
        let (api, object) = (self.api(client)?, DynamicObject::deserialize(&self.0)?);
        api.create(&PostParams::default(), &object).await?;
        // Only a node may be created with its status.
        if let Some(status) = object.data.get("status").filter(|_| self.0["kind"] != "Node") {
            let patch = Patch::Merge(json!({"status": status}));
            api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await?;
        }
        Ok(())
    }
}
