//! What the extender costs kube-scheduler, and how fast it answers.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::routing::post;
use berth_e2e::inspect::node_of;
use berth_e2e::manifest::{Manifest, cpu, group, nodes, pod, pods, queue};
use berth_e2e::{Berth, BoundPods, Cluster, DEADLINE, until_interrupted};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::wait::await_condition;
use kube::{Client, Config};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;
use tokio::time::timeout;

const FILTER_CALLS: usize = 2000;
const WAKES: usize = 10;

/// Measures kube-scheduler with Berth's extender, and with one that does nothing
#[derive(Clone, Copy, Parser)]
struct Options {
    /// Each has 32 CPU, and one in ten is reserved by an idle group
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[arg(long, default_value_t = 1000)]
    pods: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    until_interrupted(run(Options::parse())).await
}

async fn run(options: Options) -> Result<()> {
    println!("{} pods and {} nodes, with nodeCacheCapable:", options.pods, options.nodes);
    let cluster = filled(options, |pod| pod).await?;
    let baseline =
        rate(&cluster, idle_extender().await?, json!({"bindVerb": null}), options).await?;
    println!("an extender that does nothing: {baseline:.0} pods/s");
    drop(cluster);

    for (name, is_labelled) in [("unlabelled pods", false), ("pods in a queue", true)] {
        let cluster =
            filled(options, |pod| if is_labelled { pod.in_queue("default") } else { pod }).await?;
        let mut berth = Berth::start_with(&cluster, &["--extender-listen=127.0.0.1:0"]).await?;
        cluster.kubectl_wait(["--for=condition=Reserved", "placementgroup/idle"]).await?;
        let extender = berth.extender().await?;
        let own = rate(&cluster, extender, json!({}), options).await?;
        println!("Berth, {name}: {own:.0} pods/s, {:.0}% of that", 100. * own / baseline);
        match is_labelled {
            false => summarise("filter, for all nodes", filter_times(extender, options).await?),
            true => summarise(
                "a queue opens, to its pod's binding",
                wake_times(&cluster, extender).await?,
            ),
        }
    }
    Ok(())
}

fn by_default(pod: Manifest) -> Manifest {
    pod.scheduler("default-scheduler")
}

async fn filled(options: Options, label: impl Fn(Manifest) -> Manifest) -> Result<Cluster> {
    let cluster = Cluster::start().await?;
    let bundles = json!([{"name": "a", "count": options.nodes.div_ceil(10), "resources": cpu(32)}]);
    cluster
        .create(nodes(options.nodes, cpu(32)).chain([group("idle", json!({"bundles": bundles}))]))
        .await?;
    cluster.create(pods("pod", options.pods, cpu(1)).map(by_default).map(label)).await?;
    Ok(cluster)
}

/// From the first binding to the last, so that kube-scheduler's start does not hide a difference.
async fn rate(
    cluster: &Cluster,
    extender: SocketAddr,
    changes: serde_json::Value,
    options: Options,
) -> Result<f64> {
    let mut bound = BoundPods::watch(cluster).await?;
    let _scheduler = cluster.start_extended_kube_scheduler(extender, &changes)?;
    bound.reach(1).await?;
    let began = Instant::now();
    bound.reach(options.pods).await.with_context(|| cluster.logs())?;
    Ok(options.pods as f64 / began.elapsed().as_secs_f64())
}

/// It passes every node, and scores none.
async fn idle_extender() -> Result<SocketAddr> {
    #[derive(Deserialize, Serialize)]
    struct Names {
        #[serde(rename = "NodeNames")]
        names: Box<RawValue>,
    }
    let echo = async |body: String| {
        serde_json::from_str(&body)
            .and_then(|names: Names| serde_json::to_string(&names))
            .unwrap_or_default()
    };
    let routes = Router::new()
        .route("/filter", post(echo))
        .route("/prioritize", post(async |_: String| "[]"));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}

async fn filter_times(extender: SocketAddr, options: Options) -> Result<Vec<Duration>> {
    let client = Client::try_from(Config::new(format!("http://{extender}").parse()?))?;
    let names: Vec<_> = (1..=options.nodes).map(|number| format!("n{number}")).collect();
    let body = json!({"Pod": by_default(pod("probe", cpu(1))).0, "NodeNames": names}).to_string();
    let mut times = Vec::new();
    for _ in 0..FILTER_CALLS {
        let (request, sent) =
            (http::Request::post("/filter").body(body.clone().into())?, Instant::now());
        let reply = client.request_text(request).await?;
        times.push(sent.elapsed());
        ensure!(reply.contains("Berth has reserved"), "no node was refused");
    }
    Ok(times)
}

async fn wake_times(cluster: &Cluster, extender: SocketAddr) -> Result<Vec<Duration>> {
    let _scheduler = cluster.start_extended_kube_scheduler(extender, &json!({}))?;
    let mut times = Vec::new();
    for name in (0..WAKES).map(|round| format!("sleeper-{round}")) {
        cluster.create([by_default(pod(&name, cpu(1))).in_queue(&name)]).await?;
        let refused = format!(
            "--field-selector=involvedObject.name={name},reportingComponent=default-scheduler"
        );
        berth_e2e::eventually(async || {
            ensure!(!cluster.kubectl(["get", "events", "-o=name", &refused]).await?.is_empty());
            Ok(())
        })
        .await?;
        let opened = Instant::now();
        cluster.create([queue(&name, json!({}))]).await?;
        let is_bound = |pod: Option<&Pod>| pod.and_then(node_of).is_some();
        timeout(DEADLINE, await_condition(cluster.api(), &name, is_bound)).await??;
        times.push(opened.elapsed());
    }
    Ok(times)
}

fn summarise(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100];
    println!("  {what}: median {:.2?}, 99th percentile {:.2?}, of {}", at(50), at(99), times.len());
}
