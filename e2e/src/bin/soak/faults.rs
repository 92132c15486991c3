//! Breaks one thing after another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_e2e::manifest::{cpu, node};
use berth_e2e::{Berth, Cluster, eventually};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::DeleteParams;
use rustix::process::Signal;
use tokio::time::{sleep, sleep_until};

const NODES: usize = 12;
const WITHIN_THE_LEASE: Duration = Duration::from_secs(5);
const PAST_THE_LEASE: Duration = Duration::from_secs(18);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    FreezePastTheLease,
    Freeze,
    RestartApiServer,
    RestartEtcd,
    CompactEtcd,
    ReplaceNode,
}

use Fault::*;

pub const ON_REPLICAS: &[Fault] = &[
    Kill,
    FreezePastTheLease,
    ReplaceNode,
    Kill,
    RestartApiServer,
    FreezePastTheLease,
    RestartEtcd,
];
pub const ON_ONE_PROCESS: &[Fault] =
    &[CompactEtcd, RestartApiServer, ReplaceNode, Freeze, RestartEtcd, ReplaceNode];

pub struct Saboteur<'a> {
    pub cluster: &'a mut Cluster,
    pub counts: BTreeMap<Fault, usize>,
    pause: Duration,
    leader: Berth,
}

impl<'a> Saboteur<'a> {
    pub async fn start(cluster: &'a mut Cluster, pause: Duration) -> Result<Self> {
        cluster.create((0..NODES).map(|number| node(&format!("n{number}"), cpu(4)))).await?;
        let leader = Berth::start(cluster).await?;
        Ok(Self { cluster, counts: BTreeMap::new(), pause, leader })
    }

    pub fn private_kib(&self) -> Result<u64> {
        Ok(self.leader.process.usage()?.private_kib)
    }

    /// Commits these faults in turn.
    pub async fn until(&mut self, end: Instant, faults: &[Fault]) -> Result<()> {
        for &fault in faults.iter().cycle() {
            sleep_until(end.min(Instant::now() + self.pause).into()).await;
            if Instant::now() >= end {
                break;
            }
            eprintln!("{fault:?}, with {} KiB of private memory", self.private_kib()?);
            self.commit(fault).await?;
            *self.counts.entry(fault).or_default() += 1;
        }
        Ok(())
    }

    async fn commit(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Kill => self.take_standby().await?.kill().await,
            FreezePastTheLease => {
                let deposed = self.take_standby().await?;
                freeze(&deposed, PAST_THE_LEASE).await?;
                // It wakes with old news and half-sent writes, beside the new leader.
                sleep(WITHIN_THE_LEASE).await;
                deposed.terminate().await.map(drop)
            }
            Freeze => freeze(&self.leader, WITHIN_THE_LEASE).await,
            RestartApiServer => self.cluster.restart_api_server().await,
            RestartEtcd => self.cluster.restart_etcd().await,
            CompactEtcd => eventually(async || self.cluster.etcd().compact().await).await,
            ReplaceNode => self.replace_node().await,
        }
    }

    /// Starts the next leader, and returns the present one.
    async fn take_standby(&mut self) -> Result<Berth> {
        Ok(std::mem::replace(&mut self.leader, Berth::start(self.cluster).await?))
    }

    /// The oldest goes.
    async fn replace_node(&self) -> Result<()> {
        let nodes = Api::<Node>::all(self.cluster.client());
        let old = self.counts.get(&ReplaceNode).copied().unwrap_or(0);
        nodes.delete(&format!("n{old}"), &DeleteParams::default()).await?;
        self.cluster.create([node(&format!("n{}", old + NODES), cpu(4))]).await
    }
}

async fn freeze(berth: &Berth, time: Duration) -> Result<()> {
    berth.process.signal(Signal::STOP)?;
    sleep(time).await;
    berth.process.signal(Signal::CONT)
}
