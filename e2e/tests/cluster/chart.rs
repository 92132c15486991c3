//! The chart against an API server. No pod of it runs here; the tests with containers see to that.

use anyhow::{Result, ensure};
use berth_e2e::manifest::{cpu, node};
use berth_e2e::{BERTH_NAMESPACE, Berth, Cluster, eventually};
use itertools::{Itertools, iproduct};
use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use kube::Api;
use serde_json::json;

use crate::node_policy::{nodes_as, until_in_force};
use crate::scene::assert_says;

async fn helm(cluster: &Cluster, line: &str) -> Result<String> {
    cluster.helm(line.split(' ').chain(["--namespace", BERTH_NAMESPACE])).await
}

#[tokio::test]
async fn queues_from_values_come_with_the_first_install_follow_upgrades_and_stay() -> Result<()> {
    let cluster = Cluster::bare().await?;
    let weights =
        async || cluster.kubectl(["get", "queues", "-o=jsonpath={.items[*].spec.weight}"]).await;
    let install = "install berth charts/berth --create-namespace --set queues.a.weight=2";
    assert_says(&helm(&cluster, install).await?, &["kubectl get placementgroups"]);
    assert_eq!(weights().await?, "2");

    helm(&cluster, "upgrade berth charts/berth --set queues.a.weight=3,queues.b.weight=4").await?;
    assert_eq!(weights().await?, "3 4");
    helm(&cluster, "uninstall berth --no-hooks").await?;
    assert_eq!(weights().await?, "3 4");
    helm(&cluster, install).await?;
    assert_eq!(weights().await?, "2 4");
    Ok(())
}

#[tokio::test]
async fn guard_is_on_unless_the_values_turn_it_off() -> Result<()> {
    let cluster = Cluster::bare().await?;
    let guard = async || {
        let path = "-o=jsonpath={..env[?(@.name=='BERTH_GUARD')].value}";
        cluster.kubectl(["get", "deployment/berth", "-n", BERTH_NAMESPACE, path]).await
    };
    helm(&cluster, "install berth charts/berth --create-namespace").await?;
    assert_eq!(guard().await?, "true");
    let notes = helm(&cluster, "upgrade berth charts/berth --set guard.enabled=false").await?;
    assert_eq!(guard().await?, "false");
    assert_says(&notes, &["The guard is off"]);
    Ok(())
}

#[tokio::test]
async fn uninstall_clears_the_nodes_under_a_policy_even_with_the_guard_off() -> Result<()> {
    let cluster = Cluster::bare().await?;
    helm(&cluster, "install berth charts/berth --create-namespace --set guard.enabled=false")
        .await?;
    let taints =
        json!({"spec": {"taints": [{"key": "berth.dev/handover", "effect": "NoSchedule"}]}});
    cluster.create([node("n1", cpu(1)).with(taints)]).await?;

    let play_the_hooks_pod = async {
        cluster.kubectl_wait(["--for=create", "job/berth-unguard", "-n", BERTH_NAMESPACE]).await?;
        let account = cluster.write_kubeconfig_of(BERTH_NAMESPACE, "berth-unguard").await?;
        until_in_force(&nodes_as(&account).await?, "berth-unguard").await?;
        Berth::command(&cluster, &["unguard", &format!("--kubeconfig={}", account.display())])
            .await?;
        let time = "2025-01-01T00:00:00Z";
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"startTime": time, "completionTime": time, "conditions": conditions});
        let patch = format!("-p={}", json!({"status": status}));
        cluster
            .kubectl([
                "patch",
                "job/berth-unguard",
                "-n",
                BERTH_NAMESPACE,
                "--subresource=status",
                &patch,
            ])
            .await
    };
    tokio::try_join!(helm(&cluster, "uninstall berth"), play_the_hooks_pod)?;
    assert_eq!(cluster.kubectl(["get", "node/n1", "-o=jsonpath={.spec.taints}"]).await?, "");
    let left =
        cluster.kubectl(["get", "clusterroles,validatingadmissionpolicies", "-o=name"]).await?;
    assert!(!left.contains("berth"), "{left}");
    Ok(())
}

#[tokio::test]
async fn hook_that_cannot_run_stops_neither_the_uninstall_nor_the_next_install() -> Result<()> {
    let cluster = Cluster::bare().await?;
    let install = "install berth charts/berth --create-namespace";
    helm(&cluster, install).await?;
    let complaint = helm(&cluster, "uninstall berth --timeout=5s").await.unwrap_err();
    assert_says(&complaint.to_string(), &["berth-unguard"]);
    assert_eq!(helm(&cluster, "list --short").await?, "");
    helm(&cluster, install).await.map(drop)
}

#[tokio::test]
async fn chart_passes_lint_and_refuses_a_misspelt_value() -> Result<()> {
    let cluster = Cluster::bare().await?;
    let everything =
        "serviceMonitor.enabled=true,prometheusRule.enabled=true,grafanaDashboard.enabled=true";
    helm(&cluster, &format!("lint --strict charts/berth --set {everything}")).await?;
    let refusal = helm(&cluster, "template charts/berth --set replicaCont=3").await.unwrap_err();
    assert_says(&refusal.to_string(), &["replicaCont", "not allowed"]);
    Ok(())
}

#[tokio::test]
async fn roles_grant_exactly_what_berth_says_it_needs() -> Result<()> {
    let cluster = Cluster::start().await?;
    let everywhere = Api::<ClusterRole>::all(cluster.client()).get("berth").await?.rules;
    let at_home =
        Api::<Role>::namespaced(cluster.client(), BERTH_NAMESPACE).get("berth").await?.rules;
    let rules = everywhere.into_iter().chain(at_home).flatten();
    let granted = rules.flat_map(|rule| {
        iproduct!(
            rule.verbs,
            rule.resources.unwrap_or_default(),
            rule.api_groups.unwrap_or_default()
        )
    });
    let granted = granted.map(|(verb, kind, group)| {
        format!("{verb} {kind}.{group}").trim_end_matches('.').to_owned()
    });

    cluster.kubectl(["delete", "clusterrolebinding", "berth-queue-reader"]).await?;
    cluster.kubectl(["create", "serviceaccount", "nobody"]).await?;
    let nobody = cluster.write_kubeconfig_of("default", "nobody").await?;
    let mut berth = Berth::launch_as(&cluster, &nobody, "berth=info", &[])?;
    let missing = berth.process.wait_for_line("It may not: ").await?;
    let missing = missing.split(", ").map(|need| need.trim_end_matches(" in namespace default"));
    assert_eq!(missing.sorted().collect_vec(), granted.sorted().collect_vec());

    eventually(async || {
        ensure!(berth.probe("/readyz").await?.1.contains("lacks permissions"));
        Ok(())
    })
    .await?;
    assert_eq!(berth.process.log().matches("ERROR").count(), 1);
    Ok(())
}

#[test]
fn install_manifest_has_no_hook_since_kubectl_would_run_it_at_once() {
    assert!(!include_str!("../../../manifests/install.yaml").contains("helm.sh/hook"));
}
