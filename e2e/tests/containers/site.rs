//! What every test starts from: real nodes, and Berth.

use std::ops::{Deref, DerefMut};

use anyhow::Result;
use berth_e2e::Berth;
use berth_e2e::containers::ContainerCluster;
use serde_json::{Value, json};

pub struct Site {
    _berth: Berth,
    cluster: ContainerCluster,
}

impl Site {
    pub async fn with(nodes: u8, images: &[&str]) -> Result<Self> {
        let cluster = ContainerCluster::start(nodes, images).await?;
        Ok(Self { _berth: Berth::start(&cluster).await?, cluster })
    }
}

/// The spec of a pod that runs this shell script.
pub fn shell(script: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": "busybox",
        "imagePullPolicy": "Never",
        "command": ["sh", "-euc", script],
        "resources": {"requests": {"cpu": "100m"}},
    });
    json!({"restartPolicy": "Never", "containers": [container]})
}

impl Deref for Site {
    type Target = ContainerCluster;

    fn deref(&self) -> &ContainerCluster {
        &self.cluster
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut ContainerCluster {
        &mut self.cluster
    }
}

impl Drop for Site {
    /// The test runner shows this only if the test failed.
    fn drop(&mut self) {
        eprintln!("{}{}", self.logs(), self.container_logs());
    }
}
