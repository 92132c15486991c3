//! A worker's pod. An init container copies Berth's binary into it, which then runs in the template's own
//! container, in place of the command.

use std::net::SocketAddr;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::protocol::{AUDIENCE, TaskAttempt};
use crate::api::names::{annotation, label, variable};
use crate::dag::TaskId;
use crate::engine::{Fingerprint, Name};
use crate::translate::objects::{Meta, Pod};
use crate::translate::plan::Plan;
use crate::translate::task_pod::{self, INPUTS_PATH, Launch, prepend};
use crate::translate::{kubelet_eviction, pod_run, workspace};

pub const INSTALLER: &str = "berth-worker";
/// The worker's own volume, with its binary.
pub const HOME: &str = "/berth/worker";
/// Where the installer has that volume. In Berth's own image, `/berth` is the binary.
pub const HOME_IN_INSTALLER: &str = "/worker";
/// The folder there that tasks see as their inputs.
pub const INPUTS_FOLDER: &str = "inputs";
pub const TOKEN_PATH: &str = "/berth/identity/token";
/// The job's folder in the workspace.
pub const WORKSPACE_PATH: &str = "/berth/workspace";
/// In that, each worker has a folder here, which its tasks see as their parents' files.
pub const VIEWS_FOLDER: &str = ".workers";
/// Set by `berth kill`: the attempt to stop, such as `map/3#0`.
pub const KILL: &str = "berth.dev/kill";
/// How many seconds the task may run for which the worker was made. It stands in for the pod's deadline.
pub const TASK_LIMIT: &str = "berth.dev/task-limit";
const POOL: &str = "berth.dev/pool";
/// The nodes on which waiting tasks had failed when the worker was made, between commas.
const FAILED_ON: &str = "berth.dev/failed-on";
/// The least that Kubernetes allows. The kubelet renews the token.
const TOKEN_SECONDS: u32 = 600;

/// What a worker's pod needs in order to reach the leader.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub image: String,
    pub address: SocketAddr,
    /// The replicas' certificate, in PEM.
    pub certificate: String,
}

/// What only a worker's pod says.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerPod {
    pub pool: Fingerprint,
    pub task_limit: Option<Duration>,
    pub failed_on: Vec<Name>,
    /// The stage, index and attempt that `berth kill` has named.
    pub killed: Option<(Name, usize, u32)>,
    /// The pod used more memory or disk than it may.
    pub has_overused: bool,
}

/// What a worker's pod depends on besides its [`Launch`].
pub struct Start<'a> {
    pub number: usize,
    /// The waiting task that it is made for, and placed near.
    pub task: TaskId,
    pub task_limit: Option<Duration>,
    pub failed_on: &'a [Name],
    pub access: &'a Access,
}

impl Default for Access {
    /// For a simulation, whose workers need no network.
    fn default() -> Self {
        Self {
            image: "berth".into(),
            address: ([127, 0, 0, 1], 0).into(),
            certificate: String::new(),
        }
    }
}

pub fn name(job: &str, uid: &str, number: usize) -> String {
    format!("{job}-{uid:.5}-worker-{number}")
}

/// A worker's number, from its pod's name, which nobody can edit. No task's pod has such a name.
pub fn number(name: &str) -> Option<usize> {
    name.rsplit_once("-worker-")?.1.parse::<u32>().ok().map(|own| own as usize)
}

/// None unless it is a worker of a DagJob.
pub fn read(pod: &Pod) -> Option<WorkerPod> {
    let metadata = &pod.metadata;
    number(&metadata.name).and_then(|_| metadata.stage())?;
    let killed = metadata.annotation(KILL).and_then(TaskAttempt::parse_name);
    Some(WorkerPod {
        pool: parsed::<u64>(metadata, POOL).unwrap_or_default().into(),
        task_limit: parsed(metadata, TASK_LIMIT).map(Duration::from_secs),
        failed_on: metadata.nodes_in(FAILED_ON),
        killed: killed.map(|(stage, index, attempt)| (stage.into(), index, attempt)),
        has_overused: pod_run::is_out_of_memory(pod)
            || kubelet_eviction::is_for_own_use(pod, false),
    })
}

fn parsed<T: std::str::FromStr>(metadata: &Meta, key: &str) -> Option<T> {
    metadata.annotation(key)?.parse().ok()
}

/// A task's limit as the pod states it.
pub fn in_whole_seconds(limit: Duration) -> Duration {
    Duration::from_secs(limit.as_millis().div_ceil(1000).min(i32::MAX as u128) as u64)
}

/// An error is as for a task's pod.
pub fn manifest(plan: &Plan, start: &Start, launch: &Launch) -> Result<Value, String> {
    let (task, name) = (start.task, name(&plan.key.name, &plan.uid, start.number));
    let pool = plan.pool_of(task.stage).ok_or("the stage has no workers")?;
    let mut pod = task_pod::around(&pool.template, plan, task, launch, |spec| {
        add_worker(spec, plan, start, launch, &name);
        Ok(())
    })?;
    let limit = start.task_limit.map(|own| in_whole_seconds(own).as_secs().to_string());
    let own = json!({
        "name": name,
        "labels": {label::TASK: null, label::WORKER: start.number.to_string()},
        "annotations": {
            POOL: u64::from(pool.mark).to_string(),
            TASK_LIMIT: limit,
            FAILED_ON: Some(start.failed_on.iter().join(",")).filter(|own| !own.is_empty()),
            KILL: null,
            annotation::FAILURES: null,
        },
    });
    json_patch::merge(&mut pod["metadata"], &own);
    Ok(pod)
}

fn add_worker(
    spec: &mut serde_json::Map<String, Value>,
    plan: &Plan,
    start: &Start,
    launch: &Launch,
    name: &str,
) {
    let (volumes, mounts) = task_pod::volumes_and_mounts(folders(plan, start.task, launch, name));
    prepend(spec, "volumes", volumes);
    for container in task_pod::containers_of(spec) {
        prepend(container, "volumeMounts", mounts.clone());
        let job = json!({"name": variable::JOB, "value": plan.key.name});
        let variables = [vec![job], task_pod::variables_of_job(plan, container)].concat();
        prepend(container, "env", variables);
    }
    let Some(first) = spec.get_mut("containers").and_then(|own| own.get_mut(0)) else { return };
    let Access { image, address, certificate } = start.access;
    first["command"] = json!([
        format!("{HOME}/berth"),
        "worker",
        format!("--name={name}"),
        format!("--job={}", plan.uid),
        format!("--address={address}"),
        format!("--certificate={certificate}"),
    ]);
    // With the task's own settings it passes the same policies and quotas, and does not make the pod larger.
    let amounts = |list: &str| {
        let given = ["cpu", "memory"].into_iter();
        Value::from_iter(
            given.filter_map(|own| Some((own, first["resources"][list].get(own)?.clone()))),
        )
    };
    let installer = json!({
        "name": INSTALLER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["install-worker"],
        "resources": {"requests": amounts("requests"), "limits": amounts("limits")},
        "securityContext": first["securityContext"],
        "volumeMounts": [{"name": "berth-worker", "mountPath": HOME_IN_INSTALLER}],
    });
    prepend(spec, "initContainers", vec![installer]);
}

fn folders(plan: &Plan, task: TaskId, launch: &Launch, name: &str) -> Vec<task_pod::Folder> {
    let (identity, file) = TOKEN_PATH.rsplit_once('/').unwrap_or_default();
    let token = json!({"audience": AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": file});
    let mut folders = vec![
        (
            "berth-worker".into(),
            json!({"emptyDir": {}}),
            vec![
                json!({"mountPath": HOME}),
                json!({"mountPath": INPUTS_PATH, "subPath": INPUTS_FOLDER, "readOnly": true}),
            ],
        ),
        (
            "berth-identity".into(),
            json!({"projected": {"sources": [{"serviceAccountToken": token}]}}),
            vec![json!({"mountPath": identity, "readOnly": true})],
        ),
    ];
    let root = workspace::root(plan);
    let view = format!("{root}/{VIEWS_FOLDER}/{name}");
    let in_workspace = vec![
        json!({"mountPath": WORKSPACE_PATH, "subPath": root}),
        json!({"mountPath": workspace::FILES_PATH, "subPath": view, "readOnly": true}),
    ];
    task_pod::add_claims(&mut folders, plan, task, launch, in_workspace);
    folders
}
