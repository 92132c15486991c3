//! What Berth does because it sees a job's graph, and the commands that act on a job.

use anyhow::{Context, Result};
use berth::api::PlacementGroup;
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{Manifest, claim_spec, cpu, dag_job, nodes, pod, stage};
use berth_e2e::{Berth, RESULT, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, assert_says, endless};

/// Its tasks run until the test ends them, and have no retry to spare.
impl Scene {
    /// Waits until the pod for `stage-index-attempt` runs. Returns its name and its node.
    async fn task(&self, task: &str) -> Result<(String, String)> {
        let name = eventually(async || {
            let mut names = self.pods("berth.dev/job").await?.into_iter().map(|pod| pod.name_any());
            names.find(|name| name.ends_with(task)).with_context(|| format!("{task} has no pod"))
        });
        let name = name.await?;
        Ok((name.clone(), self.runs(&name).await?))
    }

    pub async fn end_tasks(&self, tasks: &[&str], phase: &str) -> Result<()> {
        for task in tasks {
            self.kubelet.end(&self.task(task).await?.0, phase).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_newest_descendant_gives_way_to_an_ancestor_that_must_run_again() -> Result<()> {
    let scene = Scene::with(nodes(4, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    let early = json!({"needs": [{"stage": "a", "startAfterPercent": 0}], "maxRuntime": "1h"});
    let stages = [endless("a", 1, json!({})), endless("b", 2, early), endless("c", 1, json!({}))];
    scene.create([dag_job("j", json!({"stages": stages}))]).await?;
    scene.settles("berth.dev/job", 4, 0).await?;

    Berth::command(&scene, &["kill", "j", "--node", &scene.task("a-0-0").await?.1]).await?;
    scene.end_tasks(&["a-0-1"], "Succeeded").await?;
    let survivor = eventually(async || {
        let pods = scene.pods("berth.dev/stage=b").await?;
        let has_clock = pods.iter().find(|pod| {
            pod.name_any().ends_with("-0") && json!(pod)["spec"]["activeDeadlineSeconds"].is_i64()
        });
        Ok(has_clock.context("no first attempt of b has its deadline")?.labels()["berth.dev/task"]
            .clone())
    });
    let tasks = if survivor.await? == "0" { ["b-0-0", "b-1-1"] } else { ["b-0-1", "b-1-0"] };
    scene.end_tasks(&[tasks[0], tasks[1], "c-0-0"], "Succeeded").await?;
    scene.job_ends("j", "Complete").await?;
    Ok(())
}

#[tokio::test]
async fn tasks_follow_their_data_unless_they_spread_and_results_need_no_storage() -> Result<()> {
    let scene = Scene::with(nodes(2, cpu(4))).await?;
    let _berth = Berth::start(&scene).await?;
    let producer = |name, node, bytes: u64| {
        let template = json!({
            "metadata": {"annotations": {RESULT: json!({"bytes": bytes}).to_string()}},
            "spec": {"nodeSelector": {"kubernetes.io/hostname": node}},
        });
        Manifest(stage(name, 1, "0s", json!([]))).with(json!({"template": template})).0
    };
    let needs = json!([{"stage": "small"}, {"stage": "large"}]);
    let stages = [
        producer("small", "n1", 1 << 30),
        producer("large", "n2", 10 << 30),
        endless("near", 2, json!({"needs": needs, "localityWait": "Forever"})),
        endless("wide", 2, json!({"needs": needs, "placement": "Spread"})),
    ];
    scene.create([dag_job("j", json!({"stages": stages}))]).await?;
    for (stage, expected) in [("near", ["n2", "n2"]), ("wide", ["n1", "n2"])] {
        let selector = format!("berth.dev/stage={stage}");
        scene.settles(&selector, 2, 0).await?;
        assert_eq!(
            scene.pods(&selector).await?.iter().filter_map(node_of).sorted().collect_vec(),
            expected
        );
    }
    let consumer = json!(scene.pods("berth.dev/stage=near").await?[0]);
    let source = &consumer["spec"]["volumes"][1]["projected"]["sources"][0]["configMap"]["name"];
    let records =
        scene.api::<ConfigMap>().get(source.as_str().context("it mounts no results")?).await?;
    assert_eq!(json!(records.data), json!({"0": r#"{"bytes":10737418240}"#, "0.node": "n2"}));
    Ok(())
}

#[tokio::test]
async fn a_gang_keeps_its_surviving_bundles_when_one_command_takes_a_node() -> Result<()> {
    let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": "shared"}});
    let claim =
        Manifest::of("v1", "PersistentVolumeClaim", "ckpt", json!({"spec": claim_spec("", "1Gi")}))
            .with(bound);
    let volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/mnt/shared"}});
    let volume = Manifest::of("v1", "PersistentVolume", "shared", json!({"spec": volume}));
    let scene = Scene::with(nodes(5, cpu(1)).chain([claim.namespaced(), volume])).await?;
    let _berth = Berth::start(&scene).await?;
    let gang = json!({"gang": {"strategy": "StrictSpread"}, "checkpoint": {"claimName": "ckpt", "interval": "5m"}});
    scene.create([dag_job("1.train", json!({"stages": [endless("w", 4, gang)]}))]).await?;
    let places = async |attempt: u32| -> Result<Vec<String>> {
        futures::future::try_join_all(
            (0..4).map(async |rank| Ok(scene.task(&format!("w-{rank}-{attempt}")).await?.1)),
        )
        .await
    };
    let first = places(0).await?;
    let pinned = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": first[0]}}});
    scene.create([pod("rival", cpu(1)).with(pinned)]).await?;

    assert_says(&Berth::command(&scene, &["kill", "1.train", "w", "2"]).await?, &["w-2-0"]);
    assert_eq!(places(1).await?, first);
    Berth::command(&scene, &["kill", "1.train", "--node", &first[3]]).await?;
    let third = places(2).await?;
    assert!(third[..3] == first[..3] && !first.contains(&third[3]), "from {first:?} to {third:?}");
    assert_eq!(
        scene
            .api::<Service>()
            .list(&kube::api::ListParams::default().labels("berth.dev/stage=w"))
            .await?
            .items
            .len(),
        1
    );

    scene.end_tasks(&["w-0-2", "w-1-2", "w-2-2", "w-3-2"], "Succeeded").await?;
    scene.job_ends("1.train", "Complete").await?;
    scene.runs("rival").await?;
    assert!(scene.api::<PlacementGroup>().list(&Default::default()).await?.items.is_empty());
    Ok(())
}

#[tokio::test]
async fn retry_keeps_what_succeeded_and_the_commands_say_what_is_wrong() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(2))).await?;
    let _berth = Berth::start(&scene).await?;
    let stages = [endless("a", 2, json!({})), endless("b", 1, json!({"needs": [{"stage": "a"}]}))];
    scene
        .create([dag_job("j", json!({"stages": stages, "env": [{"name": "DAY", "value": "1"}]}))])
        .await?;
    for (arguments, complaint) in [
        (&["retry", "j"][..], "only one that has ended"),
        (&["retry", "j", "-n", "other"], "no DagJob j in namespace other"),
        (&["kill", "j", "z"], "it has a, b"),
        (&["kill", "j", "a", "2"], "the tasks 0 to 1"),
        (&["kill", "j", "b"], "has no pod now"),
        (&["kill", "j", "--node", "n9"], "there is no node"),
    ] {
        assert_says(
            &Berth::command(&scene, arguments).await.unwrap_err().to_string(),
            &[complaint],
        );
    }
    scene.end_tasks(&["a-0-0"], "Succeeded").await?;
    scene.end_tasks(&["a-1-0"], "Failed").await?;
    scene.job_ends("j", "Failed").await?;
    assert_says(&Berth::command(&scene, &["retry", "j"]).await?, &["2 of its 3 tasks"]);
    scene.end_tasks(&["a-1-1", "b-0-0"], "Succeeded").await?;
    scene.job_ends("j", "Complete").await?;
    assert_eq!(scene.pods("berth.dev/job").await?.len(), 4);
    Ok(())
}
