//! Edits, retries, sweeps and schedules of DagJobs.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth::api::DagJob;
use berth_e2e::manifest::{Manifest, cpu, dag_job, nodes, stage};
use berth_e2e::{Berth, RESULT, eventually};
use itertools::Itertools;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::scene::{Scene, assert_says};

fn with(stage: Value, fields: Value) -> Value {
    Manifest(stage).with(fields).0
}

async fn edit(scene: &Scene, path: &str, value: Value) -> Result<String> {
    let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
    scene.kubectl(["patch", "dagjob/j", "--type=json", "--patch", &patch]).await
}

async fn watch(scene: &Scene, job: &str) -> Result<String> {
    Berth::command(scene, &["dag", job, "--watch"]).await
}

#[tokio::test]
async fn only_templates_and_env_can_be_edited_and_only_while_the_job_is_at_rest() -> Result<()> {
    let first = with(
        stage("a", 1, "0s", json!([])),
        json!({"items": [{"x": 1}, null], "toleratedFailures": "10%"}),
    );
    let scene = Scene::with([dag_job("j", json!({"stages": [first]}))]).await?;
    let of_templates = [
        ("/spec/env", json!([{"name": "A", "value": "b"}])),
        ("/spec/template", json!({"spec": {}})),
        ("/spec/stages/0/template/spec/containers/0/image", json!("other")),
        ("/spec/stages/0/command", json!(["true"])),
        ("/spec/stages/0/when", json!("true")),
        ("/spec/stages/0/resources", json!({"requests": {"cpu": 0.5}})),
    ];
    for (path, value) in of_templates.clone() {
        assert_says(
            &edit(&scene, path, value).await.expect_err(path).to_string(),
            &["unless the job is suspended"],
        );
    }
    edit(&scene, "/spec/suspend", json!(true)).await?;
    for (path, value) in of_templates {
        edit(&scene, path, value).await?;
    }
    for (path, value) in [
        ("/spec/stages/0/items/0/x", json!(2)),
        ("/spec/stages/0/toleratedFailures", json!(1)),
        ("/spec/stages/0/finally", json!(true)),
        ("/spec/stages/0/needs", json!([{"stage": "a"}])),
        ("/spec/stages/-", json!({"name": "b"})),
        ("/spec/workspace", json!({"claimName": "c"})),
    ] {
        assert_says(
            &edit(&scene, path, value).await.expect_err(path).to_string(),
            &["cannot be changed"],
        );
    }
    Ok(())
}

#[tokio::test]
async fn longest_job_can_still_be_suspended() -> Result<()> {
    let needs = |own: usize| {
        json!(
            (own.saturating_sub(3)..own)
                .map(|parent| json!({"stage": format!("s{parent}")}))
                .collect_vec()
        )
    };
    let stages = (0..1000).map(|own| stage(&format!("s{own}"), 1, "0s", needs(own))).collect_vec();
    let scene = Scene::with([dag_job("j", json!({"stages": stages}))]).await?;
    edit(&scene, "/spec/suspend", json!(true)).await?;
    assert!(scene.api::<DagJob>().get("j").await?.spec.suspend);
    Ok(())
}

#[tokio::test]
async fn failed_fan_out_is_mended_by_an_edit_and_a_retry_from_its_source() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let _berth = Berth::start(&scene).await?;
    let result = |text: &str| json!({"template": {"metadata": {"annotations": {RESULT: text}}}});
    let list = with(stage("list", 1, "0s", json!([])), result("a, b"));
    let work = with(stage("work", 1, "0s", json!([])), json!({"tasksFrom": {"stage": "list"}}));
    scene.create([dag_job("j", json!({"stages": [list, work]}))]).await?;
    assert_says(&scene.job_ends("j", "Failed").await?, &["is not a JSON array"]);

    let path =
        format!("/spec/stages/0/template/metadata/annotations/{}", RESULT.replace('/', "~1"));
    edit(&scene, &path, json!(r#"["a", "b"]"#)).await?;
    assert_says(
        &Berth::command(&scene, &["retry", "j", "--from", "list"]).await?,
        &["runs 2 stages again"],
    );
    assert_says(&scene.job_ends("j", "Complete").await?, &["3 of 3"]);

    assert_says(
        &Berth::command(&scene, &["retry", "j"]).await.unwrap_err().to_string(),
        &["give --from"],
    );
    Berth::command(&scene, &["retry", "j", "--from", "work"]).await?;
    assert_says(&watch(&scene, "j").await?, &["3 of 3"]);
    let pods = scene.pods("berth.dev/stage=work").await?;
    assert_eq!(pods.iter().filter(|pod| pod.name_any().ends_with("-2")).count(), 2);
    Ok(())
}

#[tokio::test]
async fn sweep_of_twenty_gangs_succeeds_without_two() -> Result<()> {
    let scene = Scene::with(nodes(5, cpu(16))).await?;
    let _berth = Berth::start(&scene).await?;
    let fields = json!({"items": (0..20).collect_vec(), "gang": {"size": 4}, "retries": 0, "toleratedFailures": "10%"});
    let stages = [
        with(stage("try", 1, "1h", json!([])), fields),
        stage("best", 1, "0s", json!([{"stage": "try"}])),
    ];
    scene.create([dag_job("j", json!({"stages": stages}))]).await?;
    scene.settles("berth.dev/job=j", 80, 0).await?;
    for pod in scene.pods("berth.dev/job=j").await? {
        match pod.labels()["berth.dev/task"].parse()? {
            1 | 6 => scene.kubelet.end(&pod.name_any(), "Failed").await?,
            8.. => scene.kubelet.end(&pod.name_any(), "Succeeded").await?,
            _ => {}
        }
    }
    assert_says(
        &scene.job_ends("j", "Complete").await?,
        &["73 of 81", "8 failed, which it tolerates"],
    );
    Ok(())
}

#[tokio::test]
async fn submit_names_each_job_anew_and_sets_its_variables() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let _berth = Berth::start(&scene).await?;
    let mut gated = with(stage("a", 1, "0s", json!([])), json!({"when": "env.MODE == '$(a)=b'"}));
    gated["template"]["spec"]["containers"][0]["env"] = json!([{"name": "MODE", "value": "own"}]);
    let job =
        dag_job("j", json!({"env": [{"name": "MODE", "value": "other"}], "stages": [gated]})).0;
    let file = tempfile::NamedTempFile::new()?;
    let submit = async |text: String, flags: &[&str]| {
        fs::write(&file, text)?;
        Berth::command(&scene, &[&["submit", &file.path().to_string_lossy()], flags].concat()).await
    };
    assert_says(
        &submit(job.to_string(), &["--watch"]).await?,
        &["dagjob.berth.dev/j-", "Skipped: a."],
    );
    assert_says(
        &submit(job.to_string(), &["--watch", "--set", "MODE=$(a)=b"]).await?,
        &["1 of 1 task succeeded"],
    );
    let variables =
        json!(scene.pods("berth.dev/stage=a").await?)[0]["spec"]["containers"][0]["env"]
            .to_string();
    assert!(variables.contains("$$(a)=b") && !variables.contains("own"), "{variables}");
    for (text, cause) in [
        (format!("{job}\n---\n{{kind: Queue}}"), "has: DagJob, Queue"),
        (job.to_string().replace("when", "wen"), "unknown field"),
    ] {
        assert_says(&submit(text, &[]).await.unwrap_err().to_string(), &[cause]);
    }
    Ok(())
}

#[tokio::test]
async fn schedule_makes_up_for_its_latest_run_and_reports_the_rest_as_missed() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(4))).await?;
    let job = json!({"spec": {"stages": [stage("a", 1, "0s", json!([]))]}});
    let spec = json!({"schedule": "@yearly", "timeZone": "Asia/Tokyo", "jobTemplate": job});
    scene
        .create([Manifest::of("berth.dev/v1alpha1", "CronDagJob", "c", json!({"spec": spec}))
            .namespaced()])
        .await?;
    // As if Berth had been down since then.
    let status = json!({"status": {"lastScheduleTime": "2019-12-31T15:00:00Z"}}).to_string();
    scene
        .kubectl(["patch", "crondagjob/c", "--subresource=status", "--type=merge", "-p", &status])
        .await?;
    let _berth = Berth::start(&scene).await?;

    eventually(async || {
        let answer = Berth::command(&scene, &["why", "crondagjob/c"]).await?;
        ensure!(
            ["has succeeded", "It has missed", "The next run is due at"]
                .iter()
                .all(|part| answer.contains(part)),
            answer
        );
        Ok(())
    })
    .await?;
    let run = scene.api::<DagJob>().list(&Default::default()).await?.into_iter().exactly_one().ok();
    let run = run.context("there is not exactly one run")?;
    assert!(run.annotations()["berth.dev/scheduled-time"].ends_with("-12-31T15:00:00Z"));
    Ok(())
}
