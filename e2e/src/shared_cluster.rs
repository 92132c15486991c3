//! Control planes that tests use one after another, since starting one costs more than most tests.
//! Between two tests, etcd is put back to what it held after the installation.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{fs, thread};

use anyhow::{Result, ensure};
use itertools::Itertools;
use tokio::sync::oneshot;

use crate::{Cluster, Gates};

/// The API server keeps these up to date itself.
const API_SERVERS_OWN: [&str; 6] = [
    "/registry/apiregistration",
    "/registry/flowschemas/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/masterleases/",
    "/registry/prioritylevelconfigurations/",
    "/registry/ranges/",
];
/// The API server takes a while to notice a change to these, which could reach the next test.
const SLOW_TO_UNDO: [&str; 4] = [
    "/registry/apiextensions",
    "/registry/limitranges/",
    "/registry/mutating",
    "/registry/validating",
];

static IDLE: Mutex<Vec<Installed>> = Mutex::new(Vec::new());

/// A cluster that no other test uses meanwhile, as [`Cluster::start`] leaves it.
pub struct SharedCluster(Option<Installed>);

/// A cluster, and what it had after the installation.
struct Installed {
    cluster: Cluster,
    objects: BTreeMap<String, Vec<u8>>,
    files: BTreeSet<PathBuf>,
}

impl SharedCluster {
    pub async fn take() -> Result<Self> {
        Self::take_with(Gates::Default).await
    }

    pub async fn take_with(gates: Gates) -> Result<Self> {
        let idle = idle().extract_if(.., |own| own.cluster.gates() == gates).next();
        if let Some(mut used) = idle
            && used.reset().await.is_ok()
        {
            return Ok(Self(Some(used)));
        }
        let mut cluster = start_on_a_lasting_thread(gates).await?;
        cluster.reconnect().await?;
        let (objects, files) = (objects_of(&cluster).await?, files_of(&cluster)?);
        Ok(Self(Some(Installed { cluster, objects, files })))
    }
}

impl Installed {
    async fn reset(&mut self) -> Result<()> {
        self.cluster.reconnect().await?;
        for path in files_of(&self.cluster)?.difference(&self.files) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        // A write of the last test may still have been on its way, so this looks until nothing differs.
        loop {
            let now = objects_of(&self.cluster).await?;
            let keys = now.keys().chain(self.objects.keys()).unique();
            let changed = keys.filter(|&key| now.get(key) != self.objects.get(key)).collect_vec();
            if changed.is_empty() {
                return Ok(());
            }
            ensure!(!changed.iter().any(|key| is_under(key, &SLOW_TO_UNDO)), "it cannot be reused");
            let entries = changed.into_iter().map(|key| (key, self.objects.get(key)));
            self.cluster.etcd().set_all(entries).await?;
        }
    }
}

/// Child processes die with the thread that started them, and each test has a thread of its own.
async fn start_on_a_lasting_thread(gates: Gates) -> Result<Cluster> {
    remove_idle_clusters_at_exit();
    let (sender, receiver) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    thread::spawn(move || {
        _ = sender.send(runtime.block_on(Cluster::start_with(gates)));
        drop(runtime);
        loop {
            thread::park();
        }
    });
    receiver.await?
}

/// Statics are never dropped, so their folders would stay behind.
fn remove_idle_clusters_at_exit() {
    extern "C" fn remove() {
        idle().clear();
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: `remove` is a plain function that does not unwind.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(remove) });
}

fn idle() -> MutexGuard<'static, Vec<Installed>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn objects_of(cluster: &Cluster) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut objects = cluster.etcd().objects().await?;
    objects.retain(|key, _| !is_under(key, &API_SERVERS_OWN));
    Ok(objects)
}

fn files_of(cluster: &Cluster) -> Result<BTreeSet<PathBuf>> {
    Ok(fs::read_dir(cluster.folder())?.map_ok(|entry| entry.path()).try_collect()?)
}

fn is_under(key: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

impl Deref for SharedCluster {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0.as_ref().expect("only `drop` takes it").cluster
    }
}

impl Drop for SharedCluster {
    fn drop(&mut self) {
        idle().extend(self.0.take());
    }
}
