//! Random work. All of it fits the empty cluster and its queue's limit, so all of it must start.

use berth::engine::{HOSTNAME, ZONE};
use berth::translate::kind::{Kind, PodGroupKind};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::devices::claims_for;
use super::layout::{BORROWING_QUEUES, GUARANTEED_QUEUES, LIMITS, Layout, NODE_CPU, NODE_GPU};
use super::objects::{
    CPU, Exclusion, GPU, GROUP, POD_GROUP_ANNOTATION, POD_GROUP_LABEL, QUEUE, Size,
};

/// On a group: the highest count that it may be given, wherever it lies.
pub const MOST_BUNDLES: &str = "most-bundles";
const MOST_IN_A_GANG: i64 = 24;

pub type Submission = Vec<(Kind, String, Value)>;

/// What each pod of some work asks for.
#[derive(Clone, Debug)]
pub struct Template {
    pub namespace: String,
    pub queue: &'static str,
    pub is_high: bool,
    pub size: Size,
    pub pool: Option<&'static str>,
    pub exclusion: Option<Exclusion>,
    pub grace: u64,
    pub deadline: Option<u64>,
    /// A disruption budget selects it.
    pub is_shielded: bool,
    /// It asks for its GPUs with a claim.
    pub has_claim: bool,
}

fn segments_of(size: i64) -> Value {
    json!({"size": size, "required": ZONE})
}

fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

impl Template {
    pub fn draw(rng: &mut Rng, layout: &Layout) -> Self {
        let gpus = rng.choice([0, 0, 1, 1, NODE_GPU]).unwrap();
        let pool = layout.nodes[rng.usize(..layout.nodes.len())].pool;
        let exclusion = rng.choice([Exclusion::HostPort, Exclusion::AntiAffinity]);
        Self {
            namespace: rng.choice(&layout.namespaces).unwrap().clone(),
            queue: rng.choice([&GUARANTEED_QUEUES[..], &BORROWING_QUEUES].concat()).unwrap(),
            is_high: one_in(rng, 4),
            size: Size([rng.choice([1, 1, 2, 2, 3, NODE_CPU]).unwrap(), rng.i64(0..=6), gpus]),
            pool: Some(pool).filter(|_| gpus == 0 && one_in(rng, 3)),
            exclusion: exclusion.filter(|_| one_in(rng, 5)),
            grace: rng.choice([0, 2, 20]).unwrap(),
            deadline: Some(rng.u64(100..3000)).filter(|_| one_in(rng, 5)),
            is_shielded: one_in(rng, 5),
            has_claim: layout.has_devices && rng.bool(),
        }
    }

    /// How many such pods fit each partition, or each rack of each, where any does.
    fn copies(&self, layout: &Layout, by_rack: bool, one_to_a_node: bool) -> Vec<i64> {
        let most =
            if self.queue == "limited" { LIMITS.start / self.size.0[CPU] } else { MOST_IN_A_GANG };
        let domains = self.copies_by_domain(layout, by_rack, one_to_a_node).map(|(_, count)| count);
        domains.map(|count| count.min(most)).filter(|&count| count > 0).sorted().collect()
    }

    /// How many pods fit in each partition, or in each rack of it, with the partition.
    fn copies_by_domain(
        &self,
        layout: &Layout,
        by_rack: bool,
        one_to_a_node: bool,
    ) -> impl Iterator<Item = (&'static str, i64)> {
        let usable =
            layout.nodes.iter().filter(|node| self.pool.is_none_or(|pool| pool == node.pool));
        let most_on_a_node = if one_to_a_node || self.exclusion.is_some() { 1 } else { i64::MAX };
        let each = usable.map(|node| {
            (
                (node.partition, by_rack.then_some(node.rack)),
                self.size.copies_in(node.size).min(most_on_a_node),
            )
        });
        each.into_grouping_map()
            .sum()
            .into_iter()
            .map(|((partition, _), copies)| (partition, copies))
    }

    fn gang_size(&self, rng: &mut Rng, copies: &[i64]) -> i64 {
        let most = copies[copies.len() - 1];
        if one_in(rng, 3) { most } else { rng.i64(1..=most.min(3)) }
    }

    /// For some gangs, a size of segments in which so many pods fit the racks of one partition.
    fn segment_size(
        &self,
        count: i64,
        one_to_a_node: bool,
        rng: &mut Rng,
        layout: &Layout,
    ) -> Option<i64> {
        let size = Some(rng.i64(2..=3)).filter(|_| one_in(rng, 3))?;
        let racks = self.copies_by_domain(layout, true, one_to_a_node);
        let whole = racks.map(|(partition, copies)| (partition, copies - copies % size));
        (whole.into_grouping_map().sum().into_values().max()? >= count).then_some(size)
    }

    fn priority_class(&self) -> Option<&str> {
        self.is_high.then_some("high")
    }

    fn selector(&self) -> Value {
        self.pool.map_or(json!({}), |pool| json!({"pool": pool}))
    }

    /// The resources and the claims that together make up the size.
    fn requests(&self) -> (Value, Value) {
        match self.size.0[GPU] {
            gpus @ 1.. if self.has_claim => {
                ((self.size - Size([0, 0, gpus])).to_json(), claims_for(gpus))
            }
            _ => (self.size.to_json(), json!([])),
        }
    }

    fn bundles(&self, name: &str, count: i64) -> Value {
        let (resources, claims) = self.requests();
        json!({"name": name, "count": count, "resources": resources, "resourceClaims": claims, "nodeSelector": self.selector()})
    }

    fn pod_template(&self) -> Value {
        let (requests, claims) = self.requests();
        let container = json!({"name": "main", "resources": {"requests": requests}});
        let mut pod = json!({"metadata": {"labels": {}}, "spec": {
            "containers": [container], "resourceClaims": claims, "nodeSelector": self.selector(), "terminationGracePeriodSeconds": self.grace,
        }});
        if self.is_shielded {
            pod["metadata"]["labels"]["shielded"] = "true".into();
        }
        match self.exclusion {
            Some(Exclusion::HostPort) => {
                pod["spec"]["containers"][0]["ports"] =
                    json!([{"containerPort": 80, "hostPort": 80}])
            }
            Some(Exclusion::AntiAffinity) => {
                let term = json!({"labelSelector": {"matchLabels": {"apart": "true"}}, "namespaceSelector": {}, "topologyKey": HOSTNAME});
                pod["spec"]["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
                pod["metadata"]["labels"]["apart"] = "true".into();
            }
            None => {}
        }
        pod
    }

    pub fn pod(&self) -> Value {
        let mut pod = self.pod_template();
        let spec = json!({
            "schedulerName": "berth", "restartPolicy": "Never", "priorityClassName": self.priority_class(),
            "activeDeadlineSeconds": self.deadline,
        });
        json_patch::merge(
            &mut pod,
            &json!({"metadata": {"labels": {QUEUE: self.queue}}, "spec": spec}),
        );
        pod
    }

    pub fn lone_pod(&self, name: &str) -> Submission {
        vec![(Kind::Pod, name.into(), self.pod())]
    }

    pub fn pod_with_volume(&self, name: &str) -> Submission {
        let mut pod = self.pod();
        pod["spec"]["volumes"] =
            json!([{"name": "v", "persistentVolumeClaim": {"claimName": name}}]);
        let claim = json!({"spec": {"storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}}});
        vec![(Kind::CLAIM, name.into(), claim), (Kind::Pod, name.into(), pod)]
    }

    fn members(&self, group: &str, count: i64, annotations: &Value) -> Submission {
        let mut pod = self.pod();
        json_patch::merge(
            &mut pod,
            &json!({"metadata": {"labels": {GROUP: group}, "annotations": annotations}}),
        );
        (0..count).map(|index| (Kind::Pod, format!("{group}-{index}"), pod.clone())).collect()
    }

    pub fn gang_of_pods(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        let size = self.gang_size(rng, &self.copies(layout, false, false));
        let segment = self.segment_size(size, false, rng, layout);
        let annotations = json!({
        "berth.dev/group-size": size.to_string(),
        "berth.dev/segment-size": segment.map(|own| own.to_string()),
        "berth.dev/segment-required": segment.map(|_| ZONE),
        });
        self.members(name, size, &annotations)
    }

    /// A Job of lone pods, a gang Job that may come twice, or either as an admitted Job.
    pub fn batch_jobs(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        let size = self.gang_size(rng, &self.copies(layout, false, false));
        let (is_gang, is_admitted) = (!one_in(rng, 4), one_in(rng, 3));
        let mut template = Self { deadline: None, ..self.clone() }.pod();
        if is_gang {
            let metadata = json!({"labels": {GROUP: name}, "annotations": {"berth.dev/group-size": size.to_string()}});
            json_patch::merge(&mut template, &json!({"metadata": metadata}));
        }
        let mut job =
            json!({"metadata": {"annotations": {"berth.dev/admit": is_admitted.to_string()}}});
        let spec = json!({
            "parallelism": size, "completions": size + rng.choice([0, 0, 1, size]).unwrap(), "backoffLimit": 2,
            "suspend": is_admitted, "activeDeadlineSeconds": self.deadline, "template": template,
        });
        json_patch::merge(&mut job, &json!({"spec": spec}));
        let copies = if is_gang && one_in(rng, 3) { &["", "twin"][..] } else { &[""] };
        copies.iter().map(|end| (Kind::Job, format!("{name}{end}"), job.clone())).collect()
    }

    /// A PodGroup and its pods. It may lack one, for which a spare bundle stands in.
    pub fn pod_group(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        // A spare bundle may have one GPU with its part of the CPUs, and the checker reads whole numbers.
        // An operator's minResources would not count claims.
        if self.size.0[GPU] > 1 || self.has_claim {
            return self.gang_of_pods(name, rng, layout);
        }
        let size = self.gang_size(rng, &self.copies(layout, false, false));
        let (kind, metadata) = match rng.bool() {
            true => (PodGroupKind::Plugins, json!({"labels": {POD_GROUP_LABEL: name}})),
            false => (PodGroupKind::Volcano, json!({"annotations": {POD_GROUP_ANNOTATION: name}})),
        };
        let mut pod = self.pod();
        json_patch::merge(&mut pod, &json!({"metadata": metadata}));
        let group =
            json!({"spec": {"minMember": size, "minResources": self.size.times(size).to_json()}});
        let pods = (i64::from(one_in(rng, 3))..size)
            .map(|index| (Kind::Pod, format!("{name}-{index}"), pod.clone()));
        pods.chain([(Kind::PodGroup(kind), name.into(), group)]).collect()
    }

    fn group_with(&self, name: &str, spec: &Value, most: Option<i64>) -> Submission {
        let mut group =
            json!({"spec": {"queue": self.queue, "priorityClassName": self.priority_class()}});
        let annotations = json!({MOST_BUNDLES: most.map(|most| most.to_string())});
        json_patch::merge(
            &mut group,
            &json!({"metadata": {"annotations": annotations}, "spec": spec}),
        );
        vec![(Kind::PlacementGroup, name.into(), group)]
    }

    pub fn group(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        let (strategy, in_one_rack) =
            (rng.choice(["Pack", "Spread", "StrictSpread"]).unwrap(), one_in(rng, 4));
        let copies = self.copies(layout, in_one_rack, strategy == "StrictSpread");
        let count = self.gang_size(rng, &copies);
        let mut bundles = self.bundles("w", count);
        let segment = self
            .segment_size(count, strategy == "StrictSpread", rng, layout)
            .filter(|_| !in_one_rack);
        if one_in(rng, 4) {
            bundles["minCount"] = segment.unwrap_or(1).min(count).into();
        }
        let spec = json!({
            "strategy": strategy, "bundles": [bundles], "topology": {"required": in_one_rack.then_some(ZONE), "segment": segment.map(segments_of)},
            "maxRuntime": self.deadline.filter(|_| !self.is_shielded).map(|seconds| format!("{seconds}s")),
        });
        let members = self.members(name, if one_in(rng, 4) { 0 } else { count }, &json!({}));
        [self.group_with(name, &spec, segment.is_none().then_some(copies[0])), members].concat()
    }

    /// Two groups that each have one whole node, and may be raised to all of a partition's.
    pub fn groups_with_room_to_grow(&self, name: &str, layout: &Layout) -> Submission {
        let whole =
            Self { size: Size([NODE_CPU, 0, 0]), pool: None, queue: "plain", ..self.clone() };
        let spec = json!({"bundles": [whole.bundles("w", 1)]});
        let most = Some(whole.copies(layout, false, false)[0]);
        ["a", "b"].map(|end| whole.group_with(&format!("{name}{end}"), &spec, most)).concat()
    }

    /// Its workers take every node of one partition, so its master must go to another.
    pub fn group_across_partitions(&self, name: &str, layout: &Layout) -> Option<Submission> {
        let sizes = layout.nodes.iter().counts_by(|node| node.partition);
        let workers = sizes
            .values()
            .copied()
            .max()
            .filter(|&most| sizes.len() > 1 && most < 5 && self.queue != "limited")?;
        let whole = Self { size: Size([NODE_CPU, 0, 0]), pool: None, ..self.clone() };
        let spec =
            json!({"bundles": [whole.bundles("master", 1), whole.bundles("w", workers as i64)]});
        Some(
            [
                whole.group_with(name, &spec, None),
                whole.members(name, workers as i64 + 1, &json!({})),
            ]
            .concat(),
        )
    }

    pub fn job(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        let most = self.copies(layout, false, false).last().copied().unwrap_or(1).min(3);
        let count = rng.usize(1..=3);
        let mut stages =
            (0..count).map(|position| self.stage(position, most, rng, layout)).collect_vec();
        stages
            .extend(one_in(rng, 3).then(|| json!({"name": "last", "finally": true, "retries": 1})));
        if one_in(rng, 2) {
            stages.iter_mut().for_each(|stage| self.add_workers(stage, rng));
        }
        let mut job = self.job_with(name, stages);
        let spec = json!({
            "template": self.pod_template(), "failFast": one_in(rng, 6), "deadline": one_in(rng, 6).then_some("60s"),
            "workspace": one_in(rng, 5).then(|| json!({"volumeClaimTemplate": {"spec": {}}})),
        });
        json_patch::merge(&mut job[0].2["spec"], &spec);
        job
    }

    /// For most stages that are no gang. Half of those have tasks that end by themselves.
    fn add_workers(&self, stage: &mut Value, rng: &mut Rng) {
        if stage["gang"].is_object() || one_in(rng, 5) {
            return;
        }
        let mut template = self.pod_template();
        if rng.bool() {
            let run_time = rng.choice(["0s", "100ms", "2s", "20s"]);
            let own = json!({"berth.dev/run-time": run_time, "berth.dev/result": "[]"});
            json_patch::merge(&mut template, &json!({"metadata": {"annotations": own}}));
        }
        let more = stage["tasks"].as_i64().filter(|&own| own > 1).map(|own| own * rng.i64(1..=4));
        let patch = json!({
            "workers": {"max": rng.i64(1..=3), "idleTimeout": rng.choice([None, Some("0s"), Some("100s")])},
            "template": template, "command": ["true"], "tasks": more.unwrap_or(1),
            "placement": rng.choice(["Local", "Local", "Spread"]),
        });
        json_patch::merge(stage, &patch);
    }

    /// More short tasks than any trial has time for.
    pub fn stream_of_tasks(&self, name: &str, most_workers: usize) -> Submission {
        let stage = json!({
            "name": "s0", "tasks": 20_000, "workers": {"max": most_workers},
            "template": self.pod_template(), "command": ["true"],
        });
        self.job_with(name, vec![stage])
    }

    fn stage(&self, position: usize, most: i64, rng: &mut Rng, layout: &Layout) -> Value {
        let needs = (position > 0).then(|| json!({"stage": format!("s{}", rng.usize(..position))}));
        let mut stage =
            json!({"tasks": rng.i64(1..=most), "retries": 1, "needs": needs.as_slice()});
        let segment = self.segment_size(most, false, rng, layout);
        let topology = segment.map(|own| json!({"segment": segments_of(own)}));
        let options = json!({
            "name": format!("s{position}"),
            "gang": one_in(rng, 3).then(|| json!({"topology": topology})),
            "output": one_in(rng, 4).then(|| json!({"nodeLocal": true})),
            "maxRuntime": self.deadline.map(|seconds| format!("{seconds}s")),
        });
        json_patch::merge(&mut stage, &options);
        json_patch::merge(&mut stage, &pipeline_fields(position, most, rng));
        stage
    }

    /// Its consumers start early, and can fill the group that they share with their producers.
    pub fn job_in_a_group(&self, name: &str, layout: &Layout) -> Submission {
        let own = Self { exclusion: None, is_shielded: false, ..self.clone() };
        let count = own.copies(layout, false, false).last().copied().unwrap_or(1).min(2);
        let mut template = own.pod_template();
        template["metadata"]["labels"] = json!({GROUP: name, "in-group": "true"});
        let needs = json!([{"stage": "s0", "startAfterPercent": 0}]);
        let stages = vec![
            json!({"name": "s0", "tasks": 2, "retries": 3, "template": template}),
            json!({"name": "s1", "tasks": 2, "retries": 3, "template": template, "needs": needs}),
        ];
        let spec = json!({"overflow": "Wait", "bundles": [own.bundles("w", count)]});
        [own.group_with(name, &spec, None), own.job_with(name, stages)].concat()
    }

    fn job_with(&self, name: &str, stages: Vec<Value>) -> Submission {
        let spec = json!({"queue": self.queue, "priorityClassName": self.priority_class(), "stages": stages});
        vec![(Kind::DagJob, name.into(), json!({"spec": spec}))]
    }

    /// A lone pod, a group, a gang of pods, a PodGroup or Jobs.
    pub fn pods_or_gang(&self, name: &str, rng: &mut Rng, layout: &Layout) -> Submission {
        match rng.u8(..11) {
            8..10 => self.batch_jobs(name, rng, layout),
            10 => self.pod_group(name, rng, layout),
            0..3 => self.lone_pod(name),
            3..5 => self.gang_of_pods(name, rng, layout),
            5 => self.group_across_partitions(name, layout).unwrap_or_else(|| self.lone_pod(name)),
            _ => self.group(name, rng, layout),
        }
    }
}

/// For some stages, a patch that gives them a fan-out, a condition or a path for failure.
fn pipeline_fields(position: usize, most_in_a_gang: i64, rng: &mut Rng) -> Value {
    let gangs = one_in(rng, 3).then(|| json!({"size": most_in_a_gang.min(2), "topology": null}));
    let parent = format!("s{}", position.saturating_sub(1));
    match rng.u8(..if position == 0 { 4 } else { 9 }) {
        0 => json!({"tasks": 1, "items": vec!["item"; rng.usize(..3)], "gang": gangs}),
        1 => json!({"toleratedFailures": rng.choice([json!(1), json!("50%")])}),
        4 | 5 => json!({"tasks": 1, "tasksFrom": {"stage": parent}, "gang": gangs}),
        6 => json!({"needs": [{"stage": parent}], "when": format!("results.{parent}[0] != '[]'")}),
        7 => json!({"needs": [{"stage": parent, "after": rng.choice(["Failure", "End"])}]}),
        8 => json!({"tasks": 1, "gang": null, "needs": [{"stage": parent, "edge": "OneToOne"}]}),
        _ => json!({}),
    }
}
