//! What Berth's service account may change on a node.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_e2e::manifest::{cpu, node};
use berth_e2e::{SharedCluster, eventually};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Config};
use serde_json::{Value, json};

use crate::scene::assert_says;

/// kubectl would not do: it gets a node before it patches it, which these accounts may not.
pub async fn nodes_as(kubeconfig: &Path) -> Result<Api<Node>> {
    let (kubeconfig, options) = (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
    Ok(Api::all(Config::from_custom_kubeconfig(kubeconfig, &options).await?.try_into()?))
}

async fn patch(nodes: &Api<Node>, node: &str, patch: &Value) -> kube::Result<Node> {
    nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch)).await
}

fn taints(taints: Value) -> Value {
    json!({"spec": {"taints": taints}})
}

fn own_annotations(value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {
        "cluster-autoscaler.kubernetes.io/scale-down-disabled": value,
        "karpenter.sh/do-not-disrupt": value,
        "berth.dev/kept-for-outputs": value,
        "berth.dev/suspicion": value,
    }}})
}

/// Waits until the API server has loaded the policy, which it does a moment after it is made.
pub async fn until_in_force(nodes: &Api<Node>, policy: &str) -> Result<()> {
    eventually(async || {
        let label = Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
        let outcome = nodes.patch("n1", &PatchParams::default().dry_run(), &label).await;
        let refusal = outcome.err().context("a label is allowed")?.to_string();
        ensure!(refusal.contains(&format!("ValidatingAdmissionPolicy '{policy}'")), refusal);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn berth_may_change_only_its_own_taint_and_annotations() -> Result<()> {
    let cluster = SharedCluster::take().await?;
    let theirs = json!({"key": "gpu", "effect": "NoExecute", "timeAdded": "2025-01-01T00:00:00Z"});
    let own = json!({"key": "berth.dev/handover", "effect": "NoSchedule"});
    let furnished = node("n1", cpu(1)).annotation("theirs", "1").with(taints(json!([theirs])));
    cluster.create([furnished, node("bare", cpu(1))]).await?;
    let nodes = nodes_as(&cluster.kubeconfig_of("berth")).await?;
    until_in_force(&nodes, "berth-nodes").await?;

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
        patch(&nodes, node, &allowed).await.with_context(|| allowed.to_string())?;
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
        let refusal = patch(&nodes, "n1", &refused).await.expect_err(&refused.to_string());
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
        let refusal = patch(&nodes, "n1", &owned).await.expect_err("an owner").to_string();
        ensure!(refusal.contains("berth-nodes"), refusal);
        Ok(())
    })
    .await?;
    cluster.kubectl(["cordon", "n1"]).await.map(drop)
}
