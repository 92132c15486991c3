//! Starts etcd and the Kubernetes control plane's programs.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use http::Request;
use kube::Client;
use serde_json::{Value, json};

use crate::programs::tool;
use crate::{Process, credentials};

const MOST_PORT_RACES: usize = 5;
pub const SERVICE_RANGE: &str = "10.0.0.0/24";
/// That of the Service `kubernetes`: the first of the range.
pub const SERVICE_ADDRESS: &str = "10.0.0.1";

/// Who must reach the API server.
#[derive(Clone, Copy)]
pub enum Reach {
    /// Only this machine's programs.
    Loopback,
    /// Real pods too, at this address and through the Service `kubernetes`.
    Pods(&'static str),
}

impl Reach {
    fn address(self) -> &'static str {
        match self {
            Self::Loopback => "127.0.0.1",
            Self::Pods(address) => address,
        }
    }

    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Loopback => &[
                // The reconciler refuses a loopback address.
                "--endpoint-reconciler-type=none",
                // Both wait for controllers that do not run here.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            ],
            // Real nodes' names are in no DNS.
            Self::Pods(_) => &["--kubelet-preferred-address-types=InternalIP"],
        }
    }
}

/// Which of Kubernetes' feature gates are on.
#[derive(Clone, Copy, PartialEq)]
pub enum Gates {
    Default,
    /// Also the parts of Dynamic Resource Allocation that are alpha in 1.34.
    AlphaDevices,
}

impl Gates {
    fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Default => &[],
            Self::AlphaDevices => &[
                "--feature-gates=DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRADeviceTaints=true,DRAExtendedResource=true,DRAPartitionableDevices=true",
            ],
        }
    }

    fn api_flags(self) -> &'static [&'static str] {
        match self {
            Self::Default => &[],
            Self::AlphaDevices => &["--runtime-config=resource.k8s.io/v1alpha3=true"],
        }
    }
}

/// Returns it with its URL.
pub async fn etcd(folder: &Path) -> Result<(Process, String)> {
    on_a_free_port(async |port| {
        let url = format!("http://127.0.0.1:{port}");
        let flags = [
            &format!("--data-dir=etcd-{port}"),
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
            "--listen-peer-urls=http://127.0.0.1:0",
        ];
        let mut etcd = Process::spawn(&tool("etcd")?, &flags, folder)?;
        // An answer on the port could be another cluster's, but the log is this one's.
        etcd.wait_for_line("ready to serve client requests").await?;
        Ok((etcd, url))
    })
    .await
}

/// Returns it with its administrator's client.
pub async fn api_server(
    folder: &Path,
    etcd_url: &str,
    reach: Reach,
    gates: Gates,
) -> Result<(Process, Client)> {
    let address = reach.address();
    on_a_free_port(async |port| {
        let client = credentials::write(folder, address, port).await?;
        let flags = [
            &format!("--etcd-servers={etcd_url}"),
            &format!("--secure-port={port}"),
            &format!("--bind-address={address}"),
            &format!("--advertise-address={address}"),
            "--authorization-mode=RBAC",
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--service-account-issuer=https://kubernetes.default.svc",
            // As on OpenShift. It asks more of Berth's role.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ];
        let flags = [
            &flags[..],
            reach.flags(),
            gates.flags(),
            gates.api_flags(),
            &credentials::API_SERVER_FLAGS,
        ]
        .concat();
        let mut server = Process::spawn(&tool("kube-apiserver")?, &flags, folder)?;
        until_ready(&mut server, &client).await?;
        Ok((server, client))
    })
    .await
}

pub async fn until_ready(api_server: &mut Process, client: &Client) -> Result<()> {
    for path in ["/readyz", "/api/v1/namespaces/default"] {
        let get = || Request::get(path).body(Vec::new());
        api_server.wait_for(async |_| Ok(client.request_text(get()?).await?)).await?;
    }
    Ok(())
}

/// Only workloads, volumes, claims, quotas, roles and garbage collection: the node controller would find simulated nodes dead.
pub fn controller_manager(folder: &Path, gates: Gates) -> Result<Process> {
    let controllers = "--controllers=job,deployment,replicaset,statefulset,persistentvolume-binder,ephemeral-volume,resourceclaim-controller,garbagecollector,clusterrole-aggregation,resourcequota";
    let flags = [controllers, "--kube-api-qps=1000", "--kube-api-burst=1000"];
    controller_manager_with(&[&flags, gates.flags()].concat(), folder)
}

/// All the usual controllers, and quick to notice a silent node.
pub fn controller_manager_for_real_nodes(folder: &Path) -> Result<Process> {
    let flags = [
        credentials::ROOT_CA_FLAG,
        "--node-monitor-period=1s",
        "--node-monitor-grace-period=15s",
        // It would make the default folder, in /usr.
        "--flex-volume-plugin-dir=volume-plugins",
    ];
    controller_manager_with(&flags, folder)
}

fn controller_manager_with(flags: &[&str], folder: &Path) -> Result<Process> {
    let kubeconfig = format!("--kubeconfig={}", credentials::KUBECONFIG);
    let flags = [&[&kubeconfig, "--leader-elect=false", "--secure-port=0"], flags].concat();
    Process::spawn(&tool("kube-controller-manager")?, &flags, folder)
}

/// With client limits too high to hold it back, and `settings` added to its configuration.
pub fn kube_scheduler(folder: &Path, gates: Gates, settings: &Value) -> Result<Process> {
    let mut config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": credentials::KUBECONFIG, "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": false},
    });
    json_patch::merge(&mut config, settings);
    fs::write(folder.join("scheduler.json"), config.to_string())?;
    let flags = [&["--config=scheduler.json", "--secure-port=0"], gates.flags()].concat();
    Process::spawn(&tool("kube-scheduler")?, &flags, folder)
}

/// Another process can take a port between our finding it free and the child's binding it.
pub async fn on_a_free_port<T>(start: impl AsyncFn(u16) -> Result<T>) -> Result<T> {
    let lost_race =
        |error: &anyhow::Error| error.to_string().to_lowercase().contains("address already in use");
    let mut races = 0;
    loop {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        match start(port).await {
            Err(error) if lost_race(&error) && races < MOST_PORT_RACES => races += 1,
            result => return result,
        }
    }
}
