//! Shows a gang, a queue limit and a DAG at work on a local cluster.

use anyhow::{Context, Result, ensure};
use berth::api::names::condition;
use berth::api::{DagJob, Queue};
use berth_e2e::inspect::{node_of, phase, why_unscheduled};
use berth_e2e::manifest::{cpu, gang, nodes, pod, pods, queue};
use berth_e2e::{Berth, Cluster, Kubelet, Page, berth_binary, eventually, tool, until_interrupted};
use clap::Parser;
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde_json::json;

/// Shows a gang, a queue limit and a DAG at work on a local cluster
#[derive(Parser)]
struct Options {
    /// Keep the cluster and Berth up until Ctrl-C
    #[arg(long)]
    stay: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    until_interrupted(run(Options::parse())).await
}

async fn run(options: Options) -> Result<()> {
    println!(
        "Starting etcd, kube-apiserver and Berth, with 4 simulated nodes of 4 CPU and 4 GPUs."
    );
    let cluster = Cluster::start().await?;
    cluster.create(nodes(4, json!({"cpu": "4", "memory": "16Gi", "nvidia.com/gpu": "4"}))).await?;
    let _controllers = cluster.start_controller_manager()?;
    let _berth = Berth::start(&cluster).await?;
    let demo = Demo { kubelet: Kubelet::start(&cluster), cluster: &cluster };

    demo.gangs().await?;
    demo.queue_limit().await?;
    demo.dag().await?;
    demo.why().await?;

    if !options.stay {
        println!(
            "\nDone. `make demo STAY=1` keeps the cluster up, for the web page and your own kubectl."
        );
        return Ok(());
    }
    // So that it runs again with the other examples.
    cluster.kubectl(["delete", "dagjob/nightly"]).await?;
    let page = Page::serve(&cluster, &[]).await?;
    println!("\nThe cluster stays up until Ctrl-C. Its page is at {}", page.url);
    println!("In another terminal:\n");
    println!("    export KUBECONFIG={}", cluster.kubeconfig().display());
    println!("    alias kubectl={}", tool("kubectl")?.display());
    println!("    alias berth={}", berth_binary()?.display());
    println!("    kubectl apply -f manifests/examples");
    println!("    berth queues");
    println!("\nThe nodes run no containers, and keep no deadlines.");
    println!("A pod ends only if its command is [sleep, SECONDS].");
    std::future::pending().await
}

struct Demo<'a> {
    cluster: &'a Cluster,
    kubelet: Kubelet,
}

impl Demo<'_> {
    async fn gangs(&self) -> Result<()> {
        println!("\n== 1. A gang starts whole or not at all ==");
        println!("\nGangs red and blue each have 3 pods of 4 CPU. Red comes first.");
        println!("One node stays free, and blue takes no part of it.");
        self.cluster.create(gang("red", 3, cpu(4))).await?;
        self.settle(3, 0).await?;
        self.cluster.create(gang("blue", 3, cpu(4))).await?;
        self.cluster.kubectl_wait(["--for=create", "placementgroup/blue"]).await?;
        let has_reason = "--for=jsonpath={.status.conditions[0].reason}=NoRoom";
        self.cluster.kubectl_wait([has_reason, "placementgroup/blue"]).await?;
        self.show("get placementgroups").await?;

        println!("\nRed's pods end, and all of blue starts.");
        for index in 0..3 {
            self.kubelet.end(&format!("red-{index}"), "Succeeded").await?;
        }
        self.settle(3, 0).await?;
        self.show_pods().await?;
        self.remove_pods().await
    }

    async fn queue_limit(&self) -> Result<()> {
        println!("\n== 2. A queue at its limit holds up no other ==");
        println!("\nQueue maps may use 4 CPU, and gets 3 pods of 2 CPU. Then mail gets one.");
        let maps = queue("maps", json!({"priority": 10, "limit": cpu(4)}));
        self.cluster.create([maps, queue("mail", json!({}))]).await?;
        self.cluster.kubectl_wait(["--for=condition=Ready", "queues", "--all"]).await?;
        self.cluster.create(pods("maps", 3, cpu(2)).map(|pod| pod.in_queue("maps"))).await?;
        self.settle(2, 1).await?;
        self.cluster.create([pod("mail-0", cpu(2)).in_queue("mail")]).await?;
        self.settle(3, 1).await?;
        self.await_counts("maps", 2, 1).await?;
        self.await_counts("mail", 1, 0).await?;
        self.show_berth("queues").await?;
        self.show_pods().await?;
        self.remove_pods().await
    }

    async fn dag(&self) -> Result<()> {
        println!("\n== 3. A DAG runs its stages in order ==");
        println!("\n4 extract tasks each feed a transform task, and load needs all of those.");
        self.show("apply -f manifests/examples/dag-job.yaml").await?;
        println!();
        let mut shown = String::new();
        eventually(async || {
            let job = self.cluster.api::<DagJob>().get("nightly").await?;
            let status = job.status.context("the job has no status")?;
            let stages = status.stages.iter();
            let line = stages.map(|s| format!("{} {:<9}", s.name, format!("{:?}", s.phase)));
            let line = line.format("   ").to_string();
            if line != shown {
                println!("    {}", line.trim_end());
                shown = line;
            }
            let mut conditions = status.conditions.iter();
            ensure!(conditions.any(|c| c.type_ == condition::COMPLETE && c.status == "True"));
            Ok(())
        })
        .await?;
        self.show_berth("dag nightly").await
    }

    async fn why(&self) -> Result<()> {
        println!("\n== 4. Nobody wonders why work waits ==");
        println!("\nQueue maps runs a pod of 2 CPU, and gets a gang of 4 pods of 1 CPU.");
        self.remove_pods().await?;
        self.cluster.create([pod("notebook-0", cpu(2)).in_queue("maps")]).await?;
        self.settle(1, 0).await?;
        self.cluster
            .create(gang("finetune", 4, cpu(1)).into_iter().map(|pod| pod.in_queue("maps")))
            .await?;
        self.settle(1, 4).await?;
        self.cluster.kubectl_wait(["--for=create", "placementgroup/finetune"]).await?;
        self.show_berth("why group/finetune").await
    }

    async fn show_berth(&self, arguments: &str) -> Result<()> {
        let output = Berth::command(self.cluster, &arguments.split(' ').collect_vec()).await?;
        print_command(&format!("berth {arguments}"), &output);
        Ok(())
    }

    /// Prints a kubectl command and its output.
    async fn show(&self, arguments: &str) -> Result<()> {
        print_command(
            &format!("kubectl {arguments}"),
            &self.cluster.kubectl(arguments.split(' ')).await?,
        );
        Ok(())
    }

    async fn show_pods(&self) -> Result<()> {
        println!();
        for pod in self.pods().await? {
            let place = node_of(&pod).map(|node| format!("on {node}"));
            let reason = why_unscheduled(&pod).and_then(|why| why.message.clone());
            let detail = place.or(reason).unwrap_or_default();
            println!("    pod {:<9} {:<9} {detail}", pod.name_any(), phase(&pod));
        }
        Ok(())
    }

    /// Waits until so many pods run, and so many say why they wait.
    async fn settle(&self, running: usize, waiting: usize) -> Result<()> {
        eventually(async || {
            let pods = self.pods().await?;
            let run = pods.iter().filter(|pod| phase(pod) == "Running").count();
            let wait = pods.iter().filter_map(why_unscheduled).count();
            ensure!((run, wait) == (running, waiting), "{run} pods run and {wait} wait");
            Ok(())
        })
        .await
    }

    /// A queue's status follows its pods by a moment.
    async fn await_counts(&self, name: &str, running: i32, waiting: i32) -> Result<()> {
        eventually(async || {
            let queue = Api::<Queue>::all(self.cluster.client()).get(name).await?;
            let status = queue.status.unwrap_or_default();
            ensure!((status.running, status.waiting) == (running, waiting), "{name}: {status:?}");
            Ok(())
        })
        .await
    }

    async fn pods(&self) -> Result<Vec<Pod>> {
        Ok(self.cluster.api().list(&ListParams::default()).await?.items)
    }

    async fn remove_pods(&self) -> Result<()> {
        self.cluster.kubectl(["delete", "pods", "--all"]).await.map(drop)
    }
}

fn print_command(command: &str, output: &str) {
    println!("\n    $ {command}");
    output.lines().for_each(|line| println!("{}", format!("    {line}").trim_end()));
}
