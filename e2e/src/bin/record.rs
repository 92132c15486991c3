//! Prints what a release of Berth has stored in the middle of its work, for the upgrade test.

use std::fs;
use std::path::{PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use berth::api::DagJob;
use berth_e2e::inspect::{phase, why_unscheduled};
use berth_e2e::manifest::{
    HOSTNAME, Manifest, cpu, dag_job, gang, group, namespace, nodes, pod, queue, stage,
};
use berth_e2e::{BERTH_NAMESPACE, Berth, Cluster, Kubelet, RESULT, eventually};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

const KINDS: &str = "nodes,queues,placementgroups,dagjobs,pods,configmaps,services,leases";
/// Leaves out what the API server makes for itself.
const NOT_BUILT_IN: &str = "--field-selector=metadata.name!=kubernetes";

#[derive(Parser)]
struct Options {
    /// The release's `berth` binary
    release: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let release = absolute(Options::parse().release)?;
    let cluster = Cluster::bare().await?;
    let crds = cluster.kubeconfig().with_file_name("crds.yaml");
    fs::write(&crds, cluster.command(&release).arg("crds").output()?.stdout)?;
    let crds = format!("--filename={}", crds.display());
    cluster.kubectl(["apply", &crds]).await?;
    cluster.kubectl_wait(["--for=condition=Established", &crds]).await?;

    let kubelet = Kubelet::start(&cluster);
    let queues = [("team", json!({})), ("fresh", json!({})), ("capped", json!({"limit": cpu(3)}))];
    let queues = queues.map(|(name, spec)| queue(name, spec));
    cluster.create(nodes(4, cpu(4)).chain(queues).chain([namespace(BERTH_NAMESPACE)])).await?;
    let flags = ["run", "--listen=127.0.0.1:0", "--namespace", BERTH_NAMESPACE];
    let berth = Berth { process: cluster.spawn(&release, &flags)? };
    start_groups(&cluster).await?;
    run_half_of_a_job(&cluster, &kubelet).await?;
    submit_work_that_waits(&cluster).await?;
    berth.terminate().await?;

    let listing = cluster.kubectl(["get", KINDS, "--all-namespaces", NOT_BUILT_IN, "-o=json"]);
    let listing: Value = serde_json::from_str(&listing.await?)?;
    let objects = listing["items"].as_array().context("kubectl printed no list")?;
    for object in objects.iter().filter(|own| own["metadata"]["namespace"] != "kube-system") {
        print!("---\n{}", serde_saphyr::to_string(object)?);
    }
    Ok(())
}

/// On n1, a group with one member and an idle bundle. On n2, a gang made from pods.
async fn start_groups(cluster: &Cluster) -> Result<()> {
    let reserved = group_on("n1", "reserved", 2, 2);
    let gang = gang("gang", 2, cpu(1)).into_iter().map(|pod| pod.in_queue("team").only_on("n2"));
    cluster.create([reserved]).await?;
    cluster.create(gang.chain([pod("member", cpu(2)).in_group("reserved")])).await?;
    until_running(cluster, 3).await
}

/// On n3. `extract` has finished, and `transform` is half done after one failure. The gang `train`
/// runs, and `load` has yet to start.
async fn run_half_of_a_job(cluster: &Cluster, kubelet: &Kubelet) -> Result<()> {
    let stage = |name: &str, runtime, needs: &[&str], more| {
        let needs = needs.iter().map(|parent| json!({"stage": parent})).collect();
        let metadata = json!({"annotations": {RESULT: format!("result of {name}")}});
        let spec = json!({"nodeSelector": {HOSTNAME: "n3"}});
        let template = json!({"template": {"metadata": metadata, "spec": spec}});
        Manifest(stage(name, 2, runtime, needs)).with(template).with(more).0
    };
    let stages = [
        stage("extract", "0s", &[], json!({"output": {"size": "1Gi", "nodeLocal": true}})),
        stage("transform", "1h", &["extract"], json!({})),
        stage("train", "1h", &["extract"], json!({"gang": {}})),
        stage("load", "0s", &["extract", "transform", "train"], json!({})),
    ];
    cluster.create([dag_job("etl", json!({"queue": "team", "stages": stages}))]).await?;
    for (attempt, end) in [("transform-0-0", "Succeeded"), ("transform-1-0", "Failed")] {
        let name = eventually(async || {
            let pods = cluster.api::<Pod>().list(&ListParams::default()).await?;
            let mut names = pods.iter().map(ResourceExt::name_any);
            names.find(|name| name.ends_with(attempt)).context("the task has no pod")
        });
        kubelet.end(&name.await?, end).await?;
    }
    until_running(cluster, 6).await?;
    eventually(async || {
        let status = cluster.api::<DagJob>().get("etl").await?.status.unwrap_or_default();
        let attempts = status.stages.iter().flat_map(|stage| &stage.attempts);
        ensure!(attempts.count() > 0, "the status lacks the failure");
        Ok(())
    })
    .await
}

/// `wide` has the earmark on n4's room, and `over-limit` that on its queue's limit. `narrow` would
/// fit, and its queue comes first, so only the earmark holds it back.
async fn submit_work_that_waits(cluster: &Cluster) -> Result<()> {
    let capped = |name, node| pod(name, cpu(2)).in_queue("capped").only_on(node);
    cluster.create([capped("blocker", "n4")]).await?;
    until_running(cluster, 7).await?;
    cluster.create([group_on("n4", "wide", 1, 4), capped("over-limit", "n2")]).await?;
    for name in ["team", "capped"] {
        let has_earmark = "--for=jsonpath={.status.earmarks[0].kind}";
        cluster.kubectl_wait([has_earmark, &format!("queue/{name}")]).await?;
    }
    cluster.create([pod("narrow", cpu(1)).in_queue("fresh").only_on("n4")]).await?;
    for name in ["over-limit", "narrow"] {
        eventually(async || {
            let pod = cluster.api().get(name).await?;
            why_unscheduled(&pod).map(drop).with_context(|| format!("{name} gives no reason"))
        })
        .await?;
    }
    Ok(())
}

fn group_on(node: &str, name: &str, count: u32, cpus: u32) -> Manifest {
    let bundle = json!({
        "name": "worker", "count": count, "resources": cpu(cpus), "nodeSelector": {HOSTNAME: node},
    });
    group(name, json!({"queue": "team", "bundles": [bundle]}))
}

async fn until_running(cluster: &Cluster, count: usize) -> Result<()> {
    eventually(async || {
        let pods = cluster.api::<Pod>().list(&ListParams::default()).await?;
        let running = pods.iter().filter(|pod| phase(pod) == "Running").count();
        ensure!(running == count, "{running} pods run, and not {count}");
        Ok(())
    })
    .await
}
