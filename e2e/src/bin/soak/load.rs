//! Users who submit work, wait until it has finished, delete it and submit more. Every pod has a
//! controller that replaces it, so all of it must finish.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth::api::names::{SCHEDULER, annotation, label};
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, pod_spec, queue, stage};
use berth_e2e::{RUN_FOR, eventually};
use fastrand::Rng;
use futures::future::try_join_all;
use itertools::Itertools;
use kube::Client;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::sleep;

pub const LIMITED: (&str, u32) = ("limited", 12);
const QUEUES: [&str; 3] = [LIMITED.0, "guaranteed", "plain"];
const STUCK_AFTER: Duration = Duration::from_secs(240);
/// A Job controller that first sees a pod while it is being deleted, as after a new list, makes no
/// more pods until five minutes have passed and the Job is touched. That time is not Berth's.
const CONTROLLER_STALLS_FOR: Duration = Duration::from_secs(330);
const TOUCH_AFTER: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Work {
    LonePods,
    GangOfPods,
    Group,
    DagJob,
}

pub fn setting() -> [Manifest; 3] {
    [
        queue(QUEUES[0], json!({"limit": cpu(LIMITED.1)})),
        queue(QUEUES[1], json!({"quotas": [{"guaranteed": cpu(12)}]})),
        queue(QUEUES[2], json!({})),
    ]
}

/// Returns when all that was submitted before `end` has finished.
pub async fn run(client: &Client, users: usize, end: Instant) -> Result<BTreeMap<Work, usize>> {
    let users = (0..users).map(async |user| {
        let (mut rng, mut finished) = (Rng::with_seed(user as u64), Vec::new());
        while Instant::now() < end {
            let all = [Work::LonePods, Work::GangOfPods, Work::Group, Work::DagJob];
            let (work, name) = (all[rng.usize(..all.len())], format!("u{user}-{}", finished.len()));
            let objects = work.manifests(&name, &mut rng);
            see_through(client, &objects).await.with_context(|| format!("{work:?} {name}"))?;
            finished.push(work);
        }
        anyhow::Ok(finished)
    });
    Ok(try_join_all(users).await?.into_iter().flatten().counts().into_iter().collect())
}

/// The first object is the one that completes.
async fn see_through(client: &Client, objects: &[Manifest]) -> Result<()> {
    for object in objects {
        let create = async || unless(409, object.clone().create(client.clone()).await);
        eventually(create).await?;
    }
    let (submitted, api) = (Instant::now(), objects[0].api(client.clone())?);
    let mut without_pods = Duration::ZERO;
    loop {
        sleep(LOOK_EVERY).await;
        let found = eventually(async || Ok(api.get_opt(objects[0].name()).await?)).await?;
        let status = &found.context("it is lost")?.data["status"];
        let is = |kind: &str| {
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            conditions.any(|own| own["type"] == kind && own["status"] == "True")
        };
        ensure!(!is("Failed"), "it has failed: {status}");
        let allowed = STUCK_AFTER + without_pods.min(CONTROLLER_STALLS_FOR);
        ensure!(submitted.elapsed() < allowed, "it is stuck: {status}");
        if is("Complete") {
            if without_pods > TOUCH_AFTER {
                println!("Job {} had no pods for {without_pods:?}", objects[0].name());
            }
            break;
        }
        if objects[0].0["kind"] == "Job" && status["active"].as_u64().unwrap_or(0) == 0 {
            without_pods += LOOK_EVERY;
            if without_pods > TOUCH_AFTER {
                let touch =
                    json!({"metadata": {"annotations": {"stalled": format!("{without_pods:?}")}}});
                // If this one fails, the next look sends another.
                _ = api
                    .patch(objects[0].name(), &PatchParams::default(), &Patch::Merge(touch))
                    .await;
            }
        }
    }
    for object in objects {
        let (api, with_pods) = (object.api(client.clone())?, DeleteParams::background());
        let delete = async || api.delete(object.name(), &with_pods).await.map(drop);
        eventually(async || unless(404, delete().await.map_err(Into::into))).await?;
    }
    Ok(())
}

/// That code means that an earlier try has landed.
fn unless(code: u16, result: Result<()>) -> Result<()> {
    result.or_else(|error| match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == code => Ok(()),
        _ => Err(error),
    })
}

impl Work {
    fn manifests(self, name: &str, rng: &mut Rng) -> Vec<Manifest> {
        let (queue, size) = (QUEUES[rng.usize(..QUEUES.len())], rng.usize(2..=4));
        let (cores, runtime) = (rng.u32(1..=2), format!("{}s", rng.u8(2..8)));
        let job = |labels: Value, mut annotations: Value| {
            annotations[RUN_FOR] = json!(runtime);
            let mut spec = pod_spec(cpu(cores));
            spec["schedulerName"] = json!(SCHEDULER);
            let template =
                json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
            let spec = json!({"parallelism": size, "completions": size, "backoffLimit": 1000, "template": template});
            Manifest::of("batch/v1", "Job", name, json!({"spec": spec})).namespaced()
        };
        match self {
            Self::LonePods => vec![job(json!({label::QUEUE: queue}), json!({}))],
            Self::GangOfPods => vec![job(
                json!({label::QUEUE: queue, label::GROUP: name}),
                json!({annotation::GROUP_SIZE: size.to_string()}),
            )],
            Self::Group => {
                let bundles = json!([{"name": "w", "count": size, "resources": cpu(cores)}]);
                let strategy = rng.choice(["Pack", "Spread", "StrictSpread"]);
                let spec = json!({"queue": queue, "strategy": strategy, "bundles": bundles});
                vec![job(json!({label::GROUP: name}), json!({})), group(name, spec)]
            }
            Self::DagJob => {
                let mut train = stage("train", size, &runtime, json!([{"stage": "load"}]));
                train["gang"] = json!({});
                let stages = [stage("load", size, "1s", json!([])), train];
                vec![dag_job(name, json!({"queue": queue, "stages": stages}))]
            }
        }
    }
}
