//! One node's containerd, and the containers that runc runs for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::programs::container_tools;
use crate::{Cluster, Process, process};

/// Where containerd keeps what belongs to Kubernetes.
const CONTAINERD_NAMESPACE: &str = "k8s.io";

/// Dropping it kills containerd and every container.
pub struct Runtime {
    containerd: Process,
    folder: PathBuf,
}

impl Runtime {
    pub async fn start(cluster: &Cluster, folder: &Path, network: &Value) -> Result<Self> {
        fs::create_dir_all(folder.join("cni"))?;
        fs::write(folder.join("cni/pods.conflist"), network.to_string())?;
        let file = folder.join("containerd.toml");
        fs::write(&file, configuration(folder))?;
        let flag = format!("--config={}", file.display());
        let mut containerd = cluster.spawn(Path::new("containerd"), &[&flag])?;
        containerd.wait_for_line("containerd successfully booted").await?;
        Ok(Self { containerd, folder: folder.into() })
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.join("containerd.sock")
    }

    /// Loads an image that `scripts/build-image.sh` has built.
    pub async fn import(&self, image: &str) -> Result<()> {
        let mut ctr = process::command(Path::new("ctr"), &self.folder);
        ctr.arg("--address").arg(self.socket());
        ctr.args(["--namespace", CONTAINERD_NAMESPACE, "images", "import"]);
        ctr.arg(container_tools().join(format!("images/{image}.tar")));
        process::output(ctr).await.map(drop)
    }

    /// Sends a signal, such as `STOP`, to a container.
    pub async fn signal(&self, container: &str, signal: &str) -> Result<()> {
        process::output(self.runc(&["kill", container, signal])).await.map(drop)
    }

    fn runc(&self, arguments: &[&str]) -> Command {
        let mut runc = process::command(Path::new("runc"), &self.folder);
        runc.arg("--root").arg(self.containers()).args(arguments);
        runc
    }

    /// Has a folder for each container, named by its id.
    fn containers(&self) -> PathBuf {
        self.folder.join("runc").join(CONTAINERD_NAMESPACE)
    }
}

impl Drop for Runtime {
    /// Containers outlive containerd, and their cgroups would outlive even the namespaces.
    fn drop(&mut self) {
        self.containerd.kill();
        for container in fs::read_dir(self.containers()).into_iter().flatten().flatten() {
            // This fails only if it is gone already.
            let _ = self.runc(&["delete", "--force"]).arg(container.file_name()).output();
        }
    }
}

fn configuration(folder: &Path) -> String {
    let folder = folder.display();
    format!(
        r#"
        version = 2
        root = "{folder}/containerd"
        state = "{folder}/state"
        grpc.address = "{folder}/containerd.sock"
        disabled_plugins = ["io.containerd.internal.v1.opt"]

        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "busybox:latest"
        # Containers then stay within the cgroup, and so the limits, of whoever runs the tests.
        disable_cgroup = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}

        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.Root = "{folder}/runc"
        "#
    )
}
