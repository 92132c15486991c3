//! A real kubelet with a container runtime of its own.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::network::{self, DOMAIN, GATEWAY};
use super::runtime::Runtime;
use crate::credentials::KUBECONFIG;
use crate::{Cluster, Process, tool};

/// Dropping it kills its kubelet and containers, and tells the API server nothing.
pub struct Node {
    pub name: String,
    // The kubelet goes first, or it would report the containers' end.
    _kubelet: Process,
    pub runtime: Runtime,
}

impl Node {
    /// Starts the node `n<number>`, with these images loaded.
    pub async fn start(cluster: &Cluster, number: u8, images: &[&str]) -> Result<Self> {
        let name = format!("n{number}");
        let folder = cluster.folder().join(&name);
        let runtime = Runtime::start(cluster, &folder, &network::of_node(number)).await?;
        for image in images {
            runtime.import(image).await?;
        }
        let settings = configuration(number, &folder, &runtime);
        fs::write(folder.join("kubelet.json"), settings.to_string())?;
        let flags: [&str; _] = [
            &format!("--config={name}/kubelet.json"),
            &format!("--kubeconfig={KUBECONFIG}"),
            &format!("--hostname-override={name}"),
            &format!("--node-ip={GATEWAY}"),
            &format!("--root-dir={}/kubelet", folder.display()),
            &format!("--cert-dir={name}/certificates"),
        ];
        let mut kubelet = cluster.spawn(&tool("kubelet")?, &flags)?;
        kubelet.wait_for_line("Successfully registered node").await?;
        Ok(Self { name, _kubelet: kubelet, runtime })
    }
}

fn configuration(number: u8, folder: &Path, runtime: &Runtime) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{}", runtime.socket().display()),
        "podLogsDir": folder.join("logs"),
        "volumePluginDir": folder.join("volume-plugins"),
        "port": 10250 + 100 * u16::from(number),
        "healthzPort": 0,
        // For `kubectl logs`. Nothing outside the namespace can reach the port.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [GATEWAY],
        "clusterDomain": DOMAIN,
        "resolvConf": "",

        // The machine is not this kubelet's to manage.
        "cgroupsPerQOS": false,
        // Without those cgroups the kubelet panics whenever it thinks that a container needs resizing.
        "featureGates": {"InPlacePodVerticalScaling": false},
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": false,
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,

        // So that tests wait seconds, not minutes, for a changed ConfigMap or a silent node.
        "syncFrequency": "2s",
        "nodeLeaseDurationSeconds": 8,
        "nodeStatusUpdateFrequency": "2s",
    })
}
