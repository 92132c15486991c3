//! Short tasks on real kubelets: Berth's workers beside a pod for each task, Ray and xargs. Run it with
//! `make bench-workers`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth::api::names::label;
use berth::api::{DagJob, JobPhase};
use berth::translate::objects::ConfigMap;
use berth::translate::records::WorkerRun;
use berth_e2e::containers::ContainerCluster;
use berth_e2e::inspect::{node_of, phase};
use berth_e2e::manifest::{dag_job, gang, queue};
use berth_e2e::{eventually, repository, until_interrupted, writes_so_far};
use clap::Parser;
use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const AT_A_TIME: usize = 4;
const COMMAND: [&str; 2] = ["busybox", "true"];
const LONGEST_JOB: Duration = Duration::from_secs(900);
/// How long each task takes beside the gang.
const TASK_LENGTH: Duration = Duration::from_secs(2);

/// Measures workers on one real node, with Berth installed by its chart
#[derive(Parser)]
struct Options {
    /// A Python that has Ray
    #[arg(long)]
    python: PathBuf,
    #[arg(long, default_value_t = 5000)]
    tasks: usize,
    /// How many tasks run where each has a pod
    #[arg(long, default_value_t = 100)]
    pods: usize,
    /// How many steps from a parent to its child are timed
    #[arg(long, default_value_t = 100)]
    steps: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    until_interrupted(async {
        // These two have the machine to themselves, while Berth shares it with the cluster.
        let (xargs, ray) = (xargs_rate(options.tasks)?, ray_rate(&options)?);
        let cluster = ContainerCluster::with_chart(1, "berth-release").await?;
        let (workers, writes) = workers_rate(&cluster, options.tasks).await?;
        let pods = pods_rate(&cluster, options.pods).await?;
        println!("tasks a second, {AT_A_TIME} at a time:");
        for (name, rate) in
            [("xargs", xargs), ("Berth's workers", workers), ("Ray", ray), ("a pod for each", pods)]
        {
            println!("  {name:16} {rate:8.1}");
        }
        println!(
            "API writes for the workers' job, by anyone: {} {writes:?}",
            writes.values().sum::<u64>()
        );
        let steps = steps_in_a_chain(&cluster, options.steps).await?;
        let (median, worst) = (steps[steps.len() / 2], steps[steps.len() - 1]);
        println!("from a parent's start to its child's: median {median:.1?}, worst {worst:.1?}");
        let [last_task, last_worker, bound] = wait_of_a_guaranteed_gang(&cluster).await?;
        println!(
            "from the creation of a guaranteed gang beside 100,000 tasks of {TASK_LENGTH:?}, until:"
        );
        println!("  the last task in its way has ended          {last_task:.2?}");
        println!("  the kubelet has reported its worker's exit  {last_worker:.2?}");
        println!("  the gang is bound                           {bound:.2?}");
        Ok(())
    })
    .await
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn xargs_rate(tasks: usize) -> Result<f64> {
    let line = format!("seq {tasks} | xargs -P{AT_A_TIME} -n1 {}", COMMAND.join(" "));
    let start = Instant::now();
    output_of(Command::new("sh").args(["-c", &line]))?;
    Ok(tasks as f64 / start.elapsed().as_secs_f64())
}

fn ray_rate(options: &Options) -> Result<f64> {
    let mut ray = Command::new(&options.python);
    ray.arg(repository().join("e2e/src/bin/workers/ray_tasks.py"))
        .env("RAY_USAGE_STATS_ENABLED", "0");
    let printed =
        output_of(ray.args([options.tasks, AT_A_TIME].map(|own| own.to_string())).args(COMMAND))?;
    Ok(options.tasks as f64 / printed.lines().last().unwrap_or_default().parse::<f64>()?)
}

fn template(command: &[&str], cpu: &str) -> Value {
    let container = json!({
        "name": "main", "image": "busybox", "imagePullPolicy": "Never", "command": command,
        "resources": {"requests": {"cpu": cpu}},
    });
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

/// Returns when a watch showed its success.
async fn run(cluster: &ContainerCluster, name: &str, spec: Value) -> Result<Timestamp> {
    cluster.create([dag_job(name, spec)]).await?;
    let phase = |job: Option<&DagJob>| Some(job?.status.as_ref()?.phase);
    let has_ended =
        |job: Option<&DagJob>| matches!(phase(job), Some(JobPhase::Succeeded | JobPhase::Failed));
    let job = timeout(LONGEST_JOB, await_condition(cluster.api(), name, has_ended)).await??;
    ensure!(phase(job.as_ref()) == Some(JobPhase::Succeeded), "{job:#?}");
    Ok(Timestamp::now())
}

fn of_job(job: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={job}", label::JOB))
}

async fn records_of(cluster: &ContainerCluster, job: &str) -> Result<Vec<ConfigMap>> {
    let maps = cluster.api::<k8s_openapi::api::core::v1::ConfigMap>().list(&of_job(job)).await?;
    maps.iter().map(|map| Ok(serde_json::from_value(json!(map))?)).collect()
}

async fn runs_of(cluster: &ContainerCluster, job: &str) -> Result<Vec<WorkerRun>> {
    let maps = records_of(cluster, job).await?;
    let runs = maps.iter().flat_map(|map| {
        map.data.keys().filter_map(|key| WorkerRun::of_task(&map.metadata, key.parse().ok()?))
    });
    Ok(runs.collect())
}

fn rate(tasks: usize, first_start: Option<i64>, end: Timestamp) -> Result<f64> {
    Ok(1000.0 * tasks as f64 / (end.as_millisecond() - first_start.context("no task ran")?) as f64)
}

/// With the writes of that time, other than the heartbeats of nodes and leaders.
async fn workers_rate(
    cluster: &ContainerCluster,
    tasks: usize,
) -> Result<(f64, BTreeMap<String, u64>)> {
    let stage = json!({"name": "all", "tasks": tasks, "workers": {"max": AT_A_TIME}, "template": template(&COMMAND, "100m")});
    let before = writes_so_far(cluster).await?;
    let end = run(cluster, "workers", json!({"stages": [stage]})).await?;
    let mut writes = writes_so_far(cluster).await?;
    writes.iter_mut().for_each(|(kind, count)| *count -= before.get(kind).unwrap_or(&0));
    writes.retain(|kind, count| *count > 0 && !["leases", "nodes"].contains(&kind.as_str()));
    let first_start = runs_of(cluster, "workers").await?.iter().map(|own| own.started.0).min();
    Ok((rate(tasks, first_start, end)?, writes))
}

async fn pods_rate(cluster: &ContainerCluster, tasks: usize) -> Result<f64> {
    let stage = json!({"name": "all", "tasks": tasks, "template": template(&COMMAND, "100m")});
    let end = run(cluster, "pods", json!({"maxParallelism": AT_A_TIME, "stages": [stage]})).await?;
    let pods = cluster.api::<Pod>().list(&of_job("pods")).await?;
    let states =
        pods.into_iter().filter_map(|pod| pod.status?.container_statuses?.pop()?.state?.terminated);
    rate(tasks, states.filter_map(|own| Some(own.started_at?.0.as_millisecond())).min(), end)
}

/// Each task leaves the time at which it ran, so a step includes a whole process. The shortest first.
async fn steps_in_a_chain(cluster: &ContainerCluster, steps: usize) -> Result<Vec<Duration>> {
    let stages = (0..=steps).map(|step| {
        let needs = step.checked_sub(1).map(|parent| json!({"stage": format!("s{parent}")}));
        json!({"name": format!("s{step}"), "workers": {"max": 1}, "needs": needs.as_slice()})
    });
    let template = template(&["sh", "-c", "adjtimex | grep time.tv_ > $BERTH_RESULT"], "100m");
    run(cluster, "chain", json!({"template": template, "stages": stages.collect_vec()})).await?;
    let time_in = |map: &ConfigMap| {
        let numbers = map.data.get("0")?.split_whitespace().filter_map(|word| word.parse().ok());
        numbers
            .collect_tuple()
            .map(|(seconds, micros)| Duration::from_secs(seconds) + Duration::from_micros(micros))
    };
    let times =
        records_of(cluster, "chain").await?.iter().filter_map(time_in).sorted().collect_vec();
    ensure!(times.len() == steps + 1, "only {} tasks left their time", times.len());
    Ok(times.iter().tuple_windows().map(|(parent, child)| *child - *parent).sorted().collect())
}

/// The workers and the gang each need nearly the whole node. Returns the times from the gang's creation until the
/// last task ends, the last worker's pod ends, and the last member is bound.
async fn wait_of_a_guaranteed_gang(cluster: &ContainerCluster) -> Result<[Duration; 3]> {
    let node = Api::<Node>::all(cluster.client()).get("n1").await?;
    let cpus = node
        .status
        .and_then(|own| own.allocatable?.remove("cpu"))
        .context("the node has no CPUs")?;
    let each = format!("{}m", (cpus.0.parse::<usize>()? * 1000 - 300) / AT_A_TIME);
    let stages = (0..5).map(
        |own| json!({"name": format!("s{own}"), "tasks": 20_000, "workers": {"max": AT_A_TIME}}),
    );
    let sleeper = template(&["sleep", &TASK_LENGTH.as_secs().to_string()], &each);
    let owner =
        queue("owner", json!({"quotas": [{"partition": "default", "guaranteed": {"cpu": cpus}}]}));
    cluster
        .create([
            owner,
            dag_job("stream", json!({"template": sleeper, "stages": stages.collect_vec()})),
        ])
        .await?;
    eventually(async || {
        ensure!(runs_of(cluster, "stream").await?.len() >= 2 * AT_A_TIME);
        Ok(())
    })
    .await?;
    let workers = cluster.api::<Pod>().list(&of_job("stream")).await?;
    sleep(TASK_LENGTH / 2).await;

    let (created, spec) = (Timestamp::now(), template(&["sleep", "9999"], &each));
    let members = gang("g", AT_A_TIME, json!({})).into_iter();
    cluster.create(members.map(|pod| pod.with(spec.clone()).in_queue("owner"))).await?;
    let members = (0..AT_A_TIME).map(|index| format!("g-{index}"));
    let (exited, bound) = tokio::try_join!(
        when_all(cluster, workers.iter().map(Pod::name_any), |pod| phase(pod) == "Succeeded"),
        when_all(cluster, members, |pod| node_of(pod).is_some()),
    )?;
    let runs = runs_of(cluster, "stream").await?;
    ensure!(runs.iter().all(|own| own.attempt == 0), "a task was interrupted");
    let last_end = runs.iter().map(|own| own.finished.0).max().context("no task ran")?;
    let times = [Timestamp::from_millisecond(last_end)?, exited, bound];
    Ok(times.map(|time| time.duration_since(created).unsigned_abs()))
}

/// Returns when watches have shown each of these pods passing a test.
async fn when_all(
    cluster: &ContainerCluster,
    names: impl Iterator<Item = String>,
    test: fn(&Pod) -> bool,
) -> Result<Timestamp> {
    let watches = names.map(async |name| {
        await_condition(cluster.api(), &name, |pod: Option<&Pod>| pod.is_some_and(test)).await
    });
    timeout(LONGEST_JOB, try_join_all(watches)).await??;
    Ok(Timestamp::now())
}
