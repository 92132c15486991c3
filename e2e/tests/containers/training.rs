//! The XGBoost example of manifests/training, as it is, under faults.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth::api::names::label;
use berth_e2e::containers::isolated;
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::{Berth, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use crate::site::{Site, of_stage};

const JOB: &str = "xgboost";
const STAGE: &str = "train";
const MANIFEST: &str = "manifests/training/job.yaml";
const ROUNDS_BEFORE_THE_FAULT: usize = 10;

#[test]
fn gang_resumes_after_a_worker_is_killed() -> Result<()> {
    isolated(async {
        let (site, volume) = prepare(2).await?;
        let undisturbed = Run::start(&site, &volume).await?.finish(&site).await?;

        let run = Run::start(&site, &volume).await?;
        run.hold_midway(&site, 1).await?;
        Berth::command(&site, &["kill", JOB, STAGE, "1"]).await?;

        run.finish(&site).await?.assert_resumed_like(&undisturbed);
        Ok(())
    })
}

#[test]
fn gang_resumes_after_a_node_stops() -> Result<()> {
    isolated(async {
        let (mut site, volume) = prepare(3).await?;
        let undisturbed = Run::start(&site, &volume).await?.finish(&site).await?;

        // Rank 0 is the harder loss: the others must find it again, at another address.
        let run = Run::start(&site, &volume).await?;
        let master = run.hold_midway(&site, 0).await?;
        site.stop_node(node_of(&master).context("it trains on no node")?)?;

        run.finish(&site).await?.assert_resumed_like(&undisturbed);
        Ok(())
    })
}

#[test]
fn gang_finishes_although_one_node_fails_every_worker() -> Result<()> {
    isolated(async {
        let (site, volume) = prepare(3).await?;
        let run = Run::start(&site, &volume).await?;
        let victim = run.hold_midway(&site, 1).await?;
        let bad = node_of(&victim).context("it trains on no node")?;
        let outcome = tokio::select! {
        outcome = run.finish(&site) => outcome?,
        Err(error) = site.fail_pods_on(bad) => return Err(error),
        };
        assert_eq!(outcome.attempts(), [0, 1]);
        let nodes = eventually(async || {
            let nodes = Berth::command(&site, &["nodes"]).await?;
            ensure!(nodes.contains(&format!("{bad}: It is suspect")), nodes);
            Ok(nodes)
        })
        .await?;
        ensure!(nodes.matches("Suspect").count() == 1, nodes);
        Ok(())
    })
}

/// Returns the folder behind the example's claim too.
async fn prepare(nodes: u8) -> Result<(Site, PathBuf)> {
    let site = Site::with(nodes, &["xgboost-example"]).await?;
    let volume = site.add_shared_volume().await?;
    site.kubectl(["create", "-f", "manifests/training/claim.yaml"]).await?;
    Ok((site, volume))
}

struct Run {
    checkpoint_folder: PathBuf,
}

/// A line of the example's `rounds.jsonl`, written as a round begins.
#[derive(Debug, Deserialize)]
struct Begun {
    attempt: u32,
    round: usize,
}

struct Outcome {
    rounds: Vec<Begun>,
    predictions: Vec<f64>,
}

impl Run {
    async fn start(site: &Site, volume: &Path) -> Result<Self> {
        let uid = site.kubectl(["create", "-f", MANIFEST, "-o=jsonpath={.metadata.uid}"]).await?;
        Ok(Self { checkpoint_folder: volume.join(uid).join(STAGE) })
    }

    /// Freezes a worker after some rounds, and returns its pod. The others wait for it, so however
    /// fast the machine is, they cannot finish before a fault takes effect.
    async fn hold_midway(&self, site: &Site, rank: usize) -> Result<Pod> {
        eventually(async || {
            ensure!(self.rounds()?.len() > ROUNDS_BEFORE_THE_FAULT, "too few rounds have begun");
            let mut pods = site.api::<Pod>().list(&of_stage(JOB, STAGE)).await?.into_iter();
            let pod = pods.find(|pod| {
                // The undisturbed run's pods may not be gone yet.
                pod.labels()[label::TASK] == rank.to_string() && phase(pod) == "Running"
            });
            let pod = pod.context("the worker does not run")?;
            site.freeze(&pod).await?;
            Ok(pod)
        })
        .await
    }

    /// Waits for success, and deletes the job.
    async fn finish(self, site: &Site) -> Result<Outcome> {
        site.succeeds(JOB).await?;
        let result: Value = serde_json::from_str(&site.result(JOB, STAGE, "0").await?)?;
        // Always to predict the mean would give about 1.
        ensure!(result["rmse"].as_f64().is_some_and(|error| error < 0.5), "it learnt {result}");
        let predictions = fs::read(self.checkpoint_folder.join("predictions.json"))?;
        site.kubectl(["delete", "-f", MANIFEST]).await?;
        Ok(Outcome { rounds: self.rounds()?, predictions: serde_json::from_slice(&predictions)? })
    }

    fn rounds(&self) -> Result<Vec<Begun>> {
        let lines = fs::read_to_string(self.checkpoint_folder.join("rounds.jsonl"))?;
        Ok(lines.lines().map(serde_json::from_str).try_collect()?)
    }
}

impl Outcome {
    fn assert_resumed_like(&self, undisturbed: &Self) {
        assert_eq!(undisturbed.attempts(), [0]);
        assert_eq!(self.attempts(), [0, 1]);

        let numbers = |run: &Self| run.rounds.iter().map(|begun| begun.round).collect_vec();
        assert_eq!(numbers(self).into_iter().dedup().collect_vec(), numbers(undisturbed));
        let repeated = self.rounds.len() - undisturbed.rounds.len();
        assert!(repeated <= 1, "{:?}", self.rounds);

        let pairs = self.predictions.iter().zip_eq(&undisturbed.predictions);
        let gap = pairs.map(|(one, other)| (one - other).abs()).reduce(f64::max);
        assert!(gap.is_some_and(|gap| gap <= 1e-4), "predictions differ by {gap:?}");
        println!("rounds repeated: {repeated}; largest gap between predictions: {gap:?}");
    }

    fn attempts(&self) -> Vec<u32> {
        self.rounds.iter().map(|begun| begun.attempt).dedup().collect()
    }
}
