//! Admission that denies a job's pods for a while.

use anyhow::{Result, ensure};
use berth::api::DagJob;
use berth_e2e::inspect::phase;
use berth_e2e::manifest::{Manifest, cpu, dag_job, nodes, stage};
use berth_e2e::{Berth, Verdict, Webhook, eventually};
use kube::ResourceExt;
use serde_json::json;

use crate::scene::{Scene, assert_says, endless, is_terminating};

const WORDS: &str = "no new pods during the freeze";

/// Denies, with [`WORDS`], every new pod whose name starts with a prefix.
enum Freeze {
    /// Answers 422, as the API server does for an invalid pod.
    Policy,
    /// Answers 400.
    Webhook(Webhook),
}

impl Freeze {
    async fn by_policy(scene: &Scene, prefix: &str) -> Result<Self> {
        let object = |kind, spec| {
            Manifest::of("admissionregistration.k8s.io/v1", kind, "freeze", json!({"spec": spec}))
        };
        let new_pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let rule = json!({"expression": format!("!request.name.startsWith('{prefix}')"), "message": WORDS});
        scene.create([
            object("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": [new_pods]}, "validations": [rule]})),
            object("ValidatingAdmissionPolicyBinding", json!({"policyName": "freeze", "validationActions": ["Deny"]})),
        ]).await?;
        // A policy is loaded a moment after it is made.
        eventually(async || {
            let outcome =
                scene.kubectl(["run", prefix, "--image=busybox", "--dry-run=server"]).await;
            ensure!(outcome.is_err_and(|error| error.to_string().contains(WORDS)), "no policy yet");
            Ok(Self::Policy)
        })
        .await
    }

    async fn by_webhook(scene: &Scene, prefix: &str) -> Result<Self> {
        let condition = format!("request.name.startsWith('{prefix}')");
        Ok(Self::Webhook(Webhook::start(scene, "pods", &condition, Verdict::Deny(WORDS)).await?))
    }

    async fn lift(&self, scene: &Scene) -> Result<()> {
        match self {
            Self::Policy => scene
                .kubectl(["delete", "validatingadmissionpolicybinding", "freeze"])
                .await
                .map(drop),
            Self::Webhook(webhook) => webhook.unregister(scene).await,
        }
    }
}

/// Four tasks with no retry run two at a time, and the third one's pod is denied.
async fn job_outlasts(freeze: impl AsyncFn(&Scene, &str) -> Result<Freeze>) -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let _berth = Berth::start(&scene).await?;
    let spec = json!({"maxParallelism": 2, "stages": [endless("work", 4, json!({}))]});
    scene.create([dag_job("j", spec)]).await?;
    scene.settles("berth.dev/job", 2, 0).await?;
    let survivor = scene.pod_of("work-1-0").await?;

    let freeze = freeze(&scene, "j").await?;
    scene.end_tasks(&["work-0-0"], "Succeeded").await?;
    assert_says(&scene.job_waits("j", "PodRefused").await?, &[WORDS]);
    let survivor = scene.api().get(&survivor).await?;
    assert!(phase(&survivor) == "Running" && !is_terminating(&survivor));

    freeze.lift(&scene).await?;
    scene.end_tasks(&["work-2-0", "work-3-0", "work-1-0"], "Succeeded").await?;
    scene.job_ends("j", "Complete").await?;
    let pods = scene.pods("berth.dev/job").await?;
    assert!(pods.iter().all(|pod| pod.name_any().ends_with("-0")), "a task ran twice");
    Ok(())
}

#[tokio::test]
async fn running_job_outlasts_a_policy_that_denies_new_pods() -> Result<()> {
    job_outlasts(Freeze::by_policy).await
}

#[tokio::test]
async fn running_job_outlasts_a_webhook_that_denies_new_pods() -> Result<()> {
    job_outlasts(Freeze::by_webhook).await
}

#[tokio::test]
async fn denied_dry_run_fails_a_job_only_if_its_template_is_invalid() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let _berth = Berth::start(&scene).await?;
    let freezes =
        [Freeze::by_policy(&scene, "policy").await?, Freeze::by_webhook(&scene, "hook").await?];
    let valid = stage("work", 1, "0s", json!([]));
    let mut invalid = valid.clone();
    invalid["template"]["spec"]["containers"][0]["name"] = json!("Not A Name");
    let jobs = [("policy", &valid), ("hook", &valid), ("policy-invalid", &invalid)];
    scene.create(jobs.map(|(name, stage)| dag_job(name, json!({"stages": [stage]})))).await?;

    assert_says(&scene.job_ends("policy-invalid", "Failed").await?, &["Not A Name"]);
    let status = scene.api::<DagJob>().get("policy-invalid").await?.status.unwrap_or_default();
    assert!(status.conditions.iter().any(|each| each.reason == "InvalidSpec"), "{status:#?}");
    for (job, freeze) in ["policy", "hook"].into_iter().zip(&freezes) {
        assert_says(&scene.job_waits(job, "PodRefused").await?, &[WORDS]);
        freeze.lift(&scene).await?;
        scene.job_ends(job, "Complete").await?;
    }
    Ok(())
}

/// The API server checks a quota before it looks whether the object exists already.
#[tokio::test]
async fn gang_starts_though_its_own_service_has_filled_the_quota() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let berth = Berth::start(&scene).await?;
    let freeze = Freeze::by_policy(&scene, "j").await?;
    let gang = stage("work", 2, "0s", json!([]));
    let gang = Manifest(gang).with(json!({"gang": {}})).0;
    scene.create([dag_job("j", json!({"stages": [gang]}))]).await?;
    eventually(async || {
        ensure!(
            !scene.kubectl(["get", "services", "-l=berth.dev/job", "-o=name"]).await?.is_empty()
        );
        Ok(())
    })
    .await?;
    berth.terminate().await?;

    scene.kubectl(["create", "quota", "full", "--hard=services=1"]).await?;
    let used = r#"-p={"status": {"hard": {"services": "1"}, "used": {"services": "1"}}}"#;
    scene.kubectl(["patch", "quota/full", "--subresource=status", used]).await?;
    freeze.lift(&scene).await?;
    let _berth = Berth::start(&scene).await?;
    scene.job_ends("j", "Complete").await.map(drop)
}
