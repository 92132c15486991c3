//! The real kube-scheduler, calling Berth's extender on more than 100 nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth::api::names::label::PARTITION;
use berth_e2e::inspect::{holds_room, why_unscheduled};
use berth_e2e::manifest::{Manifest, cpu, gang, group, node, nodes, pod, pods, queue};
use berth_e2e::{Berth, Process, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::scene::{Scene, is_true};

pub const LISTEN: &[&str] = &["--extender-listen=127.0.0.1:0"];
/// No placeholder then hides whether the extender keeps reserved room.
const UNGUARDED: &[&str] = &["--extender-listen=127.0.0.1:0", "--guard=false"];

pub fn by_default(pod: Manifest) -> Manifest {
    pod.scheduler("default-scheduler")
}

/// They pass kube-scheduler's filters only for pods without requests.
fn padding() -> impl Iterator<Item = Manifest> {
    (0..110).map(|index| node(&format!("pad{index}"), json!({"cpu": "1m"})))
}

async fn start(
    objects: impl IntoIterator<Item = Manifest>,
    changes: Value,
) -> Result<(Scene, Berth, Process)> {
    let scene = Scene::with(objects).await?;
    let mut berth = Berth::start_with(&scene, LISTEN).await?;
    let scheduler = scene.start_extended_kube_scheduler(berth.extender().await?, &changes)?;
    Ok((scene, berth, scheduler))
}

async fn is_turned_away(scene: &Scene, name: &str, part: &str) -> Result<()> {
    eventually(async || {
        let pod: Pod = scene.api().get(name).await?;
        let why = why_unscheduled(&pod).and_then(|why| why.message.as_ref());
        ensure!(why.is_some_and(|why| why.contains(part)), "{name} says {why:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn children_overflow_a_group_that_their_parents_fill() -> Result<()> {
    let whole_objects = json!({"nodeCacheCapable": false});
    let (scene, _berth, _scheduler) =
        start(nodes(3, cpu(4)).chain(padding()), whole_objects).await?;
    let bundles = json!([{"name": "driver", "resources": cpu(1)}, {"name": "worker", "count": 4, "resources": cpu(2)}]);
    scene.create([group("trial", json!({"bundles": bundles}))]).await?;
    let parents = pods("worker", 4, cpu(2)).chain([pod("driver", cpu(1))]);
    scene.create(parents.map(|pod| by_default(pod).in_group("trial"))).await?;
    scene.settles("berth.dev/group=trial", 5, 0).await?;

    let helpers = pods("helper", 4, cpu(1)).map(by_default);
    scene.create(helpers.map(|pod| pod.in_group("trial").label("role", "helper"))).await?;
    let fourth = scene.settles("role=helper", 3, 1).await?[0].name_any();
    let other = if fourth == "helper-0" { "helper-1" } else { "helper-0" };
    scene.kubelet.end(other, "Succeeded").await?;
    scene.runs(&fourth).await.map(drop)
}

#[tokio::test]
async fn full_queue_does_not_block_its_sibling_and_a_raised_limit_wakes_its_pods() -> Result<()> {
    let size = json!({"cpu": "8", "memory": "5Gi"});
    let shared = nodes(2, size.clone()).map(|node| node.label(PARTITION, "shared"));
    let outside = (0..110).map(|index| node(&format!("outside{index}"), size.clone()));
    let limited = |name, priority| {
        queue(
            name,
            json!({"priority": priority, "quotas": [{"partition": "shared", "limit": size}]}),
        )
    };
    let objects = shared.chain(outside).chain([limited("high", 40), limited("low", 20)]);
    let (scene, _berth, _scheduler) = start(objects, json!({})).await?;

    let asks = |cpus: &str| json!({"cpu": cpus, "memory": "512Mi"});
    scene.create([by_default(pod("first", asks("1"))).in_queue("high")]).await?;
    scene.runs("first").await?;
    scene.create(pods("large", 3, asks("4")).map(|pod| by_default(pod).in_queue("high"))).await?;
    let waiting = scene.settles("berth.dev/queue=high", 2, 2).await?[0].name_any();
    is_turned_away(&scene, &waiting, "uses 5 CPU, and this needs 4 CPU").await?;
    // Berth and kube-scheduler do not rewrite its condition in turn.
    eventually(async || {
        let version =
            async || anyhow::Ok(scene.api::<Pod>().get(&waiting).await?.resource_version());
        let before = version().await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        ensure!(before == version().await?, "its condition keeps changing");
        Ok(())
    })
    .await?;
    scene.create(pods("small", 3, asks("2")).map(|pod| by_default(pod).in_queue("low"))).await?;
    scene.settles("berth.dev/queue=low", 3, 0).await?;
    scene.queue_uses("high", "5").await?;

    // kube-scheduler sees no change, and would let them sleep for five minutes.
    let raise = json!({"spec": {"quotas": [{"partition": "shared"}, {"partition": "default"}]}});
    scene.kubectl(["patch", "queue/high", "--type=merge", "-p", &raise.to_string()]).await?;
    scene.settles("berth.dev/queue=high", 4, 0).await.map(drop)
}

#[tokio::test]
async fn of_two_gangs_that_each_need_every_node_one_has_all_and_the_other_runs_next() -> Result<()>
{
    const SIZE: usize = 120;
    let scene = Scene::with(nodes(SIZE, cpu(1))).await?;
    let mut berth = Berth::start_with(&scene, LISTEN).await?;
    // With its default, kube-scheduler shows the extender only a sample of the nodes.
    let mut settings = berth_e2e::extended_kube_scheduler(berth.extender().await?, &json!({}))?;
    settings["percentageOfNodesToScore"] = json!(0);
    let _scheduler = scene.start_kube_scheduler(&settings)?;
    let both = gang("a", SIZE, cpu(1)).into_iter().interleave(gang("b", SIZE, cpu(1)));
    scene.create(both.map(by_default)).await?;

    let waiting = scene.settles("berth.dev/group", SIZE, SIZE).await?;
    let groups = waiting.iter().map(|pod| pod.labels()["berth.dev/group"].as_str());
    let second = groups.unique().exactly_one().expect("only one gang has pods that wait");
    let first = if second == "a" { "b" } else { "a" };
    scene
        .kubectl(["delete", "pods", "--wait=false", "-l", &format!("berth.dev/group={first}")])
        .await?;
    scene.settles(&format!("berth.dev/group={second}"), SIZE, 0).await.map(drop)
}

#[tokio::test]
async fn unlabelled_pod_keeps_off_reserved_and_earmarked_room_until_that_is_given_up() -> Result<()>
{
    let scene = Scene::with(nodes(1, cpu(4)).chain(padding())).await?;
    let mut berth = Berth::start_with(&scene, UNGUARDED).await?;
    let _scheduler = scene.start_extended_kube_scheduler(berth.extender().await?, &json!({}))?;
    let bundle = |cpus| json!({"bundles": [{"name": "a", "resources": cpu(cpus)}]});
    scene.create([group("idle", bundle(3))]).await?;
    scene.group_says("idle", is_true).await?;
    scene.create([by_default(pod("large", cpu(2))), by_default(pod("small", cpu(1)))]).await?;
    scene.runs("small").await?;
    is_turned_away(&scene, "large", "Berth has reserved").await?;
    scene.kubectl(["delete", "placementgroup/idle"]).await?;
    scene.runs("large").await?;

    scene.create([group("next", bundle(4))]).await?;
    scene.group_says("next", |reserved| reserved.message.contains("earmark")).await?;
    scene.create([by_default(pod("late", cpu(1)))]).await?;
    is_turned_away(&scene, "late", "Berth has earmarked").await?;
    scene.kubectl(["delete", "placementgroup/next"]).await?;
    scene.runs("late").await.map(drop)
}

#[tokio::test]
async fn high_priority_pod_evicts_a_lone_pod_and_never_a_member() -> Result<()> {
    let class =
        Manifest::of("scheduling.k8s.io/v1", "PriorityClass", "high", json!({"value": 1000}));
    let (scene, _berth, _scheduler) =
        start(nodes(3, cpu(1)).chain(padding()).chain([class]), json!({})).await?;
    scene.create(gang("g", 2, cpu(1)).into_iter().map(by_default)).await?;
    scene.settles("berth.dev/group", 2, 0).await?;
    scene.create([pod("lone", cpu(1))]).await?;
    let place = scene.runs("lone").await?;

    // Were the freed room not held for the preemptor, Berth would give it to this.
    scene.create([pod("eager", cpu(1))]).await?;
    let urgent =
        |name| by_default(pod(name, cpu(1))).with(json!({"spec": {"priorityClassName": "high"}}));
    scene.create([urgent("first")]).await?;
    assert_eq!(scene.runs("first").await?, place);
    scene.waits("eager", "Unschedulable").await?;

    scene.create([urgent("second")]).await?;
    is_turned_away(&scene, "second", "preemption").await?;
    let members = scene.pods("berth.dev/group").await?;
    assert_eq!(
        members
            .iter()
            .filter(|pod| holds_room(pod) && pod.metadata.deletion_timestamp.is_none())
            .count(),
        2
    );
    Ok(())
}

#[tokio::test]
async fn pod_goes_elsewhere_if_kube_scheduler_has_a_rule_against_its_node() -> Result<()> {
    let scene = Scene::with([node("fullest", cpu(1)), node("allowed", cpu(8))]).await?;
    let mut berth = Berth::start_with(&scene, LISTEN).await?;
    let mut settings = berth_e2e::extended_kube_scheduler(berth.extender().await?, &json!({}))?;
    let only = berth_e2e::manifest::nodes_with(berth_e2e::manifest::HOSTNAME, &["allowed"]);
    let affinity = json!({"name": "NodeAffinity", "args": {"addedAffinity": {berth_e2e::manifest::REQUIRED: only}}});
    settings["profiles"] = json!([{"pluginConfig": [affinity]}]);
    let _scheduler = scene.start_kube_scheduler(&settings)?;
    scene.create([by_default(pod("p", cpu(1))).in_queue("default")]).await?;
    assert_eq!(scene.runs("p").await?, "allowed");
    Ok(())
}

#[tokio::test]
async fn standby_passes_calls_on_and_wakes_the_pods_that_the_old_leader_turned_away() -> Result<()>
{
    let idle = group("idle", json!({"bundles": [{"name": "a", "resources": cpu(3)}]}));
    let scene =
        Scene::with([node("n1", cpu(4)), queue("q", json!({"limit": cpu(1)})), idle]).await?;
    let leader = Berth::start_with(&scene, UNGUARDED).await?;
    let mut standby = Berth::start_with(&scene, UNGUARDED).await?;
    let _scheduler = scene.start_extended_kube_scheduler(standby.extender().await?, &json!({}))?;
    scene.group_says("idle", is_true).await?;
    scene.create([by_default(pod("first", cpu(1))).in_queue("q")]).await?;
    scene.runs("first").await?;
    scene
        .create([
            by_default(pod("second", cpu(1))).in_queue("q"),
            by_default(pod("stranger", cpu(2))),
        ])
        .await?;
    is_turned_away(&scene, "second", "has a limit").await?;
    is_turned_away(&scene, "stranger", "Berth has reserved").await?;

    leader.terminate().await?;
    scene.kubectl(["delete", "placementgroup/idle"]).await?;
    scene.runs("stranger").await?;
    scene.kubectl(["patch", "queue/q", "--type=merge", r#"-p={"spec":{"limit":null}}"#]).await?;
    scene.runs("second").await.map(drop)
}
