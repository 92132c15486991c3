//! What a large reclaim costs: a queue's one-GPU pods become entitled to half of a full cluster at once.
//! Control runs against the virtual API server, on a clock that follows the real one while it works.

use std::time::{Duration, Instant};

use berth::control::Settings;
use berth::engine::{Key, Time};
use berth::sim::Cluster;
use berth::sim::fields::node_of;
use berth::translate::objects::Kind;
use serde_json::{Value, json};

const GPUS_PER_NODE: usize = 8;
/// As many as Berth has in flight.
const WRITES_AT_ONCE: usize = 32;
const ROUNDS: usize = 3;

fn create(cluster: &mut Cluster, kind: Kind, namespace: &str, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    object["metadata"]["namespace"] = namespace.into();
    cluster.store.create(kind, object, cluster.now);
}

fn create_pod(cluster: &mut Cluster, tenant: &str, index: usize, gpus: u32) {
    let containers =
        json!([{"name": "main", "resources": {"requests": {"cpu": 1, "nvidia.com/gpu": gpus}}}]);
    // Victims leave over half a minute, and not in one instant.
    let spec = json!({
        "schedulerName": "berth", "restartPolicy": "Never", "containers": containers,
        "terminationGracePeriodSeconds": 1 + index % 30,
    });
    create(cluster, Kind::Pod, tenant, &format!("p{index}"), json!({"spec": spec}));
}

fn is_bound(cluster: &Cluster, tenant: &str, index: usize) -> bool {
    let key = Key { namespace: tenant.into(), name: format!("p{index}").into() };
    cluster.store.get(Kind::Pod, &key).and_then(node_of).is_some()
}

/// Returns the time worked, and the longest that another tenant's pod waited for a free CPU.
fn reclaim(nodes: usize) -> (Duration, Duration) {
    let (mut cluster, entitled) =
        (Cluster::new(Settings::default(), Time(1_800_000_000_000)), nodes * GPUS_PER_NODE / 2);
    for tenant in ["owner", "borrower", "other"] {
        create(
            &mut cluster,
            Kind::Namespace,
            "",
            tenant,
            json!({"metadata": {"labels": {"berth.dev/queue": tenant}}}),
        );
        let quotas =
            (tenant == "owner").then(|| json!({"guaranteed": {"nvidia.com/gpu": entitled}}));
        create(
            &mut cluster,
            Kind::Queue,
            "",
            tenant,
            json!({"spec": {"quotas": quotas.as_slice()}}),
        );
    }
    for index in 0..nodes {
        let allocatable = json!({"cpu": 32, "nvidia.com/gpu": GPUS_PER_NODE, "pods": 110});
        create(
            &mut cluster,
            Kind::Node,
            "",
            &format!("n{index}"),
            json!({"status": {"allocatable": allocatable}}),
        );
    }
    (0..2 * entitled).for_each(|index| create_pod(&mut cluster, "borrower", index, 1));
    cluster.run_until(cluster.now + Duration::from_secs(60));

    (0..entitled).for_each(|index| create_pod(&mut cluster, "owner", index, 1));
    let (mut worked, mut longest_wait, mut probes) = (Duration::ZERO, Duration::ZERO, 0);
    let (mut probed_at, mut next_probe) = (None, cluster.now);
    while !is_bound(&cluster, "owner", entitled - 1) {
        if probed_at.is_none() && next_probe <= cluster.now {
            create_pod(&mut cluster, "other", probes, 0);
            probed_at = Some(cluster.now);
        }
        let start = Instant::now();
        let is_idle = cluster.step(WRITES_AT_ONCE);
        (worked, cluster.now) = (worked + start.elapsed(), cluster.now + start.elapsed());
        if let Some(time) = probed_at.take_if(|_| is_bound(&cluster, "other", probes)) {
            (longest_wait, probes) = (longest_wait.max(cluster.now.since(time)), probes + 1);
            next_probe = cluster.now + Duration::from_millis(200);
        }
        if is_idle {
            cluster.now =
                cluster.now.max(cluster.next_wake().expect("the reclaim has stopped short"));
        }
    }
    (worked, longest_wait)
}

fn main() {
    let [small, large] = [400, 4_000].map(|nodes| {
        let (mut worked, waits): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| reclaim(nodes)).unzip();
        worked.sort();
        let (median, longest) = (worked[ROUNDS / 2], waits.into_iter().max().unwrap_or_default());
        let pods = nodes * GPUS_PER_NODE / 2;
        println!("{pods} pods reclaim half of {nodes} full nodes: {median:.2?} of work, as the median of {ROUNDS}.");
        println!("  Another tenant's pod waited at most {longest:.0?}.");
        median
    });
    println!("Ten times as much takes {:.1} times the work.", large.div_duration_f64(small));
}
