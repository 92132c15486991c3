//! A consumer starts with all its inputs, or not at all.

use anyhow::{Context, Result, ensure};
use berth::api::DagJob;
use berth::api::names::label;
use berth_e2e::Berth;
use berth_e2e::containers::isolated;
use berth_e2e::inspect::phase;
use berth_e2e::manifest::{Manifest, cpu, dag_job, pod};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::{Map, Value, json};

use crate::site::{Site, all_pass, of_stage, shell, stage};

const MANY: usize = 1500;
/// Part of the stored format of results.
const TASKS_IN_A_CONFIG_MAP: usize = 500;

#[test]
fn consumer_sees_every_input_despite_a_stale_kubelet_or_a_small_memory_limit() -> Result<()> {
    isolated(async {
        let site = Site::without_berth(1, &[]).await?;
        store_a_job_with_many_results(&site).await?;
        let _berth = Berth::start(&site).await?;
        all_pass(tokio::join!(
            consumer_waits_for_a_missing_input(&site),
            counts(&site, "many", MANY)
        ))
    })
}

/// Each producer leaves a 1, and the consumer adds them up.
fn stages(producers: usize, consumer_spec: Value) -> Value {
    let add =
        "cat $BERTH_INPUTS/produce/*[0-9] | awk '{ sum += $1 } END { print sum }' >$BERTH_RESULT";
    let mut consume = stage("consume", 1, json!([{"stage": "produce"}]), add);
    json_patch::merge(&mut consume["template"]["spec"], &consumer_spec);
    json!([stage("produce", producers, json!([]), "echo 1 >$BERTH_RESULT"), consume])
}

async fn counts(site: &Site, job: &str, inputs: usize) -> Result<()> {
    site.succeeds(job).await?;
    let count = site.result(job, "consume", "0").await?;
    ensure!(
        count.trim() == inputs.to_string(),
        "the consumer saw {} of {inputs} inputs",
        count.trim()
    );
    Ok(())
}

/// To a kubelet, a key that is taken out of the ConfigMap looks the same as one that its cache lacks.
async fn consumer_waits_for_a_missing_input(site: &Site) -> Result<()> {
    let gated = json!({"schedulingGates": [{"name": "example.com/hold"}]});
    site.create([dag_job("stale", json!({"stages": stages(8, gated)}))]).await?;
    let consumer = site.pod("stale", "consume").await?.name_any();
    let (pods, maps, parameters) =
        (site.api::<Pod>(), site.api::<ConfigMap>(), PatchParams::default());
    let whole =
        maps.list(&of_stage("stale", "produce")).await?.items.pop().context("no results")?;
    let set = async |data: Value| {
        maps.patch(&whole.name_any(), &parameters, &Patch::Merge(json!({"data": data}))).await
    };

    set(json!({"7": null, "7.node": null})).await?;
    pods.patch(&consumer, &parameters, &Patch::Merge(json!({"spec": {"schedulingGates": null}})))
        .await?;
    site.kubectl_wait(["--for=condition=PodScheduled", "pod", &consumer]).await?;
    site.create([pod("barrier", cpu(0)).with(json!({"spec": shell("true")}))]).await?;
    site.kubectl_wait(["--for=jsonpath={.status.phase}=Succeeded", "pod/barrier"]).await?;
    let held = pods.get(&consumer).await?;
    ensure!(phase(&held) == "Pending", "with 7 of 8 inputs, the consumer is {}", phase(&held));

    set(json!(whole.data)).await?;
    counts(site, "stale", 8).await
}

/// As Berth stores it once the producers have succeeded, which spares the test their pods.
/// The inputs' files take a page of tmpfs each, and so more than the consumer's memory limit.
async fn store_a_job_with_many_results(site: &Site) -> Result<()> {
    let mut stages = stages(MANY, json!({}));
    stages[1]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"memory": "8Mi"});
    let produced = json!({"name": "produce", "phase": "Succeeded", "succeeded": MANY, "succeededIndexes": format!("0-{}", MANY - 1)});
    let status = json!({"status": {"phase": "Running", "stages": [produced, {"name": "consume"}]}});
    site.create([dag_job("many", json!({"stages": stages})).with(status)]).await?;

    let owner =
        site.api::<DagJob>().get("many").await?.controller_owner_ref(&()).context("no UID")?;
    let shards = (0..MANY).chunks(TASKS_IN_A_CONFIG_MAP);
    let maps = shards.into_iter().enumerate().map(|(shard, tasks)| {
        let data = tasks.flat_map(|task| {
            [(task.to_string(), json!("1\n")), (format!("{task}.node"), json!("n1"))]
        });
        let fields =
            json!({"metadata": {"ownerReferences": [owner]}, "data": Map::from_iter(data)});
        let map = Manifest::of(
            "v1",
            "ConfigMap",
            &format!("many-{:.5}-produce-{shard}", owner.uid),
            fields,
        );
        map.namespaced().label(label::JOB, "many").label(label::STAGE, "produce")
    });
    site.create(maps.collect_vec()).await
}
