//! Ordinary workloads, made by the real kube-controller-manager, with only their scheduler changed.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{
    self, HOSTNAME, Manifest, REQUIRED, ZONE, claim_spec, cpu, local_volume, nodes, storage_class,
};
use berth_e2e::{Berth, RUN_FOR};
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

fn workload(kind: &str, name: &str, replicas: u32, pod: Value) -> Manifest {
    let labels = json!({"app": name});
    let template = manifest::pod(name, cpu(1))
        .with(json!({"spec": {"restartPolicy": "Always"}}))
        .with(json!({"spec": pod}));
    let spec = json!({
        "replicas": replicas, "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template.0["spec"]},
    });
    Manifest::of("apps/v1", kind, name, json!({"spec": spec})).namespaced()
}

async fn nodes_of(scene: &Scene, selector: &str) -> Result<BTreeSet<String>> {
    Ok(scene.pods(selector).await?.iter().filter_map(node_of).map(String::from).collect())
}

#[tokio::test]
async fn a_job_a_deployment_and_a_stateful_set_run_with_their_rules() -> Result<()> {
    let zoned =
        nodes(4, cpu(4)).zip(["a", "a", "a", "b"]).map(|(node, zone)| node.label(ZONE, zone));
    let volumes = ["n2", "n3", "n4"].map(|node| local_volume(&format!("disk-{node}"), node, "1Gi"));
    let scene =
        Scene::with(zoned.chain(volumes).chain([storage_class("local", NO_PROVISIONER)])).await?;
    let _controllers = scene.start_controller_manager()?;
    let _berth = Berth::start(&scene).await?;

    let data = json!([{"metadata": {"name": "data"}, "spec": claim_spec("local", "1Gi")}]);
    scene
        .create([workload("StatefulSet", "db", 2, json!({}))
            .with(json!({"spec": {"volumeClaimTemplates": data}}))])
        .await?;
    let first = scene.runs("db-0").await?;
    assert_eq!([first.clone(), scene.runs("db-1").await?].map(|node| node != "n1"), [true; 2]);

    let web = json!({"matchLabels": {"app": "web"}});
    let rules = json!({
        "affinity": {"podAntiAffinity": {REQUIRED: [{"labelSelector": web, "topologyKey": HOSTNAME}]}},
        "topologySpreadConstraints": [{"labelSelector": web, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
    });
    scene.create([workload("Deployment", "web", 4, rules)]).await?;
    scene.settles("app=web", 3, 1).await?;
    let web_nodes = nodes_of(&scene, "app=web").await?;
    assert!(web_nodes.len() == 3 && web_nodes.contains("n4"), "{web_nodes:?}");

    let scratch = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("local", "1Gi")}}}]);
    let spec =
        manifest::pod("once", cpu(1)).with(json!({"spec": {"volumes": scratch}})).0["spec"].take();
    let template = json!({"metadata": {"annotations": {RUN_FOR: "0s"}}, "spec": spec});
    scene
        .create([Manifest::of("batch/v1", "Job", "once", json!({"spec": {"template": template}}))
            .namespaced()])
        .await?;
    scene.kubectl_wait(["--for=condition=Complete", "job/once"]).await?;

    // A replica comes back to its volume, and one more finds none.
    scene.api::<Pod>().delete("db-0", &DeleteParams::default().grace_period(0)).await?;
    assert_eq!(scene.runs("db-0").await?, first);
    scene.kubectl(["scale", "statefulset/db", "--replicas=3"]).await?;
    assert_says(&scene.waits("db-2", "Unschedulable").await?, &["the lack of a volume"]);
    Ok(())
}

#[tokio::test]
async fn a_claim_is_given_its_node_and_a_groups_topology_cannot_change() -> Result<()> {
    let claim = Manifest::of(
        "v1",
        "PersistentVolumeClaim",
        "c",
        json!({"spec": claim_spec("cloud", "1Gi")}),
    );
    let zoned = nodes(1, cpu(1)).map(|node| node.label(ZONE, "a"));
    let scene =
        Scene::with(zoned.chain([storage_class("cloud", "disk.example.com"), claim.namespaced()]))
            .await?;
    let _berth = Berth::start(&scene).await?;
    let group = json!({"topology": {"required": ZONE, "preferred": [HOSTNAME]}, "bundles": [{"name": "w"}]});
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]);
    let pod = manifest::pod("p", cpu(1)).in_group("g").with(json!({"spec": {"volumes": volumes}}));
    scene.create([manifest::group("g", group), pod]).await?;
    scene
        .kubectl_wait([
            "pvc/c",
            r"--for=jsonpath={.metadata.annotations.volume\.kubernetes\.io/selected-node}=n1",
        ])
        .await?;
    scene.waits("p", "VolumeNotReady").await?;

    let edit = scene.kubectl([
        "patch",
        "placementgroup/g",
        "--type=merge",
        "-p",
        r#"{"spec":{"topology":{"required":"rack"}}}"#,
    ]);
    assert_says(&edit.await.unwrap_err().to_string(), &["topology cannot be changed"]);
    Ok(())
}
