//! A small cluster with something of everything, and what each view must show of it.

use anyhow::Result;
use berth::api::names::label::PARTITION;
use berth_e2e::manifest::{
    Manifest, ZONE, cpu, dag_job, gpus, group, node, pod, pods, queue, stage,
};
use berth_e2e::{Cluster, Kubelet};
use serde_json::json;

/// Each with a name, its address, parts of its text, and something that it draws.
pub const VIEWS: [(&str, &str, &[&str], &str); 11] = [
    (
        "queues",
        "/queues",
        &["research", "29 of 40, 16 guaranteed, 13 borrowed", "over its guarantee"],
        ".bar .tick",
    ),
    (
        "waiting",
        "/waiting",
        &["speech (1)", "pretrain", "GPUs are free", "by ", "QueueLimit"],
        "time",
    ),
    (
        "nodes",
        "/nodes",
        &["Partition gpu", "Rack east", "37 used, 8 reserved", "Cordoned"],
        ".tile .earmarked",
    ),
    ("node", "/nodes/gpu-1", &["Node gpu-1", "decoder", "Running", "8 GPUs"], ".claims"),
    ("work", "/work", &["All work", "nightly", "detector-0", "Failed"], ".work"),
    (
        "why",
        "/work/placementgroup/default/pretrain",
        &["is waiting", "In its way:", "would start it now"],
        ".why a",
    ),
    ("jobs", "/jobs", &["nightly", "Running", "1 task failed"], ".bar"),
    (
        "job",
        "/jobs/default/nightly",
        &["extract → train → publish", "report/0", "Succeeded 3/3"],
        ".arrow.critical",
    ),
    ("task", "/jobs/default/nightly/audit/0", &["Failed for good", "Its pod failed"], ".attempts"),
    ("usage", "/usage", &["GPU-hours used", "vision", "The tallest column"], ".columns .used"),
    ("wrong", "/queus", &["There is no view “queus”"], "main a"),
];

pub async fn fill(cluster: &Cluster, kubelet: &Kubelet) -> Result<()> {
    let racked = |own: Manifest, index: usize| own.label(ZONE, ["east", "west"][index % 2]);
    let large = json!({"cpu": "32", "memory": "256Gi", "nvidia.com/gpu": "8"});
    let with_gpus = (1..=8).map(|index| {
        racked(node(&format!("gpu-{index}"), large.clone()), index).label(PARTITION, "gpu")
    });
    let plain = (1..=4).map(|index| {
        racked(node(&format!("cpu-{index}"), json!({"cpu": "8", "memory": "32Gi"})), index)
    });
    let cordoned = racked(node("gpu-9", large.clone()), 9)
        .label(PARTITION, "gpu")
        .with(json!({"spec": {"unschedulable": true}}));
    let team = |name, guaranteed, limit| {
        queue(
            name,
            json!({"parent": "research", "quotas": [{"partition": "gpu", "guaranteed": gpus(guaranteed), "limit": gpus(limit)}]}),
        )
    };
    let etl = queue("etl", json!({"quotas": [{"limit": cpu(8)}]}));
    cluster
        .create(with_gpus.chain(plain).chain([
            queue("research", json!({})),
            team("vision", 16, 40),
            team("speech", 16, 64),
            etl,
            cordoned,
        ]))
        .await?;

    let timed = |pod: Manifest| pod.with(json!({"spec": {"activeDeadlineSeconds": 7200}}));
    let idle = group(
        "tuning",
        json!({"queue": "speech", "maxRuntime": "6h", "bundles": [{"name": "trial", "count": 4, "resources": gpus(2)}]}),
    );
    cluster.create([timed(pod("decoder", gpus(8)).in_queue("speech").only_on("gpu-1"))]).await?;
    cluster.kubectl_wait(["--for=condition=Ready", "pod/decoder"]).await?;
    let running = pods("detector", 7, gpus(4)).map(|pod| pod.in_queue("vision"));
    cluster.create(running.map(timed).chain([idle])).await?;
    cluster.kubectl_wait(["--for=condition=Ready", "pods", "--all"]).await?;
    cluster.kubectl_wait(["--for=condition=Reserved", "placementgroup/tuning"]).await?;

    let after = |parents: &[&str]| {
        json!(parents.iter().map(|name| json!({"stage": name})).collect::<Vec<_>>())
    };
    let long = |own| Manifest(own).with(json!({"expectedRuntime": "1h"})).0;
    let stages = [
        stage("extract", 3, "2s", json!([])),
        stage("validate", 3, "1s", json!([{"stage": "extract", "edge": "OneToOne"}])),
        stage("report", 1, "1s", after(&["validate"])),
        long(stage("train", 4, "1h", after(&["extract"]))),
        stage("publish", 1, "1s", after(&["train", "report"])),
        Manifest(stage("audit", 1, "1h", json!([]))).with(json!({"retries": 0})).0,
    ];
    let pretrain = group(
        "pretrain",
        json!({"queue": "speech", "bundles": [{"name": "worker", "count": 5, "resources": gpus(8)}]}),
    );
    cluster
        .create([pretrain, dag_job("nightly", json!({"queue": "etl", "stages": stages}))])
        .await?;
    cluster
        .kubectl_wait(["--for=jsonpath={.status.stages[2].phase}=Succeeded", "dagjob/nightly"])
        .await?;
    let audit = cluster.kubectl([
        "get",
        "pods",
        "-l=berth.dev/stage=audit",
        "-o=jsonpath={.items[0].metadata.name}",
    ]);
    kubelet.end(&audit.await?, "Failed").await?;
    cluster
        .create([
            pod("backfill", cpu(6)).in_queue("etl"),
            pod("notebook", gpus(1)).in_queue("vision"),
        ])
        .await
}
