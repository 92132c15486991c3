//! Placement groups and their members.

use anyhow::{Result, ensure};
use berth::api::{GroupPhase, PlacementGroup};
use berth_e2e::manifest::{cpu, gang, group, nodes, pod, pods};
use berth_e2e::{Berth, eventually};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, assert_says, is_true};

/// Of 12 CPU, a group holds 9, filled by a driver and four workers. Four helpers then join it.
pub async fn helpers_join_a_full_group(overflow: &str) -> Result<(Scene, Berth)> {
    let scene = Scene::with(nodes(3, cpu(4))).await?;
    let berth = Berth::start(&scene).await?;
    let bundles = json!([
        {"name": "driver", "resources": cpu(1)},
        {"name": "worker", "count": 4, "resources": cpu(2)},
    ]);
    scene.create([group("trial", json!({"bundles": bundles, "overflow": overflow}))]).await?;
    let parents = pods("worker", 4, cpu(2)).chain([pod("driver", cpu(1))]);
    scene.create(parents.map(|pod| pod.in_group("trial"))).await?;
    scene.settles("berth.dev/group=trial", 5, 0).await?;
    let helpers = pods("helper", 4, cpu(1));
    scene.create(helpers.map(|pod| pod.in_group("trial").label("role", "helper"))).await?;
    Ok((scene, berth))
}

#[tokio::test]
async fn children_overflow_a_group_that_their_parents_fill() -> Result<()> {
    let (scene, _berth) = helpers_join_a_full_group("Queue").await?;
    let fourth = scene.settles("role=helper", 3, 1).await?[0].name_any();
    let helpers = scene.pods("role=helper").await?;
    let running = helpers.iter().map(ResourceExt::name_any).find(|name| *name != fourth).unwrap();
    scene.kubelet.end(&running, "Succeeded").await?;
    scene.runs(&fourth).await?;
    Ok(())
}

#[tokio::test]
async fn children_that_may_not_overflow_are_told_who_holds_the_room() -> Result<()> {
    let (scene, _berth) = helpers_join_a_full_group("Wait").await?;
    let parts = [
        "9 CPU are held by its own members",
        "3 CPU are free outside",
        "another 1 CPU bundle or overflow: Queue would end the wait",
    ];
    scene.settles("role=helper", 0, 4).await?;
    assert_says(&scene.waits("helper-0", "GroupFull").await?, &parts);
    let of_group = scene.group_says("trial", |reserved| reserved.message.contains("held")).await?;
    assert_says(&of_group, &parts);

    // The advice is true.
    let patch = json!({"spec": {"overflow": "Queue"}}).to_string();
    scene.kubectl(["patch", "placementgroup/trial", "--type=merge", "--patch", &patch]).await?;
    scene.settles("role=helper", 3, 1).await?;
    Ok(())
}

#[tokio::test]
async fn of_two_gangs_that_each_need_every_node_one_has_all_and_the_other_runs_next() -> Result<()>
{
    let scene = Scene::with(nodes(100, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create(gang("a", 100, cpu(1)).into_iter().interleave(gang("b", 100, cpu(1)))).await?;

    let waiting = scene.settles("berth.dev/group", 100, 100).await?;
    let groups = waiting.iter().map(|pod| pod.labels()["berth.dev/group"].as_str());
    let second = groups.unique().exactly_one().expect("only one gang has pods that wait");
    let first = if second == "a" { "b" } else { "a" };
    scene.group_says(second, |reserved| reserved.reason == "NoRoom").await?;
    let groups = scene.api::<PlacementGroup>();
    let status = groups.get(second).await?.status.unwrap_or_default();
    assert_eq!((status.phase, status.placements), (GroupPhase::Pending, vec![]));

    for index in 0..100 {
        scene.kubelet.end(&format!("{first}-{index}"), "Succeeded").await?;
    }
    scene.group_says(second, is_true).await?;
    scene.settles(&format!("berth.dev/group={second}"), 100, 0).await?;
    eventually(async || {
        ensure!(groups.get_opt(first).await?.is_none(), "{first} outlives its pods");
        Ok(())
    })
    .await
}
