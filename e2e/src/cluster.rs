//! A control plane of one's own, with Berth's CRDs, roles and policies installed.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::DeleteParams;
use kube::{Api, Client, Resource};
use serde_json::Value;
use tempfile::TempDir;

use crate::control_plane::{Gates, Reach};
use crate::etcd::Etcd;
use crate::manifest::Manifest;
use crate::programs::{repository, tool};
use crate::wait::DEADLINE;
use crate::{Process, control_plane, credentials, process};

/// Where namespaced objects are made.
pub const NAMESPACE: &str = "default";
pub const BERTH_NAMESPACE: &str = "berth-system";
const CREATES_IN_FLIGHT: usize = 32;

/// Dropping it ends its processes and removes its folder.
pub struct Cluster {
    client: Client,
    gates: Gates,
    // Fields are dropped in this order.
    api_server: Process,
    etcd: Process,
    etcd_url: String,
    folder: TempDir,
}

impl Cluster {
    /// Leaves it to [`Berth`](crate::Berth) to run the binary, under the service account.
    pub async fn start() -> Result<Self> {
        Self::start_with(Gates::Default).await
    }

    pub async fn start_with(gates: Gates) -> Result<Self> {
        let cluster = Self::bare_with(Reach::Loopback, gates).await?;
        cluster.install_all_but_the_pods().await?;
        Ok(cluster)
    }

    /// Starts etcd and kube-apiserver, with nothing of Berth's.
    pub async fn bare() -> Result<Self> {
        Self::bare_with(Reach::Loopback, Gates::Default).await
    }

    pub(crate) async fn bare_with(reach: Reach, gates: Gates) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("berth-").permissions(private).tempdir()?;
        let (etcd, etcd_url) = control_plane::etcd(folder.path()).await?;
        let (api_server, client) =
            control_plane::api_server(folder.path(), &etcd_url, reach, gates).await?;
        Ok(Self { client, gates, api_server, etcd, etcd_url, folder })
    }

    /// Applies `manifests/install.yaml` as a user would, and deletes its Deployment.
    pub(crate) async fn install_all_but_the_pods(&self) -> Result<()> {
        self.kubectl(["apply", "-f", "manifests/install.yaml"]).await?;
        let deployments = Api::<Deployment>::namespaced(self.client(), BERTH_NAMESPACE);
        deployments.delete("berth", &DeleteParams::default()).await?;
        self.write_kubeconfig_of(BERTH_NAMESPACE, "berth").await?;
        self.kubectl_wait(["--for=condition=Established", "-f", "crds"]).await.map(drop)
    }

    /// Installs the chart's CRDs for the PodGroups of Volcano and scheduler-plugins.
    pub async fn install_pod_group_crds(&self) -> Result<()> {
        let render = "template charts/berth --show-only templates/podgroup-crds.yaml --set podGroupCRDs.volcano=true,podGroupCRDs.schedulerPlugins=true -n";
        let file = self.folder.path().join("podgroup-crds.yaml");
        fs::write(&file, self.helm(render.split(' ').chain([BERTH_NAMESPACE])).await?)?;
        let file = file.to_string_lossy();
        self.kubectl(["apply", "-f", &file]).await?;
        self.kubectl_wait(["--for=condition=Established", "-f", &file]).await.map(drop)
    }

    /// Writes a kubeconfig for a service account, at [`kubeconfig_of`](Self::kubeconfig_of).
    pub async fn write_kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let token = self.kubectl(["create", "token", account, "-n", namespace, "--duration=48h"]);
        let mut config: Value = serde_json::from_slice(&fs::read(self.kubeconfig())?)?;
        config["users"][0]["user"]["token"] = token.await?.trim().into();
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        fs::write(self.kubeconfig_of(account), config.to_string())?;
        Ok(self.kubeconfig_of(account))
    }

    /// A kubeconfig for someone who may read only in [`NAMESPACE`].
    pub async fn confined_reader(&self) -> Result<PathBuf> {
        self.confined_to(&["system:aggregate-to-view", "berth-view"]).await
    }

    /// The same with the role `edit`.
    pub async fn confined_editor(&self) -> Result<PathBuf> {
        self.confined_to(&[
            "system:aggregate-to-view",
            "system:aggregate-to-edit",
            "berth-view",
            "berth-edit",
        ])
        .await
    }

    /// It names the parts of a role, since only kube-controller-manager puts them together.
    async fn confined_to(&self, roles: &[&str]) -> Result<PathBuf> {
        self.kubectl(["create", "serviceaccount", "reader"]).await?;
        for role in roles {
            let line = format!(
                "create rolebinding {role} --serviceaccount=default:reader --clusterrole={role}"
            );
            self.kubectl(line.split(' ')).await?;
        }
        self.write_kubeconfig_of(NAMESPACE, "reader").await
    }

    pub(crate) fn gates(&self) -> Gates {
        self.gates
    }

    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// Kills it, and waits until it is back.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.restart()?;
        control_plane::until_ready(&mut self.api_server, &self.client).await
    }

    /// The same for etcd.
    pub async fn restart_etcd(&mut self) -> Result<()> {
        self.etcd.restart()?;
        control_plane::until_ready(&mut self.api_server, &self.client).await
    }

    pub fn etcd(&self) -> Etcd<'_> {
        Etcd { url: &self.etcd_url }
    }

    /// A client works only on the runtime that it was made on.
    pub(crate) async fn reconnect(&mut self) -> Result<()> {
        self.client = credentials::client(self.folder.path()).await?;
        Ok(())
    }

    pub fn kubeconfig_of(&self, account: &str) -> PathBuf {
        self.folder.path().join(format!("{account}.kubeconfig"))
    }

    /// Starts kube-controller-manager, for workloads, volumes, claims and garbage collection.
    pub fn start_controller_manager(&self) -> Result<Process> {
        control_plane::controller_manager(self.folder.path(), self.gates)
    }

    /// `settings` are fields of its KubeSchedulerConfiguration.
    pub fn start_kube_scheduler(&self, settings: &Value) -> Result<Process> {
        control_plane::kube_scheduler(self.folder.path(), self.gates, settings)
    }

    /// Starts any program, with this cluster as its KUBECONFIG.
    pub fn spawn(&self, program: &Path, arguments: &[&str]) -> Result<Process> {
        Process::spawn(program, arguments, self.folder.path())
    }

    /// Starts a command from [`Self::command`].
    pub fn spawn_command(&self, command: Command) -> Result<Process> {
        Process::spawn_command(command, self.folder.path())
    }

    /// A command with this cluster as its KUBECONFIG.
    pub fn command(&self, program: &Path) -> Command {
        process::command(program, self.folder.path())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join(credentials::KUBECONFIG)
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The objects of one kind in [`NAMESPACE`].
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client(), NAMESPACE)
    }

    /// Creates several at a time, and so in no exact order.
    pub async fn create(&self, manifests: impl IntoIterator<Item = Manifest>) -> Result<()> {
        let creates = stream::iter(manifests).map(|manifest| manifest.create(self.client()));
        creates.buffer_unordered(CREATES_IN_FLIGHT).try_collect().await
    }

    /// Runs kubectl at the repository's root. Returns its output, or fails with its complaint.
    pub async fn kubectl(
        &self,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String> {
        self.run_tool("kubectl", arguments).await
    }

    /// The same for Helm.
    pub async fn helm(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.run_tool("helm", arguments).await
    }

    async fn run_tool(
        &self,
        name: &str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String> {
        let mut command = self.command(&tool(name)?);
        command.current_dir(repository()).args(arguments);
        process::output(command).await
    }

    /// Runs a line as a user would type it in this folder, with kubectl and berth on the PATH.
    pub async fn shell(&self, folder: &Path, line: &str) -> Result<String> {
        let programs = [crate::tool("kubectl")?, crate::berth_binary()?];
        let path = std::env::join_paths(
            programs
                .iter()
                .filter_map(|own| own.parent())
                .chain(["/usr/bin", "/bin"].map(Path::new)),
        )?;
        let mut command = self.command(Path::new("/bin/sh"));
        command.args(["-c", line]).current_dir(folder).env("PATH", path);
        process::output(command).await
    }

    /// `kubectl wait`, with the same deadline as [`eventually`](crate::eventually).
    pub async fn kubectl_wait(&self, arguments: impl IntoIterator<Item = &str>) -> Result<String> {
        let timeout = format!("--timeout={}s", DEADLINE.as_secs());
        self.kubectl(["wait", &timeout].into_iter().chain(arguments.into_iter().collect_vec()))
            .await
    }

    /// The end of the log of every process that was started here.
    pub fn logs(&self) -> String {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let logs = files.map(|file| file.path());
        let logs = logs.filter(|path| path.extension().is_some_and(|ending| ending == "log"));
        logs.sorted().map(|log| process::tail(&log)).collect()
    }
}
