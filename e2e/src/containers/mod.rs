//! A cluster whose pods really run: kubelets, containerd, runc, kube-proxy and CoreDNS. It needs
//! root, and starts only inside [`isolated`]. `make test-containers` installs its parts.

mod isolation;
mod network;
mod node;
mod runtime;

use std::convert::Infallible;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use serde_json::json;
use tokio::time::sleep;

pub use self::isolation::isolated;
use self::node::Node;
use crate::control_plane::Reach;
use crate::inspect::node_of;
use crate::manifest::Manifest;
use crate::{BERTH_NAMESPACE, Cluster, Process, control_plane, process};

pub struct ContainerCluster {
    // Fields are dropped in this order.
    nodes: Vec<Node>,
    _network: [Process; 2],
    _controllers: Process,
    _kube_scheduler: Option<Process>,
    cluster: Cluster,
}

impl ContainerCluster {
    /// Waits until so many nodes, named from `n1`, are Ready. Each has `busybox` and these images.
    pub async fn start(nodes: u8, images: &[&str]) -> Result<Self> {
        let cluster = control_plane_on_the_bridge().await?;
        cluster.install_all_but_the_pods().await?;
        Self::around(cluster, nodes, images).await
    }

    /// The same, with nothing of Berth's installed.
    pub async fn bare(nodes: u8, images: &[&str]) -> Result<Self> {
        Self::around(control_plane_on_the_bridge().await?, nodes, images).await
    }

    /// The same, with Berth installed by its chart and running in pods, from this image of the tools' folder.
    pub async fn with_chart(nodes: u8, image: &str) -> Result<Self> {
        let mut own = Self::bare(nodes, &[image]).await?;
        own._kube_scheduler = Some(own.start_kube_scheduler(&json!({}))?);
        let install = format!(
            "install berth charts/berth -n {BERTH_NAMESPACE} --create-namespace --wait --set=leaseDuration=6s"
        );
        own.helm(install.split(' ')).await?;
        Ok(own)
    }

    async fn around(cluster: Cluster, nodes: u8, images: &[&str]) -> Result<Self> {
        let controllers = control_plane::controller_manager_for_real_nodes(cluster.folder())?;
        let network = network::start_services(&cluster).await?;
        let images = [&["busybox"], images].concat();
        let nodes = try_join_all((1..=nodes).map(|n| Node::start(&cluster, n, &images))).await?;
        cluster.kubectl_wait(["--for=condition=Ready", "nodes", "--all"]).await?;
        // Pods are refused until their service account is there.
        cluster.kubectl_wait(["--for=create", "serviceaccount/default"]).await?;
        Ok(Self {
            nodes,
            _network: network,
            _controllers: controllers,
            _kube_scheduler: None,
            cluster,
        })
    }

    /// Kills the node's kubelet and containers. The control plane finds out by its silence.
    pub fn stop_node(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        self.nodes.remove(position);
        Ok(())
    }

    /// Has a running pod's first container hang until it is killed.
    pub async fn freeze(&self, pod: &Pod) -> Result<()> {
        self.signal(pod, "STOP").await
    }

    /// Kills a running pod's first container.
    pub async fn kill(&self, pod: &Pod) -> Result<()> {
        self.signal(pod, "KILL").await
    }

    /// Kills the first container of every pod that runs on a node, for as long as it is awaited.
    pub async fn fail_pods_on(&self, node: &str) -> Result<Infallible> {
        let running =
            ListParams::default().fields(&format!("spec.nodeName={node},status.phase=Running"));
        loop {
            for pod in self.api::<Pod>().list(&running).await? {
                // This fails only if it has ended already.
                let _ = self.kill(&pod).await;
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn signal(&self, pod: &Pod, signal: &str) -> Result<()> {
        let node = &self.nodes[self.position(node_of(pod).context("the pod has no node")?)?];
        let containers = pod.status.iter().flat_map(|status| &status.container_statuses);
        let id = containers.flatten().next().and_then(|status| status.container_id.as_ref());
        let id = id.context("the pod has no container yet")?;
        node.runtime.signal(id.trim_start_matches("containerd://"), signal).await
    }

    /// Adds a volume that all nodes share, for one claim of up to 1Gi. Returns its folder.
    pub async fn add_shared_volume(&self) -> Result<PathBuf> {
        let mut names = (0..usize::MAX).map(|number| format!("shared-{number}"));
        let name = names.find(|name| !self.folder().join(name).exists()).unwrap_or_default();
        let folder = self.folder().join(&name);
        fs::create_dir(&folder)?;
        let spec = json!({
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteMany"],
            "hostPath": {"path": folder},
        });
        let volume = Manifest::of("v1", "PersistentVolume", &name, json!({"spec": spec}));
        self.create([volume]).await?;
        Ok(folder)
    }

    /// The end of the output of every container that its kubelet has not yet removed.
    pub fn container_logs(&self) -> String {
        let pattern = self.folder().join("*/logs/*/*/*.log");
        let logs = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
        logs.map(|log| format!("{}\n{}", log.display(), process::tail(&log))).collect()
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.nodes.iter().position(|node| node.name == name);
        position.with_context(|| format!("no node {name} is running"))
    }
}

async fn control_plane_on_the_bridge() -> Result<Cluster> {
    ensure!(isolation::is_isolated(), "this would change the machine's own network");
    network::make_bridge().await?;
    Cluster::bare_with(Reach::Pods(network::GATEWAY), crate::Gates::Default).await
}

impl Deref for ContainerCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
