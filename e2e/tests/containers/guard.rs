//! The guard against a real kube-scheduler, with kubelets that reject whoever loses a race.

use anyhow::{Context, Result, bail, ensure};
use berth::api::names::label;
use berth_e2e::containers::isolated;
use berth_e2e::inspect::{node_of, phase, why_unscheduled};
use berth_e2e::manifest::{Manifest, cpu, gang, group, pod};
use berth_e2e::{BERTH_NAMESPACE, Berth, DEADLINE, eventually};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::ListParams;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::site::{Site, shell};

const NO_LEASE: &[&str] = &["--leader-elect=false"];
const HANDOVERS: usize = 20;
/// A device, of which the node is given one for each hand-over.
const SLOT: &str = "example.com/slot";
const MOST_TRIES_TO_HIT_THE_WINDOW: usize = 5;

fn one_slot() -> Value {
    json!({SLOT: "1"})
}

fn sleeper(pod: Manifest, resources: Value) -> Manifest {
    let mut spec = shell("trap exit TERM; sleep 9999 & wait");
    spec["containers"][0]["resources"] = json!({"limits": resources});
    pod.with(json!({"spec": spec}))
}

fn is_tainted(node: Option<&Node>) -> bool {
    let taints = node.and_then(|node| node.spec.as_ref()?.taints.as_ref());
    taints.into_iter().flatten().any(|taint| taint.key == "berth.dev/handover")
}

async fn placeholders(site: &Site) -> Result<Vec<Pod>> {
    let pods = Api::namespaced(site.client(), BERTH_NAMESPACE);
    Ok(pods.list(&ListParams::default().labels(label::PLACEHOLDER)).await?.items)
}

/// Waits until so many placeholders run, there are no others, and the node has no taint.
async fn comes_to_rest(site: &Site, count: usize) -> Result<()> {
    eventually(async || {
        let found = placeholders(site).await?;
        let phases: Vec<_> = found.iter().map(phase).collect();
        ensure!(phases == vec!["Running"; count], "the placeholders are {phases:?}");
        ensure!(!is_tainted(Some(&Api::all(site.client()).get("n1").await?)), "n1 is tainted");
        Ok(())
    })
    .await
}

async fn runs(site: &Site, name: &str) -> Result<()> {
    let pod = eventually(async || {
        let pod: Pod = site.api().get(name).await?;
        ensure!(phase(&pod) != "Pending", "{name} is pending: {:?}", why_unscheduled(&pod));
        Ok(pod)
    });
    let pod = pod.await?;
    ensure!(phase(&pod) == "Running", "{name} was rejected: {:?}", pod.status);
    Ok(())
}

/// One node whose slots an idle group holds, and a pod of kube-scheduler's that waits for one.
async fn contested(slots: usize) -> Result<(Site, Berth, berth_e2e::Process)> {
    let site = Site::without_berth(1, &["berth"]).await?;
    let capacity = json!({"status": {"capacity": {SLOT: slots.to_string()}}}).to_string();
    site.kubectl(["patch", "node/n1", "--subresource=status", "-p", &capacity]).await?;
    let (berth, scheduler) = (
        Berth::start_with(&site, NO_LEASE).await?,
        site.start_kube_scheduler(&json!({"podMaxBackoffSeconds": 1}))?,
    );
    let bundles = json!([{"name": "a", "count": slots, "resources": one_slot()}]);
    site.create([group("g", json!({"bundles": bundles}))]).await?;
    comes_to_rest(&site, slots).await?;
    site.create([sleeper(pod("rival", cpu(0)), one_slot()).scheduler("default-scheduler")]).await?;
    site.kubectl_wait(["--for=condition=PodScheduled=false", "pod/rival"]).await?;
    Ok((site, berth, scheduler))
}

async fn join(site: &Site, name: &str) -> Result<()> {
    site.create([sleeper(pod(name, cpu(0)), one_slot()).in_group("g")]).await
}

async fn assert_rival_waits(site: &Site) -> Result<()> {
    assert_eq!(node_of(&site.api().get("rival").await?), None);
    Ok(())
}

#[test]
fn every_handover_goes_to_the_member_and_no_pod_is_rejected() -> Result<()> {
    isolated(async {
        let (site, _berth, _scheduler) = contested(HANDOVERS).await?;
        for round in 1..=HANDOVERS {
            let name = format!("member-{round}");
            join(&site, &name).await?;
            runs(&site, &name).await?;
            comes_to_rest(&site, HANDOVERS - round).await?;
            assert_rival_waits(&site).await?;
        }
        Ok(())
    })
}

#[test]
fn berth_killed_between_taint_and_binding_cleans_up_when_it_is_back() -> Result<()> {
    isolated(async {
        let (site, mut berth, _scheduler) = contested(MOST_TRIES_TO_HIT_THE_WINDOW).await?;
        for round in 1..=MOST_TRIES_TO_HIT_THE_WINDOW {
            let (name, nodes) = (format!("member-{round}"), Api::all(site.client()));
            let tainted = timeout(DEADLINE, await_condition(nodes.clone(), "n1", is_tainted));
            let (tainted, joined) = tokio::join!(tainted, join(&site, &name));
            berth.kill().await?;
            joined.and(tainted.context("no taint came")?.map_err(Into::into))?;
            let was_half_way = is_tainted(Some(&nodes.get("n1").await?))
                && node_of(&site.api().get(&name).await?).is_none();

            berth = Berth::start_with(&site, NO_LEASE).await?;
            runs(&site, &name).await?;
            comes_to_rest(&site, MOST_TRIES_TO_HIT_THE_WINDOW - round).await?;
            assert_rival_waits(&site).await?;
            if was_half_way {
                return Ok(());
            }
        }
        bail!("no kill came between the taint and the binding")
    })
}

#[test]
fn chart_runs_the_guard_and_a_second_kube_scheduler_and_leaves_nothing_behind() -> Result<()> {
    isolated(async {
        let site = Site::bare(1, &["berth", "kube-scheduler"]).await?;
        let _scheduler = site.start_kube_scheduler(&json!({}))?;
        let helm = async |line: &str| {
            site.helm(line.split(' ').chain(["-n", BERTH_NAMESPACE, "--wait"])).await
        };
        let values = "kubeScheduler.enabled=true,kubeScheduler.image=kube-scheduler";
        helm(&format!("install berth charts/berth --create-namespace --set {values}")).await?;

        let tiny = json!({"cpu": "100m"});
        let relayed = |pod| sleeper(pod, tiny.clone()).scheduler("berth-kube-scheduler");
        site.create(gang("ring", 2, cpu(0)).into_iter().chain([pod("plain", cpu(0))]).map(relayed))
            .await?;
        site.create([group(
            "g",
            json!({"bundles": [{"name": "a", "count": 2, "resources": tiny}]}),
        )])
        .await?;
        for name in ["ring-0", "ring-1", "plain"] {
            runs(&site, name).await?;
        }
        comes_to_rest(&site, 2).await?;
        site.create([relayed(pod("member", cpu(0))).in_group("g")]).await?;
        runs(&site, "member").await?;
        comes_to_rest(&site, 1).await?;

        // As if the uninstall had caught a hand-over.
        site.kubectl(["scale", "deployment/berth", "-n", BERTH_NAMESPACE, "--replicas=0"]).await?;
        site.kubectl_wait([
            "--for=delete",
            "pods",
            "-n",
            BERTH_NAMESPACE,
            "-l",
            "app.kubernetes.io/name=berth",
        ])
        .await?;
        site.kubectl(["taint", "node", "n1", "berth.dev/handover:NoSchedule"]).await?;
        helm("uninstall berth").await?;
        comes_to_rest(&site, 0).await
    })
}
