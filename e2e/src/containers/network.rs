//! One bridge that joins all pods, with Services and DNS.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::control_plane::SERVICE_RANGE;
use crate::credentials::KUBECONFIG;
use crate::programs::{container_tools, repository, tool};
use crate::{Cluster, Process, process};

const BRIDGE: &str = "pods";
/// The bridge's address, and so that of every node, of the API server and of DNS.
pub const GATEWAY: &str = "10.244.0.1";
pub const DOMAIN: &str = "cluster.local";

pub async fn make_bridge() -> Result<()> {
    for line in [
        // Left to itself, a bridge changes its MAC address as pods come and go.
        format!("link add {BRIDGE} address 02:00:00:00:00:01 type bridge"),
        format!("address add {GATEWAY}/16 dev {BRIDGE}"),
        format!("link set {BRIDGE} up"),
        // Without a route, a test's own calls would fail before kube-proxy's rules could redirect them.
        format!("route add {SERVICE_RANGE} dev {BRIDGE}"),
    ] {
        let mut ip = process::command(Path::new("ip"), repository());
        ip.args(line.split(' '));
        process::output(ip).await?;
    }
    Ok(())
}

/// Returns kube-proxy and CoreDNS.
pub async fn start_services(cluster: &Cluster) -> Result<[Process; 2]> {
    Ok([kube_proxy(cluster)?, coredns(cluster).await?])
}

/// The CNI configuration of a node, whose pods get the addresses `10.244.<number>.*`.
pub fn of_node(number: u8) -> Value {
    let range = json!({
        "subnet": "10.244.0.0/16",
        "rangeStart": format!("10.244.{number}.1"),
        "rangeEnd": format!("10.244.{number}.254"),
        "gateway": GATEWAY,
    });
    let addresses =
        json!({"type": "host-local", "ranges": [[range]], "routes": [{"dst": "0.0.0.0/0"}]});
    let plugin = json!({"type": "bridge", "bridge": BRIDGE, "ipam": addresses});
    json!({"cniVersion": "1.0.0", "name": format!("node-{number}"), "plugins": [plugin]})
}

/// One serves all nodes, since they share a network namespace.
fn kube_proxy(cluster: &Cluster) -> Result<Process> {
    let flags = [
        &format!("--kubeconfig={KUBECONFIG}"),
        "--hostname-override=n1",
        "--masquerade-all",
        // With 0 it leaves the kernel's settings alone.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
        "--oom-score-adj=0",
    ];
    cluster.spawn(&tool("kube-proxy")?, &flags)
}

async fn coredns(cluster: &Cluster) -> Result<Process> {
    let corefile = format!(
        ". {{
            bind {GATEWAY}
            errors
            kubernetes {DOMAIN} in-addr.arpa {{
                kubeconfig {KUBECONFIG} local
            }}
        }}"
    );
    fs::write(cluster.folder().join("Corefile"), corefile)?;
    let mut coredns = cluster.spawn(&container_tools().join("coredns/bin/coredns"), &[])?;
    coredns.wait_for_line("CoreDNS-").await?;
    Ok(coredns)
}
