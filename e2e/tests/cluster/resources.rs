//! What the API server accepts and refuses, given `crds/`.

use anyhow::Result;
use berth_e2e::Berth;
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, nodes, pod, pod_spec, queue};
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says, is_true};

#[tokio::test]
async fn quantities_are_accepted_in_every_form_that_a_pod_accepts() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(8))).await?;
    let _berth = Berth::start(&scene).await?;
    let forms = [json!(2), json!(0.5), json!("0.5"), json!("500m"), json!("1e0")];
    let bundles = forms.iter().enumerate();
    let bundles =
        bundles.map(|(i, form)| json!({"name": format!("b{i}"), "resources": {"cpu": form}}));
    let spec = json!({"queue": "q", "bundles": bundles.collect::<Value>()});
    scene.create([queue("q", json!({"limit": {"cpu": 4.5, "memory": "1.5Gi"}}))]).await?;
    scene.create([group("forms", spec)]).await?;
    scene.group_says("forms", is_true).await?;
    scene.queue_uses("q", "4500m").await?;
    Ok(())
}

#[tokio::test]
async fn queue_with_no_spec_is_ready_and_takes_work() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    let _berth = Berth::start(&scene).await?;
    let bare =
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "q"}});
    scene.create([Manifest(bare), pod("work", cpu(1)).in_queue("q")]).await?;
    scene.kubectl_wait(["--for=condition=Ready", "queue/q"]).await?;
    scene.runs("work").await?;
    assert_eq!(scene.queue_uses("q", "1").await?.running, 1);
    Ok(())
}

#[tokio::test]
async fn server_refuses_duplicate_names_and_bad_quantities() -> Result<()> {
    let scene = Scene::with([]).await?;
    let refusal = async |manifest: Manifest| {
        let accepted = format!("accepted {manifest:?}");
        scene.create([manifest]).await.expect_err(&accepted).to_string()
    };
    let twins = group("g", json!({"bundles": [{"name": "a"}, {"name": "a"}]}));
    assert_says(&refusal(twins).await, &["spec.bundles", "two bundles have the same name"]);
    let twins = queue("q", json!({"quotas": [{"partition": "a"}, {"partition": "a"}]}));
    assert_says(&refusal(twins).await, &["spec.quotas", "a partition is listed twice"]);

    for bad in [json!(-1), json!(-0.5), json!("-1"), json!("lots"), json!("1GB"), json!("")] {
        let bundles = json!({"bundles": [{"name": "a", "resources": {"cpu": bad}}]});
        assert_says(&refusal(group("g", bundles)).await, &["spec.bundles[0].resources.cpu"]);
        let limit = json!({"limit": {"cpu": bad}});
        assert_says(&refusal(queue("q", limit)).await, &["spec.limit.cpu"]);
    }
    Ok(())
}

#[tokio::test]
async fn server_refuses_edits_to_immutable_fields() -> Result<()> {
    let bundles = json!([{"name": "a", "resources": cpu(1)}]);
    let stages = json!([{"name": "a", "template": {"spec": pod_spec(cpu(1))}}]);
    let objects =
        [group("g", json!({"bundles": bundles})), dag_job("j", json!({"stages": stages}))];
    let scene = Scene::with(objects).await?;
    let edit = async |object: &str, path: &str, value: Value| {
        let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
        scene.kubectl(["patch", object, "--type=json", "--patch", &patch]).await
    };
    for (object, path, value) in [
        ("placementgroup/g", "/spec/queue", json!("other")),
        ("placementgroup/g", "/spec/strategy", json!("Spread")),
        ("placementgroup/g", "/spec/bundles/0/name", json!("b")),
        ("placementgroup/g", "/spec/bundles/0/nodeSelector", json!({"a": "b"})),
        ("placementgroup/g", "/spec/bundles/0/tolerations", json!([{"key": "a"}])),
        ("placementgroup/g", "/spec/bundles/0/resources/cpu", json!(2)),
        ("dagjob/j", "/spec/deadline", json!("1h")),
        ("dagjob/j", "/spec/failFast", json!(true)),
        ("dagjob/j", "/spec/stages/0/tasks", json!(2)),
        ("dagjob/j", "/spec/stages/0/template/spec/containers/0/image", json!("other")),
    ] {
        let refusal = edit(object, path, value).await.expect_err(path);
        assert_says(&refusal.to_string(), &["cannot be changed"]);
    }
    edit("placementgroup/g", "/spec/overflow", json!("Wait")).await?;
    edit("placementgroup/g", "/spec/bundles/0/count", json!(3)).await?;
    edit("placementgroup/g", "/spec/bundles/0/minCount", json!(2)).await?;
    edit("dagjob/j", "/spec/suspend", json!(true)).await?;
    edit("dagjob/j", "/spec/maxParallelism", json!(2)).await?;
    edit("dagjob/j", "/metadata/labels", json!({"team": "a"})).await?;
    Ok(())
}
