//! Berth against the real kube-scheduler, on seeded random clusters. An extender that refuses every
//! node is shown exactly those that passed kube-scheduler's filters, and Berth must find the same.

mod cluster;
mod devices;
mod pods;
mod random_devices;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use axum::Router;
use axum::routing::post;
use berth::control::{Control, Event};
use berth::engine::{Conflict, FilterFailure, Key, Mismatch, Time};
use berth::translate::objects::{Kind, Object};
use berth_e2e::inspect::why_unscheduled;
use berth_e2e::{Cluster, SharedCluster, eventually};
use cluster::Generator;
use http::Request;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const PROBES: usize = 100;

/// By the name of the pod.
type Feasible = BTreeMap<String, BTreeSet<String>>;

/// `DIFFERENTIAL_CLUSTERS=20` makes a long run, and `--nocapture` shows which rules decided.
#[tokio::test]
async fn berth_finds_the_same_feasible_nodes_as_kube_scheduler() -> Result<()> {
    let mut deciders: BTreeMap<String, usize> = BTreeMap::new();
    for seed in 0..clusters()? {
        let cluster = SharedCluster::take().await?;
        Generator::new(seed, cluster.client().apiserver_version().await?.minor.parse()?)
            .fill(&cluster, PROBES)
            .await?;
        let mut berth = read_as_berth(&objects_in(&cluster).await?)?;
        let (probes, mut theirs) = ask_kube_scheduler(&cluster).await?;
        for pod in probes {
            let verdicts = berth.filter_failures(key_of(&pod));
            let mut own = BTreeSet::new();
            for (node, objections) in verdicts.iter().flatten() {
                own.extend(objections.is_empty().then(|| node.to_string()));
                let sole = objections.iter().map(rule_of).dedup().at_most_one().ok();
                let decider = sole
                    .map_or("(several)".into(), |rule| rule.unwrap_or("(none: feasible)".into()));
                *deciders.entry(decider).or_default() += 1;
            }
            *deciders.entry("(pods with an unusable claim)".into()).or_default() +=
                usize::from(verdicts.is_err());
            let expected = theirs.remove(&pod.name_any()).unwrap_or_default();
            assert_eq!(own, expected, "seed {seed}: {verdicts:?}\n{}", json!(pod));
        }
    }
    println!("Pairs of a pod and a node, by the one rule that kept them apart: {deciders:#?}");
    let idle =
        RULES.iter().filter(|&rule| !deciders.keys().any(|name| name.contains(rule))).collect_vec();
    assert!(idle.is_empty(), "these never decided: {idle:?}");
    Ok(())
}

fn clusters() -> Result<u64> {
    Ok(std::env::var("DIFFERENTIAL_CLUSTERS").map_or(Ok(2), |text| text.parse())?)
}

fn key_of(pod: &Pod) -> Key {
    Key {
        namespace: pod.namespace().unwrap_or_default().as_str().into(),
        name: pod.name_any().into(),
    }
}

const RULES: [&str; 15] = [
    "Busy(cpu)",
    "hugepages",
    "Labels",
    "KeptOff(Volume)",
    "Cordon",
    "Taint",
    "HostPort",
    "ClaimInUse",
    "Conflict(AntiAffinity)",
    "OthersAntiAffinity",
    "Conflict(Affinity)",
    "Spread",
    "Unlabelled",
    "AttachLimit",
    "NoVolume",
];

fn rule_of(objection: &FilterFailure) -> String {
    match objection {
        FilterFailure::Busy(resource) => format!("Busy({resource})"),
        FilterFailure::KeptOff(Mismatch::Taint(_)) => "Taint".into(),
        FilterFailure::Conflict(Conflict::Unlabelled(_)) => "Unlabelled".into(),
        other => format!("{other:?}"),
    }
}

/// All that Berth watches, and the cluster serves.
async fn objects_in(cluster: &Cluster) -> Result<Vec<(Kind, Value)>> {
    let mut objects = Vec::new();
    for kind in Kind::WATCHED {
        let root = if kind.api_version() == "v1" { "api" } else { "apis" };
        let request = Request::get(format!("/{root}/{}/{}", kind.api_version(), kind.plural()));
        let list: Value = match cluster.client().request(request.body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 && kind.is_optional() => continue,
            other => other?,
        };
        objects
            .extend(list["items"].as_array().into_iter().flatten().map(|own| (kind, own.clone())));
    }
    Ok(objects)
}

/// The probes belong to kube-scheduler. Berth reads the same objects, as if they were its own.
fn read_as_berth(objects: &[(Kind, Value)]) -> Result<Control> {
    let mut control = Control::default();
    for (kind, mut object) in objects.iter().cloned() {
        if kind == Kind::Pod && object["spec"]["nodeName"].is_null() {
            object["spec"]["schedulerName"] = json!("berth");
        }
        control.handle(Event::Applied(Object::parse(kind, &object.to_string())?), Time::default());
    }
    Ok(control)
}

/// A pod for which no node is feasible never reaches the extender.
async fn ask_kube_scheduler(cluster: &Cluster) -> Result<(Vec<Pod>, Feasible)> {
    let feasible = Arc::new(Mutex::new(Feasible::new()));
    let record = feasible.clone();
    let filter = async move |body: String| {
        let mut call: Value = serde_json::from_str(&body).unwrap();
        let name = call["Pod"]["metadata"]["name"].as_str().unwrap().to_owned();
        record
            .lock()
            .unwrap()
            .insert(name, serde_json::from_value(call["NodeNames"].take()).unwrap());
        json!({"NodeNames": []}).to_string()
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let server = tokio::spawn(
        axum::serve(listener, Router::new().route("/filter", post(filter))).into_future(),
    );
    let extender = json!({"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "90s"});
    let _scheduler = cluster.start_kube_scheduler(&json!({"extenders": [extender]}))?;
    let probes = eventually(async || {
        let unbound = ListParams::default().fields("spec.nodeName=");
        let probes = Api::<Pod>::all(cluster.client()).list(&unbound).await?.items;
        let judged = probes.iter().filter_map(why_unscheduled).count();
        ensure!(judged == PROBES, "kube-scheduler has judged {judged} pods");
        Ok(probes)
    });
    let probes = probes.await?;
    server.abort();
    Ok((probes, feasible.lock().unwrap().clone()))
}
