//! The chart and the image, from `helm install` to `helm uninstall`, around work that keeps running.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use berth::api::names::{annotation, label};
use berth_e2e::containers::isolated;
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::manifest::{Manifest, cpu, dag_job, gang, pod, queue};
use berth_e2e::{BERTH_NAMESPACE, DEADLINE, eventually, repository};
use itertools::Itertools;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::{Site, shell, stage};

/// The users' namespace. Unlike `default`, it can be deleted.
const TEAM: &str = "team";
const REPLICAS: &str = "app.kubernetes.io/name=berth";
const UNTIL_TOLD: &str = "trap exit TERM; until [ -e /tmp/end ]; do sleep 0.2; done";

#[test]
fn work_outlives_an_upgrade_and_an_uninstall() -> Result<()> {
    isolated(async {
        let site = Site::bare(2, &["berth"]).await?;
        let _kube_scheduler = site.start_kube_scheduler(&json!({}))?;

        install(&site).await?;
        let old_replicas = replicas(&site).await?;
        submit_work(&site).await?;
        let gang = running(&site, &format!("{}=ring", label::GROUP)).await?;
        let tasks = running(&site, &format!("{}=report", label::JOB)).await?;

        upgrade(&site).await?;
        let new_replicas = replicas(&site).await?;
        assert!(new_replicas.iter().all(|name| !old_replicas.contains(name)), "{new_replicas:?}");
        // Once this is placed, the new leader has had its say about all that it found.
        site.create([in_team(pod("later", cpu(1)).with(json!({"spec": shell("true")})))]).await?;
        site.kubectl_wait(["-n", TEAM, "--for=condition=PodScheduled", "pod/later"]).await?;
        gang.assert_undisturbed(&site).await?;
        tasks.assert_undisturbed(&site).await?;

        for task in tasks.lives.keys() {
            kubectl(&site, &format!("exec {task} -- touch /tmp/end")).await?;
        }
        site.kubectl_wait(["-n", TEAM, "--for=condition=Complete", "dagjob/report"]).await?;

        site.create([in_team(report("unfinished"))]).await?;
        let tasks = running(&site, &format!("{}=unfinished", label::JOB)).await?;
        uninstall(&site).await?;
        gang.assert_undisturbed(&site).await?;
        tasks.assert_undisturbed(&site).await?;
        delete_all_without_berth(&site).await
    })
}

async fn install(site: &Site) -> Result<()> {
    let restricted = Manifest::of("v1", "Namespace", BERTH_NAMESPACE, json!({}));
    site.create([restricted.label("pod-security.kubernetes.io/enforce", "restricted")]).await?;
    helm(site, &["install", "berth", "charts/berth", "--create-namespace"]).await
}

/// To a later version of the chart, with other pods and another CRD.
async fn upgrade(site: &Site) -> Result<()> {
    let chart = TempDir::new()?;
    let original = repository().join("charts/berth/.");
    let copied = Command::new("cp").arg("-R").arg(original).arg(chart.path()).status()?;
    ensure!(copied.success(), "cannot copy the chart");
    let crds = chart.path().join("files/crds.yaml");
    let with_short_name = "plural: queues\n    shortNames: [later]\n";
    fs::write(&crds, fs::read_to_string(&crds)?.replace("plural: queues\n", with_short_name))?;

    let chart = chart.path().to_string_lossy();
    helm(site, &["upgrade", "berth", &chart, "--set=podAnnotations.version=later"]).await?;
    let names = kubectl(site, "get crd queues.berth.dev -o=jsonpath={.spec.names.shortNames[*]}");
    assert_eq!(names.await?, "later");
    Ok(())
}

async fn uninstall(site: &Site) -> Result<()> {
    let get = "get dagjob/unfinished placementgroup/ring queue/research -o=jsonpath={.items[*].metadata.uid}";
    let before = kubectl(site, get).await?;
    helm(site, &["uninstall", "berth"]).await?;
    eventually(async || {
        ensure!(pods(site, BERTH_NAMESPACE, "").await?.is_empty(), "Berth still has pods");
        Ok(())
    })
    .await?;
    assert_eq!(kubectl(site, get).await?, before);
    Ok(())
}

async fn delete_all_without_berth(site: &Site) -> Result<()> {
    let delete = async |what: &str| {
        kubectl(site, &format!("delete {what} --timeout={}s", DEADLINE.as_secs())).await
    };
    // In the foreground, a job goes only after its pods and its group.
    delete("dagjob/unfinished --cascade=foreground").await?;
    delete("placementgroup/ring queue/research").await?;
    delete(&format!("namespace {TEAM} {BERTH_NAMESPACE}")).await?;
    Ok(())
}

/// Waits until Berth has just two pods, Ready on different nodes, and one leads. Returns their names.
async fn replicas(site: &Site) -> Result<Vec<String>> {
    let leases = Api::<Lease>::namespaced(site.client(), BERTH_NAMESPACE);
    let replicas = eventually(async || {
        let replicas = pods(site, BERTH_NAMESPACE, REPLICAS).await?;
        ensure!(replicas.len() == 2, "Berth has {} pods", replicas.len());
        let holder = leases.get("berth").await?.spec.and_then(|lease| lease.holder_identity);
        let holder = holder.unwrap_or_default();
        ensure!(replicas.iter().any(|pod| holder.starts_with(&pod.name_any())), "{holder:?} leads");
        Ok(replicas)
    });
    let replicas = replicas.await?;
    site.kubectl_wait(["-n", BERTH_NAMESPACE, "--for=condition=Ready", "pods", "-l", REPLICAS])
        .await?;
    assert_eq!(replicas.iter().filter_map(node_of).sorted().collect_vec(), ["n1", "n2"]);
    assert_eq!(replicas.iter().map(restarts).collect_vec(), [0, 0]);
    Ok(replicas.iter().map(Pod::name_any).collect())
}

async fn submit_work(site: &Site) -> Result<()> {
    let team = Manifest::of("v1", "Namespace", TEAM, json!({})).in_queue("research");
    site.create([queue("research", json!({})), team]).await?;
    site.kubectl_wait(["-n", TEAM, "--for=create", "serviceaccount/default"]).await?;
    let ring = gang("ring", 2, cpu(1)).into_iter();
    let ring = ring.map(|pod| pod.with(json!({"spec": shell(UNTIL_TOLD)})));
    site.create(ring.chain([report("report")]).map(in_team)).await
}

/// A gang that waits to be told, and a stage after it. Neither has a retry.
fn report(name: &str) -> Manifest {
    let mut gather = stage("gather", 2, json!([]), UNTIL_TOLD);
    gather["gang"] = json!({});
    let publish = stage("publish", 1, json!([{"stage": "gather"}]), "true");
    dag_job(name, json!({"stages": [gather, publish]}))
}

fn in_team(manifest: Manifest) -> Manifest {
    manifest.with(json!({"metadata": {"namespace": TEAM}}))
}

/// Pods that were seen running.
struct Running {
    selector: String,
    lives: BTreeMap<String, Value>,
}

/// Waits until the selector matches two pods, which Berth has bound and which run.
async fn running(site: &Site, selector: &str) -> Result<Running> {
    eventually(async || {
        let pods = pods(site, TEAM, selector).await?;
        let phases = pods.iter().map(phase).collect_vec();
        ensure!(phases == ["Running"; 2], "the pods of {selector} are {phases:?}");
        assert!(pods.iter().all(|pod| pod.annotations().contains_key(annotation::BINDING)));
        Ok(Running { selector: selector.into(), lives: lives(&pods) })
    })
    .await
}

impl Running {
    async fn assert_undisturbed(&self, site: &Site) -> Result<()> {
        assert_eq!(lives(&pods(site, TEAM, &self.selector).await?), self.lives);
        Ok(())
    }
}

/// What would change if a pod were replaced, evicted or restarted, by its name.
fn lives(pods: &[Pod]) -> BTreeMap<String, Value> {
    let life = |pod: &Pod| {
        let deleted = &pod.metadata.deletion_timestamp;
        json!({"uid": pod.uid(), "deleted": deleted, "phase": phase(pod), "restarts": restarts(pod)})
    };
    pods.iter().map(|pod| (pod.name_any(), life(pod))).collect()
}

fn restarts(pod: &Pod) -> i32 {
    let containers = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    containers.map(|container| container.restart_count).sum()
}

async fn pods(site: &Site, namespace: &str, selector: &str) -> Result<Vec<Pod>> {
    let pods = Api::namespaced(site.client(), namespace);
    Ok(pods.list(&ListParams::default().labels(selector)).await?.items)
}

async fn helm(site: &Site, arguments: &[&str]) -> Result<()> {
    site.helm([arguments, &["--namespace", BERTH_NAMESPACE, "--wait"]].concat()).await.map(drop)
}

async fn kubectl(site: &Site, line: &str) -> Result<String> {
    site.kubectl(["--namespace", TEAM].into_iter().chain(line.split(' '))).await
}
