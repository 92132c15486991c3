//! PodGroups in the shapes that other operators send, and what autoscalers see of a gang.

use anyhow::Result;
use berth_e2e::manifest::{Manifest, cpu, gang, node, nodes, pod, pods, queue};
use berth_e2e::{BERTH_NAMESPACE, Berth};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says};

#[derive(Clone, Copy)]
enum Format {
    Plugins,
    Volcano,
}

impl Format {
    fn group(self, name: &str, spec: Value) -> Manifest {
        match self {
            Self::Plugins => Manifest::of(
                "scheduling.x-k8s.io/v1alpha1",
                "PodGroup",
                name,
                json!({"spec": spec}),
            ),
            Self::Volcano => Manifest::of(
                "scheduling.volcano.sh/v1beta1",
                "PodGroup",
                name,
                json!({"spec": spec}),
            ),
        }
        .namespaced()
    }

    fn join(self, pod: Manifest, group: &str, task: &str) -> Manifest {
        let pod = pod.label("app", group);
        match self {
            Self::Plugins => pod
                .label("scheduling.x-k8s.io/pod-group", group)
                .scheduler("scheduler-plugins-scheduler"),
            Self::Volcano => pod
                .annotation("scheduling.k8s.io/group-name", group)
                .annotation("volcano.sh/task-spec", task)
                .scheduler("volcano"),
        }
    }

    async fn reaches(self, scene: &Scene, name: &str, phase: &str) -> Result<()> {
        let group = match self {
            Self::Plugins => "x-k8s.io",
            Self::Volcano => "volcano.sh",
        };
        let condition = format!("--for=jsonpath={{.status.phase}}={phase}");
        scene
            .kubectl_wait([&*condition, &format!("podgroups.scheduling.{group}/{name}")])
            .await
            .map(drop)
    }
}

/// Berth starts first, and the chart's CRDs come later.
async fn start() -> Result<(Scene, Berth)> {
    let scene = Scene::with(nodes(2, json!({"cpu": "4", "memory": "16Gi"}))).await?;
    let berth = Berth::start_with(
        &scene,
        &["--scheduler-name=volcano", "--scheduler-name=scheduler-plugins-scheduler"],
    )
    .await?;
    let render = "template charts/berth --show-only templates/podgroup-crds.yaml --set podGroupCRDs.volcano=true,podGroupCRDs.schedulerPlugins=true -n";
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, scene.helm(render.split(' ').chain([BERTH_NAMESPACE])).await?)?;
    let file = file.path().to_string_lossy();
    scene.kubectl(["apply", "-f", &file]).await?;
    scene.kubectl_wait(["--for=condition=Established", "-f", &file]).await?;
    Ok((scene, berth))
}

async fn clear(scene: &Scene) -> Result<()> {
    scene.kubectl(["delete", "pods", "--all"]).await?;
    scene.kubectl_wait(["--for=delete", "placementgroups", "--all"]).await.map(drop)
}

/// KubeRay and Kubeflow Trainer count every pod in minMember and in minResources.
async fn whole_gang_starts_together(scene: &Scene, format: Format, name: &str) -> Result<()> {
    scene.create([pod("blocker", cpu(4))]).await?;
    scene.runs("blocker").await?;
    let head = format.join(pod("head", json!({"cpu": "1", "memory": "2Gi"})), name, "headgroup");
    let workers = pods("worker", 3, json!({"cpu": "2", "memory": "1Gi"}));
    scene.create(workers.map(|pod| format.join(pod, name, "small-group")).chain([head])).await?;
    scene.waits("head", "GroupNotFound").await?;
    let spec = json!({"minMember": 4, "minResources": {"cpu": "7", "memory": "5Gi"}, "scheduleTimeoutSeconds": 60});
    scene.create([format.group(name, spec)]).await?;
    scene.waits("head", "Unschedulable").await?;
    scene.settles(&format!("app={name}"), 0, 4).await?;
    scene.kubelet.end("blocker", "Succeeded").await?;
    format.reaches(scene, name, "Running").await?;
    clear(scene).await
}

/// The Spark operator, and LeaderWorkerSet under LeaderReady, create the others once the first runs.
async fn first_pod_starts_with_room_for_the_rest(
    scene: &Scene,
    format: Format,
    name: &str,
) -> Result<()> {
    let spec = json!({"minMember": 1, "minResources": {"cpu": "7", "memory": "4224Mi"}});
    let size = |cpus: &str| json!({"cpu": cpus, "memory": "1056Mi"});
    scene
        .create([format.group(name, spec), format.join(pod("driver", size("1")), name, "driver")])
        .await?;
    scene.runs("driver").await?;
    scene.create([pod("rival", cpu(2))]).await?;
    scene.waits("rival", "Unschedulable").await?;
    scene
        .create(pods("executor", 3, size("2")).map(|pod| format.join(pod, name, "executor")))
        .await?;
    scene.settles(&format!("app={name}"), 4, 0).await?;
    scene.waits("rival", "Unschedulable").await?;
    clear(scene).await
}

#[tokio::test]
async fn pod_groups_of_scheduler_plugins_work_as_operators_send_them() -> Result<()> {
    let (scene, _berth) = start().await?;
    whole_gang_starts_together(&scene, Format::Plugins, "raycluster").await?;
    first_pod_starts_with_room_for_the_rest(&scene, Format::Plugins, "pi-pg").await
}

#[tokio::test]
async fn pod_groups_of_volcano_work_as_operators_send_them() -> Result<()> {
    let (scene, _berth) = start().await?;
    // Kubeflow's training operator creates no pod until then.
    scene
        .create([Format::Volcano.group("pytorch", json!({"minMember": 2, "queue": "default"}))])
        .await?;
    Format::Volcano.reaches(&scene, "pytorch", "Inqueue").await?;
    whole_gang_starts_together(&scene, Format::Volcano, "ray-cluster-pg").await?;
    first_pod_starts_with_room_for_the_rest(&scene, Format::Volcano, "spark-pi-pg").await
}

#[tokio::test]
async fn gang_is_unschedulable_for_want_of_nodes_and_not_of_quota() -> Result<()> {
    let scene =
        Scene::with(nodes(1, cpu(1)).chain([queue("tight", json!({"limit": cpu(1)}))])).await?;
    let _berth = Berth::start(&scene).await?;
    scene.create(gang("roomless", 2, cpu(1))).await?;
    scene.create(gang("limited", 2, cpu(1)).into_iter().map(|pod| pod.in_queue("tight"))).await?;
    assert_says(&scene.waits("roomless-0", "Unschedulable").await?, &["needs 2"]);
    assert_says(&scene.waits("limited-0", "QueueLimit").await?, &["limit of 1 CPU"]);
    scene.create([node("added", cpu(1))]).await?;
    scene.settles("berth.dev/group=roomless", 2, 0).await.map(drop)
}

#[tokio::test]
async fn unguarded_room_that_kube_scheduler_takes_is_placed_again_and_the_group_says_so()
-> Result<()> {
    let idle = berth_e2e::manifest::group(
        "idle",
        json!({"bundles": [{"name": "a", "resources": cpu(1)}]}),
    );
    let scene = Scene::with([node("n1", cpu(1)), idle]).await?;
    let _berth = Berth::start_with(&scene, &["--guard=false"]).await?;
    let _scheduler = scene.start_kube_scheduler(&json!({}))?;
    scene.group_says("idle", crate::scene::is_true).await?;
    scene.create([pod("thief", cpu(1)).scheduler("default-scheduler")]).await?;
    let message = scene.group_says("idle", |reserved| reserved.status == "False").await?;
    assert_says(&message, &["on n1: another scheduler's pod has taken the room"]);
    scene.create([node("n2", cpu(1))]).await?;
    scene.group_says("idle", crate::scene::is_true).await.map(drop)
}
