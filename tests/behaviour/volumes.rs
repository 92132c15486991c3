//! Claims and volumes. Nothing binds a claim here until a test says so.

use berth::engine::HOSTNAME;
use berth::sim::volumes;
use berth::translate::kind::Kind;
use itertools::Itertools;

use crate::world::{World, yaml};

const GANG: &str =
    "metadata: {labels: {berth.dev/group: g}, annotations: {berth.dev/group-size: '2'}}";

fn cluster(nodes: usize) -> World {
    let mut world = World::with_nodes(nodes, "cpu: 4");
    for (name, provisioner) in
        [("local", "kubernetes.io/no-provisioner"), ("cloud", "disk.example.com")]
    {
        let class = format!("provisioner: {provisioner}, volumeBindingMode: WaitForFirstConsumer");
        world.create(&format!("storageclass/{name}"), yaml(&class));
    }
    world
}

impl World {
    fn claim(&mut self, name: &str, class: &str) -> &mut Self {
        let spec = format!("storageClassName: {class}, resources: {{requests: {{storage: 1Gi}}}}");
        self.create(&format!("claim/{name}"), yaml(&format!("spec: {{{spec}}}")))
    }

    fn local_volume(&mut self, name: &str, node: &str, size: &str) -> &mut Self {
        let terms = format!(
            "[{{matchExpressions: [{{key: {HOSTNAME}, operator: In, values: [{node}]}}]}}]"
        );
        let spec = format!(
            "storageClassName: local, capacity: {{storage: {size}}}, nodeAffinity: {{required: {{nodeSelectorTerms: {terms}}}}}"
        );
        self.create(
            &format!("volume/{name}"),
            yaml(&format!("spec: {{{spec}}}, status: {{phase: Available}}")),
        )
    }

    fn user(&mut self, name: &str, cpu: u32, claim: &str, rest: &str) -> &mut Self {
        let volumes = format!("[{{name: v, persistentVolumeClaim: {{claimName: {claim}}}}}]");
        self.pod_with(
            name,
            &format!("cpu: {cpu}"),
            &format!("spec: {{volumes: {volumes}}}, {rest}"),
        )
    }

    fn run_volume_controllers(&mut self) -> &mut Self {
        self.settle();
        for kind in [Kind::Pod, Kind::VOLUME, Kind::CLAIM] {
            for object in self.cluster.store.list(kind).cloned().collect_vec() {
                volumes::tend(kind, &object, &mut self.cluster.store, self.cluster.now);
            }
        }
        self.settle()
    }

    fn selected_node(&self, claim: &str) -> Option<&str> {
        self.get(&format!("claim/{claim}"))["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str()
    }
}

#[test]
fn a_pod_is_bound_after_its_claim_gets_the_smallest_volume_that_will_do() {
    let mut world = cluster(2);
    world
        .local_volume("tiny", "n0", "1Mi")
        .local_volume("large", "n1", "9Gi")
        .local_volume("snug", "n1", "2Gi");
    world.claim("c", "local").user("p", 1, "c", "").settle();
    assert_eq!(world.get("volume/snug")["spec"]["claimRef"]["name"], "c");
    world.assert_says("p", "VolumeNotReady: Its volume claim c waits for its volume");
    assert_eq!(world.run_volume_controllers().node_of("p"), Some("n1"));
}

#[test]
fn a_pod_keeps_its_room_while_its_volume_is_provisioned_but_not_for_ever() {
    let mut world = cluster(1);
    world.claim("c", "cloud").user("p", 4, "c", "").settle().pod("other", "cpu: 1").wait(60);
    assert_eq!((world.selected_node("c"), world.running("").len()), (Some("n0"), 0));
    assert_eq!(world.wait(60).running(""), ["other"]);
    assert_eq!(world.succeed("other").run_volume_controllers().running(""), ["p"]);
}

#[test]
fn a_provisioner_that_gives_the_claim_back_is_asked_again() {
    let mut world = cluster(1);
    world.claim("c", "cloud").user("p", 1, "c", "").settle();
    world.patch("claim/c", "metadata: {annotations: null}").settle();
    assert_eq!((world.selected_node("c"), world.node_of("p")), (Some("n0"), None));
}

#[test]
fn a_claim_that_cannot_be_used_says_why_and_holds_nothing() {
    let mut world = cluster(1);
    world.user("missing", 4, "absent", "").claim("a", "gone").user("classless", 4, "a", "");
    world.claim("b", "local").user("unserved", 4, "b", "").settle();
    world.assert_says("missing", "claim absent does not exist");
    world.assert_says("classless", "StorageClass gone does not exist");
    world.assert_says("unserved", "the lack of a volume for its claim");
    assert_eq!(world.pod("other", "cpu: 4").wait(0).running(""), ["other"]);
    world.succeed("other").settle().local_volume("v", "n0", "1Gi");
    assert_eq!(world.run_volume_controllers().running(""), ["unserved"]);
}

#[test]
fn an_ephemeral_claim_must_be_the_pods_own() {
    let mut world = cluster(1);
    let volumes = "spec: {volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: cloud}}}}]}";
    world.claim("p-v", "cloud").pod_with("p", "cpu: 1", volumes).settle();
    world.assert_says("p", "claim p-v was not made for this pod");
    assert_eq!(
        world.delete("claim/p-v").run_volume_controllers().run_volume_controllers().running(""),
        ["p"]
    );
}

#[test]
fn a_read_write_once_pod_claim_has_one_user_at_a_time() {
    let mut world = cluster(2);
    world.claim("c", "cloud").patch("claim/c", "spec: {accessModes: [ReadWriteOncePod]}");
    world.user("a", 1, "c", "").user("b", 1, "c", "").run_volume_controllers();
    world.assert_says("b", "ReadWriteOncePod");
    assert_eq!(world.succeed("a").wait(0).running(""), ["b"]);
}

#[test]
fn volumes_that_are_yet_to_be_made_count_towards_an_attach_limit() {
    let mut world = cluster(2);
    world.create(
        "csinode/n0",
        yaml("spec: {drivers: [{name: disk.example.com, allocatable: {count: 1}}]}"),
    );
    world.claim("a", "cloud").claim("b", "cloud").user("p0", 1, "a", "").user("p1", 1, "b", "");
    assert_eq!(world.run_volume_controllers().nodes_running("p"), ["n0", "n1"]);
}

#[test]
fn a_gangs_volumes_are_planned_with_it() {
    let mut world = cluster(3);
    world.claim("a", "local").claim("b", "local").local_volume("v1", "n1", "1Gi");
    world.user("m0", 1, "a", GANG).user("m1", 1, "b", GANG).settle();
    assert!(world.get("volume/v1")["spec"]["claimRef"].is_null());
    world.local_volume("v2", "n2", "1Gi").settle().restart();
    assert_eq!(world.run_volume_controllers().nodes_running("m"), ["n1", "n2"]);
}

#[test]
fn a_gang_waits_as_one_for_a_claim_and_gives_up_its_room_if_that_never_binds() {
    let mut world = cluster(1);
    world.claim("c", "cloud").user("m0", 2, "c", GANG).pod_with("m1", "cpu: 2", GANG).settle();
    world.assert_says("m1", "Member m0 cannot be placed: its volume claim c waits");
    assert_eq!(world.restart().pod("other", "cpu: 4").wait(60).running("").len(), 0);
    assert_eq!(world.wait(65).running(""), ["other"]);
    assert!(world.events("group/g").contains(&"VolumesOverdue"));
    world.assert_says("group/g", "VolumeNotReady");
    assert_eq!(world.succeed("other").run_volume_controllers().running(""), ["m0", "m1"]);
}

#[test]
fn a_gang_shares_one_new_claim_on_one_node() {
    let mut world = cluster(2);
    world.group("g", "strategy: Spread, bundles: [{name: w, count: 2, resources: {cpu: 1}}]");
    world.claim("c", "cloud").user("m0", 1, "c", GANG).user("m1", 1, "c", GANG);
    assert_eq!(world.run_volume_controllers().nodes_running("m"), ["n0", "n0"]);
}

#[test]
fn the_member_with_the_least_choice_gets_its_volume_whatever_its_name() {
    for (fussy, easy) in [("a", "b"), ("b", "a")] {
        let mut world = cluster(1);
        world
            .local_volume("fast", "n0", "1Gi")
            .label("volume/fast", "speed: fast")
            .local_volume("slow", "n0", "2Gi");
        world
            .claim(fussy, "local")
            .patch(&format!("claim/{fussy}"), "spec: {selector: {matchLabels: {speed: fast}}}");
        world.claim(easy, "local").user("a", 1, "a", GANG).user("b", 1, "b", GANG);
        assert_eq!(world.run_volume_controllers().running(""), ["a", "b"]);
    }
}

#[test]
fn a_gang_is_placed_again_if_its_new_volume_cannot_reach_every_member() {
    let mut world = cluster(2);
    world.group("g", "strategy: Spread, bundles: [{name: w, count: 2, resources: {cpu: 1}}]");
    world.claim("c", "cloud").patch("claim/c", "spec: {accessModes: [ReadWriteMany]}");
    world.user("m0", 1, "c", GANG).user("m1", 1, "c", GANG);
    assert_eq!(world.run_volume_controllers().nodes_running("m"), ["n0", "n0"]);
}

#[test]
fn two_preemptors_do_not_count_on_one_volume() {
    let mut world = cluster(1);
    world
        .pods("low", 2, "cpu: 2", "spec: {terminationGracePeriodSeconds: 30}")
        .settle()
        .local_volume("v", "n0", "1Gi");
    for name in ["a", "b"] {
        world.claim(name, "local").user(name, 2, name, "").patch(name, "spec: {priority: 9}");
    }
    assert_eq!(world.wait(40).preempted().len(), 1);
}

#[test]
fn a_pod_with_a_claim_is_bound_to_a_node_that_is_overbooked_only_in_another_resource() {
    let mut world = cluster(1);
    world.pod_with("foreign", "nvidia.com/gpu: 1", "spec: {schedulerName: other, nodeName: n0}");
    world.claim("data", "cloud").user("p", 1, "data", "").run_volume_controllers();
    assert_eq!(world.node_of("p"), Some("n0"));
}
