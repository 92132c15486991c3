//! Takes over from a release that was stopped in the middle of its work. Each file here is what one
//! format version had stored, as printed by `record`, which also describes the work.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use berth::api::{DagJob, PlacementGroup, Queue};
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{cpu, pod};
use berth_e2e::{BERTH_NAMESPACE, Berth, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, is_terminating};

#[tokio::test]
async fn work_stored_by_format_version_1_goes_on() -> Result<()> {
    let stored: Vec<Value> = serde_saphyr::from_multiple(include_str!("v1.yaml"))?;
    let scene = Scene::with([]).await?;
    for object in &stored {
        scene.etcd().restore(object.clone()).await?;
    }
    let _berth = Berth::start(&scene).await?;

    earmarks_are_resumed(&scene).await?;
    idle_bundle_is_guarded_and_takes_a_member(&scene).await?;
    for (queue, cpus) in [("team", "9"), ("capped", "2")] {
        scene.queue_uses(queue, cpus).await?;
    }
    nothing_has_moved(&scene, &stored).await?;
    job_finishes_with_its_old_results(&scene).await?;

    scene.kubelet.end("blocker", "Succeeded").await?;
    scene.runs("over-limit").await?;
    scene.group_says("wide", |reserved| reserved.status == "True").await?;
    assert_eq!(node_of(&scene.api().get("narrow").await?), None);
    Ok(())
}

async fn earmarks_are_resumed(scene: &Scene) -> Result<()> {
    let wide = scene.api::<PlacementGroup>().get("wide").await?.uid();
    let over_limit = scene.api::<Pod>().get("over-limit").await?.uid();
    for (queue, earmark) in [
        ("team", json!({"kind": "PlacementGroup", "uid": wide, "partition": "default"})),
        ("capped", json!({"kind": "Pod", "uid": over_limit, "limitOf": "capped"})),
    ] {
        eventually(async || {
            let status = Api::<Queue>::all(scene.client()).get(queue).await?.status;
            let earmarks = json!(status.unwrap_or_default().earmarks);
            ensure!(earmarks == json!([earmark]), "{queue} has the earmarks {earmarks}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn idle_bundle_is_guarded_and_takes_a_member(scene: &Scene) -> Result<()> {
    let on_n1 = ["get", "pods", "-n", BERTH_NAMESPACE, "--field-selector=spec.nodeName=n1"];
    eventually(async || {
        ensure!(!scene.kubectl(on_n1).await?.is_empty(), "n1 has no placeholder");
        Ok(())
    })
    .await?;
    scene.create([pod("second-member", cpu(2)).in_group("reserved")]).await?;
    assert_eq!(scene.runs("second-member").await?, "n1");
    Ok(())
}

async fn nothing_has_moved(scene: &Scene, stored: &[Value]) -> Result<()> {
    for before in stored {
        let name = before["metadata"]["name"].as_str().unwrap_or_default();
        let (now, fields) = match before["kind"].as_str() {
            Some("Pod") => (
                json!(scene.api::<Pod>().get(name).await?),
                &["/metadata/deletionTimestamp", "/spec", "/status/phase"][..],
            ),
            Some("PlacementGroup") => (
                json!(scene.api::<PlacementGroup>().get(name).await?),
                &["/status/phase", "/status/placements"][..],
            ),
            Some("DagJob") => (
                json!(scene.api::<DagJob>().get(name).await?),
                &["/status/phase", "/status/stages/0", "/status/stages/1/attempts"][..],
            ),
            _ => continue,
        };
        for field in fields.iter().chain(&["/metadata/uid"]) {
            assert_eq!(now.pointer(field), before.pointer(field), "{field} of {name}");
        }
    }
    Ok(())
}

async fn job_finishes_with_its_old_results(scene: &Scene) -> Result<()> {
    for attempt in ["transform-1-1", "train-0-0", "train-1-0"] {
        scene.kubelet.end(&scene.pod_of(attempt).await?, "Succeeded").await?;
    }
    assert_says(&scene.job_ends("etl", "Complete").await?, &["8"]);

    let pods = scene.pods("berth.dev/job=etl").await?;
    assert!(!pods.iter().any(is_terminating));
    let attempts = pods.iter().map(|pod| pod.name_any().splitn(3, '-').last().map(String::from));
    assert_eq!(
        attempts.flatten().sorted().join(" "),
        "extract-0-0 extract-1-0 load-0-0 load-1-0 train-0-0 train-1-0 \
         transform-0-0 transform-1-0 transform-1-1"
    );
    let load = scene.api().get(&scene.pod_of("load-0-0").await?).await?;
    let inputs = mounted_files(scene, &load).await?;
    for stage in ["extract", "transform", "train"] {
        for index in 0..2 {
            assert_eq!(inputs[&format!("{stage}/{index}")], format!("result of {stage}"));
            assert_eq!(inputs[&format!("{stage}/{index}.node")], "n3");
        }
    }
    Ok(())
}

/// What a kubelet would put under `BERTH_INPUTS`. It fails where a kubelet would wait.
async fn mounted_files(scene: &Scene, pod: &Pod) -> Result<BTreeMap<String, String>> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let sources = volumes.filter_map(|volume| volume.projected.as_ref()?.sources.as_ref());
    let mut files = BTreeMap::new();
    for source in sources.flatten().filter_map(|source| source.config_map.as_ref()) {
        let map = scene.api::<ConfigMap>().get(&source.name).await?;
        let stage = map.labels()["berth.dev/stage"].clone();
        let data = map.data.unwrap_or_default();
        for item in source.items.iter().flatten() {
            ensure!(data.contains_key(&item.key), "{} lacks {}", source.name, item.key);
        }
        files.extend(data.into_iter().map(|(key, text)| (format!("{stage}/{key}"), text)));
    }
    Ok(files)
}
