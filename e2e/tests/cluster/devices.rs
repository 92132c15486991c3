//! Dynamic Resource Allocation, with the real resource-claim controller and slices shaped like NVIDIA's.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth::api::Queue;
use berth::api::names::annotation;
use berth_e2e::inspect::{holds_room, node_of, phase, why_unscheduled};
use berth_e2e::manifest::{
    Manifest, claim_template, cpu, gang, gpus, group, nodes, pod, pods, queue, slice,
};
use berth_e2e::nvidia::{self, CLIQUE, GPU, gpu_template, mig_template};
use berth_e2e::{Berth, Gates, Process, RUN_FOR, eventually};
use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::history::{Change, History, Moment, Object};
use crate::scene::{Scene, assert_says, is_true};

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// So many nodes, each with its slices, and NVIDIA's classes. Returns the scene with its controllers.
async fn gpu_cluster<const N: usize>(
    count: usize,
    slices: impl Fn(&str) -> [Manifest; N],
) -> Result<(Scene, Process)> {
    let nodes =
        nodes(count, cpu(16)).flat_map(|node| slices(node.name()).into_iter().chain([node]));
    let common = nvidia::classes().into_iter().chain([gpu_template("one", 1, 40)]);
    let scene = Scene::with_gates(Gates::AlphaDevices, nodes.chain(common)).await?;
    let controllers = scene.start_controller_manager()?;
    Ok((scene, controllers))
}

/// Each as `pool/name`.
fn devices_in(claim: &ResourceClaim) -> impl Iterator<Item = String> {
    let allocation = claim.status.iter().flat_map(|status| &status.allocation);
    let results = allocation.flat_map(|own| &own.devices).flat_map(|own| &own.results).flatten();
    results.map(|own| format!("{}/{}", own.pool, own.device))
}

fn is_reserved_for(claim: &ResourceClaim, pod: &str) -> bool {
    claim.status.iter().flat_map(|own| &own.reserved_for).flatten().any(|own| own.name == pod)
}

impl Scene {
    async fn claims(&self) -> Result<Vec<ResourceClaim>> {
        Ok(self.api().list(&Default::default()).await?.items)
    }

    /// Waits until the pod runs.
    async fn devices_of(&self, pod: &str) -> Result<Vec<String>> {
        self.runs(pod).await?;
        let claims = self.claims().await?;
        Ok(claims
            .iter()
            .filter(|own| is_reserved_for(own, pod))
            .flat_map(devices_in)
            .sorted()
            .collect())
    }

    /// Waits until the claims have so many devices.
    async fn allocates(&self, count: usize) -> Result<()> {
        eventually(async || {
            let devices = self.claims().await?.iter().flat_map(devices_in).collect_vec();
            ensure!(devices.len() == count, "the claims have {devices:?}");
            Ok(())
        })
        .await
    }

    async fn is_charged(&self, queue: &str, gpus: &str) -> Result<()> {
        eventually(async || {
            let status = json!(Api::<Queue>::all(self.client()).get(queue).await?.status);
            ensure!(
                status["usage"][0]["resources"]["nvidia.com/gpu"] == gpus,
                "{queue} has {status}"
            );
            Ok(())
        })
        .await
    }
}

#[tokio::test]
async fn a_gang_with_a_compute_domain_channel_stays_in_one_clique() -> Result<()> {
    let (scene, _controllers) =
        gpu_cluster(5, |node| [nvidia::gpus(node, &[80; 4]), nvidia::channel(node)]).await?;
    for (node, clique) in ["n1", "n2", "n3", "n4", "n5"].into_iter().zip("ababb".chars()) {
        scene.kubectl(["label", "node", node, &format!("{CLIQUE}={clique}")]).await?;
    }
    scene.create([nvidia::channel_template("domain")]).await?;
    let _berth = Berth::start(&scene).await?;
    let in_a_clique = |name| {
        let members = gang(name, 3, gpus(2)).into_iter().map(|pod| pod.claiming(&["domain"]));
        members.map(|pod| pod.annotation(annotation::TOPOLOGY_REQUIRED, CLIQUE))
    };

    scene.create(in_a_clique("first")).await?;
    scene.settles("", 3, 0).await?;
    let nodes = scene.pods("").await?.iter().filter_map(node_of).sorted().join(" ");
    assert_eq!(nodes, "n2 n4 n5");
    let claims = scene.claims().await?;
    let configs =
        claims.iter().map(|own| json!(own.status)["allocation"]["devices"]["config"].take());
    assert_eq!(
        configs.filter(|own| own[0]["opaque"]["parameters"]["domainID"] == "domain").count(),
        3
    );

    // There are GPUs for it, but a node has only one channel.
    scene.create(in_a_clique("second")).await?;
    scene.settles("", 3, 3).await?;
    scene.allocates(9).await?;
    for index in 0..3 {
        scene.kubelet.end(&format!("first-{index}"), "Succeeded").await?;
    }
    scene.settles("berth.dev/group=second", 3, 0).await?;
    scene.allocates(9).await
}

#[tokio::test]
async fn mig_profiles_share_a_gpu_and_leave_the_other_whole() -> Result<()> {
    let (scene, _controllers) =
        gpu_cluster(1, |node| [nvidia::partitionable_gpus(node, 2)]).await?;
    let templates = [
        mig_template("half", &["3g.20gb"]),
        mig_template("mixed", &["2g.10gb", "1g.5gb"]),
        mig_template("small", &["1g.5gb"]),
    ];
    scene.create(templates.into_iter().chain([queue("default", json!({}))])).await?;
    let _berth = Berth::start(&scene).await?;
    let mut devices = Vec::new();
    for name in ["half", "mixed", "one"] {
        scene.create([pod(name, cpu(1)).claiming(&[name])]).await?;
        devices.extend(scene.devices_of(name).await?);
    }
    assert_eq!(
        devices,
        ["n1/gpu-0-mig-3g20gb-0", "n1/gpu-0-mig-1g5gb-6", "n1/gpu-0-mig-2g10gb-4", "n1/gpu-1"]
    );

    scene.create([pod("small", cpu(1)).claiming(&["small"])]).await?;
    scene.settles("", 3, 1).await?;
    scene.kubelet.end("one", "Succeeded").await?;
    assert_eq!(scene.devices_of("small").await?, ["n1/gpu-1-mig-1g5gb-0"]);
    Ok(())
}

#[tokio::test]
async fn shares_of_a_gpu_wait_for_their_binding_conditions_and_are_charged_by_their_fraction()
-> Result<()> {
    let shared = |node: &str| {
        let policy = json!({"default": "80Gi", "validRange": {"min": "10Gi", "step": "10Gi"}});
        let device = json!({
            "name": "gpu-0", "attributes": {"type": {"string": "gpu"}}, "allowMultipleAllocations": true,
            "capacity": {"memory": {"value": "80Gi", "requestPolicy": policy}},
            "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"],
        });
        [slice(GPU, node, json!({"nodeName": node, "devices": [device]}))]
    };
    let (scene, _controllers) = gpu_cluster(1, shared).await?;
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": GPU, "capacity": {"requests": {"memory": "25Gi"}}}});
    scene
        .create([
            claim_template("part", json!({"requests": [request]})),
            queue("default", json!({})),
        ])
        .await?;
    let _berth = Berth::start(&scene).await?;
    scene.create(pods("p", 3, cpu(1)).map(|pod| pod.claiming(&["part"]))).await?;
    scene.allocates(2).await?;
    scene.settles("", 0, 3).await?;

    for claim in scene.claims().await?.iter().filter(|own| devices_in(own).count() == 1) {
        let result = json!(claim.status)["allocation"]["devices"]["results"][0].take();
        assert_eq!(result["consumedCapacity"], json!({"memory": (30_u64 << 30).to_string()}));
        let attached = json!({"type": "Attached", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let device = json!({"driver": GPU, "pool": "n1", "device": "gpu-0", "shareID": result["shareID"], "conditions": [attached]});
        let patch = Patch::Merge(json!({"status": {"devices": [device]}}));
        scene
            .api::<ResourceClaim>()
            .patch_status(&claim.name_any(), &PatchParams::default(), &patch)
            .await?;
    }
    scene.settles("", 2, 1).await?;
    scene.is_charged("default", "0.75").await
}

#[tokio::test]
async fn a_guarantee_is_reclaimed_in_devices_however_they_were_asked_for() -> Result<()> {
    let (scene, _controllers) = gpu_cluster(2, |node| [nvidia::gpus(node, &[40, 80])]).await?;
    let guarantee = json!({"quotas": [{"partition": "default", "guaranteed": gpus(2)}]});
    scene
        .create([
            queue("owner", guarantee),
            queue("other", json!({})),
            gpu_template("large", 1, 80),
        ])
        .await?;
    let mut history = History::record(&scene).await?.with_claims(&scene).await?;
    let _berth = Berth::start(&scene).await?;
    let by_claim = pods("claimant", 2, cpu(1)).map(|pod| pod.claiming(&["one"]));
    scene
        .create(by_claim.chain(pods("plain", 2, gpus(1))).map(|pod| pod.in_queue("other")))
        .await?;
    scene.settles("", 4, 0).await?;
    scene.is_charged("other", "4").await?;

    let members = gang("mine", 2, cpu(1)).into_iter();
    scene.create(members.map(|pod| pod.claiming(&["large"]).in_queue("owner"))).await?;
    let devices = [scene.devices_of("mine-0").await?, scene.devices_of("mine-1").await?];
    assert_eq!(devices.concat().iter().sorted().join(" "), "n1/gpu-1 n2/gpu-1");
    scene.is_charged("other", "2").await?;
    scene.is_charged("owner", "2").await?;
    let has_started = |now: &Moment, name| {
        now.pods.get(name).is_some_and(holds_room)
            && now.claims.values().any(|own| is_reserved_for(own, name))
    };
    while !["mine-0", "mine-1"].iter().all(|&name| has_started(&history.latest, name)) {
        history.advance().await?;
    }
    history.replay(|_, _, after| no_device_is_allocated_twice(after))
}

#[tokio::test]
async fn an_extended_resource_gets_a_claim_that_maps_it_to_each_container() -> Result<()> {
    let (scene, _controllers) = gpu_cluster(1, |node| [nvidia::gpus(node, &[40; 2])]).await?;
    let _berth = Berth::start(&scene).await?;
    let first = json!({"name": "first", "image": "busybox", "resources": {"limits": gpus(2)}});
    scene.create([pod("p", gpus(2)).with(json!({"spec": {"initContainers": [first]}}))]).await?;
    assert_eq!(scene.devices_of("p").await?.len(), 2);
    let status =
        json!(scene.api::<Pod>().get("p").await?.status)["extendedResourceClaimStatus"].take();
    let mappings = status["requestMappings"].as_array().context("the pod has no mappings")?;
    assert_eq!(
        mappings.iter().flat_map(|own| own["containerName"].as_str()).sorted().collect_vec(),
        ["first", "main"]
    );
    scene.kubelet.end("p", "Succeeded").await?;
    scene.allocates(0).await
}

#[tokio::test]
async fn a_bundle_keeps_its_devices_from_kube_scheduler_and_hands_them_to_a_member() -> Result<()> {
    let (scene, _controllers) = gpu_cluster(1, |node| [nvidia::gpus(node, &[40])]).await?;
    let (_berth, _scheduler) =
        (Berth::start(&scene).await?, scene.start_kube_scheduler(&json!({}))?);
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "one"}]);
    let bundles = json!([{"name": "w", "resources": cpu(1), "resourceClaims": claims}]);
    scene.create([group("g", json!({"bundles": bundles}))]).await?;
    scene.group_says("g", is_true).await?;
    scene.allocates(1).await?;

    scene
        .kubectl("create role claims --verb=get,list,patch --resource=resourceclaims".split(' '))
        .await?;
    scene.kubectl("create rolebinding claims --role=claims --user=tenant".split(' ')).await?;
    eventually(async || {
        let disguise =
            "label resourceclaims --all berth.dev/placeholder- --as=tenant --dry-run=server";
        let answer = format!("{:?}", scene.kubectl(disguise.split(' ')).await);
        ensure!(answer.contains("holds the idle devices"), "{answer}");
        Ok(())
    })
    .await?;

    scene.create([pod("theirs", cpu(1)).claiming(&["one"]).scheduler(DEFAULT_SCHEDULER)]).await?;
    assert_says(&scene.waits("theirs", "Unschedulable").await?, &["cannot allocate all claims"]);
    scene.create([pod("member", cpu(1)).claiming(&["one"]).in_group("g")]).await?;
    assert_eq!(scene.devices_of("member").await?, ["n1/gpu-0"]);
    scene.allocates(1).await?;

    scene.kubectl(["delete", "placementgroup", "g"]).await?;
    _ = scene.api::<Pod>().delete("member", &DeleteParams::default()).await;
    assert_eq!(scene.devices_of("theirs").await?, ["n1/gpu-0"]);
    Ok(())
}

/// Each node has one device, for which a pod of each scheduler comes at the same moment.
#[tokio::test]
async fn berth_and_kube_scheduler_race_for_the_last_device_and_one_gets_it() -> Result<()> {
    const RACES: usize = 200;
    let (scene, _controllers) = gpu_cluster(RACES, |node| [nvidia::gpus(node, &[40])]).await?;
    let mut history = History::record(&scene).await?.with_claims(&scene).await?;
    let (_berth, _scheduler) =
        (Berth::start(&scene).await?, scene.start_kube_scheduler(&json!({}))?);
    scene
        .create([pod("warm-up", cpu(1)).scheduler(DEFAULT_SCHEDULER).annotation(RUN_FOR, "1ms")])
        .await?;
    scene.is_bound("warm-up").await?;
    for race in 1..=RACES {
        let racer =
            |name: String| pod(&name, cpu(1)).claiming(&["one"]).only_on(&format!("n{race}"));
        let names = [format!("ours-{race}"), format!("theirs-{race}")];
        let [ours, theirs] = names.clone().map(racer);
        // Head starts of different lengths let either scheduler come first.
        scene.create([ours]).await?;
        sleep(Duration::from_millis(race as u64 % 10 * 5)).await;
        scene.create([theirs.scheduler(DEFAULT_SCHEDULER)]).await?;
        // A backlog would let one of the schedulers run far ahead.
        while !history
            .latest
            .claims
            .values()
            .any(|own| names.iter().any(|name| is_reserved_for(own, name)))
        {
            history.advance().await?;
        }
    }
    let is_settled = |now: &Moment| {
        let count = |test: fn(&Pod) -> bool| now.pods.values().filter(|pod| test(pod)).count();
        count(|pod| phase(pod) == "Running") >= RACES
            && count(|pod| node_of(pod).is_some() || why_unscheduled(pod).is_some())
                == 2 * RACES + 1
            && now.claims.values().flat_map(devices_in).count() == RACES
    };
    while !is_settled(&history.latest) {
        history.advance().await?;
    }
    let won = history
        .latest
        .pods
        .values()
        .filter(|pod| holds_room(pod) && pod.name_any().starts_with("ours"))
        .count();
    let mut collisions = BTreeSet::new();
    history.replay(|_, change, after| {
        collisions.extend(after.claims.values().flat_map(devices_in).duplicates());
        a_bound_pod_has_its_devices_alone(change, after)
    })?;
    println!(
        "Berth won {won} of {RACES} races. In {}, both allocated, and Berth backed out.",
        collisions.len()
    );
    Ok(())
}

#[tokio::test]
async fn repeated_kills_leak_no_device_and_give_none_twice() -> Result<()> {
    let (scene, _controllers) = gpu_cluster(3, |node| [nvidia::gpus(node, &[40; 4])]).await?;
    let mut history = History::record(&scene).await?.with_claims(&scene).await?;
    let members = (0..6).flat_map(|number| gang(&format!("gang{number}"), 4, cpu(1)));
    let by_claim = members.chain(pods("lone", 12, cpu(1))).map(|pod| pod.claiming(&["one"]));
    let work = by_claim
        .chain(pods("plain", 12, gpus(1)))
        .map(|pod| pod.annotation(RUN_FOR, "300ms"))
        .collect_vec();
    let count = work.len();
    scene.create(work).await?;
    let is_finished =
        |now: &Moment| now.pods.values().filter(|pod| phase(pod) == "Succeeded").count() == count;

    // Changes to claims set each kill off, so kills land between the finalizer, the allocation and the binding.
    for changes in [1, 3, 8, 2, 13, 5, 21, 4, 34, 6] {
        let berth = Berth::start_with(&scene, &["--leader-elect=false"]).await?;
        for _ in 0..changes {
            let before = history.latest.claims.clone();
            while history.latest.claims == before && !is_finished(&history.latest) {
                history.advance().await?;
            }
        }
        berth.kill().await?;
    }
    let _berth = Berth::start_with(&scene, &["--leader-elect=false"]).await?;
    while !is_finished(&history.latest) {
        history.advance().await?;
    }
    scene.allocates(0).await?;
    while history.latest.claims.values().flat_map(devices_in).count() > 0 {
        history.advance().await?;
    }
    history.replay(|_, change, after| {
        no_device_is_allocated_twice(after)?;
        a_bound_pod_has_its_devices_alone(change, after)
    })
}

/// A bundle's placeholder claim goes only after its member's claim has the devices.
fn no_device_is_allocated_twice(moment: &Moment) -> Result<()> {
    let claims = moment
        .claims
        .values()
        .filter(|own| !own.annotations().contains_key(annotation::HOLDS_BUNDLE));
    let twice = claims.flat_map(devices_in).duplicates().collect_vec();
    ensure!(twice.is_empty(), "{twice:?} are in two claims");
    Ok(())
}

fn a_bound_pod_has_its_devices_alone(change: &Change, moment: &Moment) -> Result<()> {
    let Object::Pod(Some(pod)) = &change.object else { return Ok(()) };
    let wants_devices = json!(pod.spec)["resourceClaims"] != Value::Null;
    if !holds_room(pod) || !wants_devices {
        return Ok(());
    }
    let devices_of = |pod: &str| {
        moment
            .claims
            .values()
            .filter(|own| is_reserved_for(own, pod))
            .flat_map(devices_in)
            .collect_vec()
    };
    let own = devices_of(&change.name);
    ensure!(!own.is_empty(), "it is bound without devices");
    let neighbours = moment.pods.iter().filter(|(name, other)| {
        **name != change.name && holds_room(other) && node_of(other) == node_of(pod)
    });
    for (name, _) in neighbours {
        ensure!(
            !devices_of(name).iter().any(|device| own.contains(device)),
            "{name} has {own:?} too"
        );
    }
    Ok(())
}
