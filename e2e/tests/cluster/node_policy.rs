//! What Berth's service account may change on a node.

use anyhow::{Context, Result, ensure};
use berth_e2e::manifest::{cpu, node};
use berth_e2e::{Cluster, eventually};
use serde_json::{Value, json};

use crate::scene::assert_says;

const BERTH: &str = "--as=system:serviceaccount:berth-system:berth";

async fn patch(cluster: &Cluster, node: &str, patch: &Value) -> Result<String> {
    cluster.kubectl(["patch", "node", node, BERTH, "--type=merge", "-p", &patch.to_string()]).await
}

fn taints(taints: Value) -> Value {
    json!({"spec": {"taints": taints}})
}

fn own_annotations(value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {
        "cluster-autoscaler.kubernetes.io/scale-down-disabled": value,
        "karpenter.sh/do-not-disrupt": value,
        "berth.dev/kept-for-outputs": value,
    }}})
}

/// Waits until the API server has loaded the policy, which it does a moment after it is made.
pub async fn until_in_force(cluster: &Cluster, user: &str, policy: &str) -> Result<()> {
    eventually(async || {
        let label = r#"-p={"metadata":{"labels":{"a":"b"}}}"#;
        let outcome = cluster.kubectl(["patch", "node/n1", user, "--dry-run=server", label]).await;
        let refusal = outcome.err().context("a label is allowed")?.to_string();
        ensure!(refusal.contains(&format!("ValidatingAdmissionPolicy '{policy}'")), refusal);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn berth_may_change_only_its_own_taint_and_annotations() -> Result<()> {
    let cluster = Cluster::start().await?;
    let theirs = json!({"key": "gpu", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"});
    let own = json!({"key": "berth.dev/handover", "effect": "NoSchedule"});
    let furnished = node("n1", cpu(1)).annotation("theirs", "1").with(taints(json!([theirs])));
    cluster.create([furnished, node("bare", cpu(1))]).await?;
    until_in_force(&cluster, BERTH, "berth-nodes").await?;

    for (node, allowed) in [
        ("n1", taints(json!([theirs, own]))),
        ("n1", own_annotations(Some("true"))),
        ("n1", taints(json!([theirs]))),
        ("n1", own_annotations(None)),
        ("bare", taints(json!([own]))),
        ("bare", own_annotations(Some("true"))),
        ("bare", taints(json!([]))),
        ("bare", own_annotations(None)),
    ] {
        assert_eq!(patch(&cluster, node, &allowed).await?, format!("node/{node} patched\n"));
    }
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "bare", "uid": "1"});
    for refused in [
        json!({"metadata": {"labels": {"berth.dev/partition": "a"}}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {"other": "1"}}}),
        json!({"metadata": {"annotations": {"theirs": "2"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"providerID": "example://1"}}),
        json!({"spec": {"podCIDR": "10.1.0.0/24"}}),
        taints(json!([own])),
        taints(json!([{"key": "gpu", "effect": "NoSchedule"}])),
        taints(json!([theirs, {"key": "other", "effect": "NoSchedule"}])),
        taints(json!([theirs, {"key": "berth.dev/handover", "effect": "NoExecute"}])),
    ] {
        let refusal = patch(&cluster, "n1", &refused).await.expect_err(&refused.to_string());
        assert_says(&refusal.to_string(), &["berth-nodes", "Berth may"]);
    }
    // Without the right to delete nodes, another admission plugin would refuse an owner first.
    for line in [
        "create clusterrole deleter --verb=delete --resource=nodes",
        "create clusterrolebinding deleter --clusterrole=deleter --serviceaccount=berth-system:berth",
    ] {
        cluster.kubectl(line.split(' ')).await?;
    }
    eventually(async || {
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        let refusal = patch(&cluster, "n1", &owned).await.expect_err("an owner").to_string();
        ensure!(refusal.contains("berth-nodes"), refusal);
        Ok(())
    })
    .await?;
    cluster.kubectl(["cordon", "n1"]).await.map(drop)
}
