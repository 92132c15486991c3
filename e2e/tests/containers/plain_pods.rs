//! Pods outside any job. If this fails, suspect the cluster before Berth's jobs.

use anyhow::Result;
use berth_e2e::containers::isolated;
use berth_e2e::manifest::{HOSTNAME, Manifest, cpu, pod};
use serde_json::json;

use crate::site::{Site, shell};

#[test]
fn pod_reaches_one_on_another_node_through_a_service() -> Result<()> {
    isolated(async {
        let site = Site::with(2, &[]).await?;
        let on = |node: &str, name: &str, script: &str| {
            let pod = pod(name, cpu(1)).with(json!({"spec": shell(script)})).label("app", name);
            pod.with(json!({"spec": {"nodeSelector": {HOSTNAME: node}}}))
        };
        let spec = json!({"selector": {"app": "server"}, "ports": [{"port": 80}]});
        site.create([
            Manifest::of("v1", "Service", "web", json!({"spec": spec})).namespaced(),
            on("n1", "server", "hostname >index.html; httpd -f"),
            on("n2", "client", "until timeout 2 wget -qO- web 2>/dev/null; do sleep 1; done"),
        ])
        .await?;

        site.kubectl_wait(["--for=jsonpath={.status.phase}=Succeeded", "pod/client"]).await?;
        assert_eq!(site.kubectl(["logs", "client"]).await?, "server\n");
        Ok(())
    })
}
