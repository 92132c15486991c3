//! What the roles and the admission policies let people do.

use anyhow::{Context, Result, ensure};
use berth::api::names::{annotation, label};
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, job, nodes, pod, queue, stage};
use berth_e2e::{Berth, Process, eventually};
use serde_json::json;

use crate::scene::{Scene, assert_says};

const FORGED: &str = r#"{"queue": "theirs"}"#;

struct Tenancy {
    scene: Scene,
    _berth: Berth,
    _controllers: Process,
}

impl Tenancy {
    /// The users `edit` and `view` have those roles in one namespace. `author` may only read and write jobs.
    async fn start() -> Result<Self> {
        let theirs =
            queue("theirs", json!({"namespaceSelector": {"matchLabels": {"team": "theirs"}}}));
        let scene = Scene::with(nodes(1, cpu(4)).chain([theirs])).await?;
        let _controllers = scene.start_controller_manager()?;
        for (user, role) in
            [("edit", "edit"), ("view", "view"), ("author", "berth-edit"), ("author", "berth-view")]
        {
            let name = format!("{user}-{role}");
            let [user_flag, role] = [format!("--user={user}"), format!("--clusterrole={role}")];
            scene.kubectl(["create", "rolebinding", &name, &user_flag, &role]).await?;
        }
        let tenancy = Self { _berth: Berth::start(&scene).await?, scene, _controllers };
        // Roles are aggregated, and policies loaded, a moment after they are made.
        eventually(async || {
            tenancy.kubectl("edit", "auth can-i create dagjobs").await?;
            tenancy.kubectl("view", "auth can-i list dagjobs").await?;
            let probe = pod("probe", cpu(1)).annotation(annotation::BINDING, FORGED);
            let refusal = tenancy.create("edit", &probe, "--dry-run=server").await.err();
            ensure!(refusal.context("no policy yet")?.to_string().contains("berth-charges"));
            let probe = pod("probe", cpu(1)).annotation(annotation::USER, "another");
            ensure!(tenancy.create("edit", &probe, "--dry-run=server").await.is_err());
            Ok(())
        })
        .await?;
        Ok(tenancy)
    }

    async fn kubectl(&self, user: &str, line: &str) -> Result<String> {
        self.scene.kubectl(line.split(' ').chain(["--as", user])).await
    }

    async fn create(&self, user: &str, manifest: &Manifest, flag: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(&file, &manifest.0)?;
        self.kubectl(user, &format!("create {flag} -f {}", file.path().display())).await
    }

    async fn submit(&self, user: &str, manifest: Manifest) -> Result<String> {
        self.create(user, &manifest, "--dry-run=none").await
    }
}

#[track_caller]
fn assert_refused(outcome: Result<String>, message: &str) {
    assert_says(&outcome.expect_err("it was allowed").to_string(), &[message]);
}

#[tokio::test]
async fn tenant_can_neither_use_another_queue_nor_forge_a_charge_nor_write_a_status() -> Result<()>
{
    let tenancy = Tenancy::start().await?;
    let (scene, edit) = (&tenancy.scene, async |line| tenancy.kubectl("edit", line).await);

    tenancy.submit("edit", pod("intruder", cpu(1)).in_queue("theirs")).await?;
    let why = scene.waits("intruder", "NamespaceNotAllowed").await?;
    assert_says(&why, &["queue theirs does not match namespace default"]);
    let pinned = pod("pinned", cpu(1)).in_queue("theirs").with(json!({"spec": {"nodeName": "n1"}}));
    assert_refused(tenancy.submit("edit", pinned).await, "cannot set nodeName");

    let unlabelled = pod("pinned", cpu(1)).with(json!({"spec": {"nodeName": "n1"}}));
    assert_refused(tenancy.submit("edit", unlabelled).await, "cannot set nodeName");
    let pushy =
        group("pushy", json!({"priorityClassName": "berth-system", "bundles": [{"name": "a"}]}));
    assert_refused(tenancy.submit("edit", pushy).await, "berth-system is reserved");

    let boasting = group("boasting", json!({"bundles": [{"name": "w"}]}))
        .annotation(annotation::STAND_IN, "{}");
    assert_refused(tenancy.submit("edit", boasting).await, "only Berth may write the annotation");

    let posing = pod("posing", cpu(1)).scheduler("berth-placeholder");
    assert_refused(tenancy.submit("edit", posing).await, "only Berth may make a placeholder");

    let forged = pod("forged", cpu(1)).annotation(annotation::BINDING, FORGED);
    assert_refused(tenancy.submit("edit", forged).await, "only Berth may write");
    edit("label pod/intruder berth.dev/queue-").await?;
    scene.runs("intruder").await?;
    for (line, message) in [
        ("annotate pod/intruder --overwrite berth.dev/binding={}", "only Berth may write"),
        ("annotate pod/intruder berth.dev/binding-", "only Berth may write"),
        ("label pod/intruder berth.dev/queue=theirs", "label berth.dev/queue cannot be changed"),
        ("label pod/intruder berth.dev/group=other", "label berth.dev/group cannot be changed"),
    ] {
        assert_refused(edit(line).await, message);
    }
    edit("label pod/intruder colour=blue").await?;

    tenancy.submit("edit", group("g", json!({"bundles": [{"name": "a"}]}))).await?;
    tenancy
        .submit("edit", dag_job("j", json!({"stages": [stage("a", 1, "0s", json!([]))]})))
        .await?;
    for line in [
        "patch placementgroup/g --subresource=status --type=merge -p={}",
        "patch dagjob/j --subresource=status --type=merge -p={}",
        "patch pod/intruder --subresource=status --type=merge -p={}",
        "patch queue/theirs --type=merge -p={}",
    ] {
        assert_refused(edit(line).await, "Forbidden");
    }
    scene.job_ends("j", "Complete").await?;
    assert_eq!(scene.queue_uses("theirs", "0").await?.running, 0);

    assert_says(&tenancy.kubectl("view", "get placementgroups,dagjobs").await?, &["/g", "/j"]);
    assert_refused(tenancy.kubectl("view", "delete dagjob/j").await, "Forbidden");
    Ok(())
}

#[tokio::test]
async fn job_runs_no_pod_that_its_author_could_not_create() -> Result<()> {
    let tenancy = Tenancy::start().await?;
    let job = |name, template| {
        let stage = Manifest(stage("a", 1, "0s", json!([]))).with(json!({"template": template}));
        dag_job(name, json!({"stages": [stage.0]}))
    };
    assert_refused(tenancy.submit("author", job("j", json!({}))).await, "allowed to create pods");
    let spec =
        json!({"schedule": "@yearly", "jobTemplate": {"spec": job("c", json!({})).0["spec"]}});
    let schedule = Manifest::of("berth.dev/v1alpha1", "CronDagJob", "c", json!({"spec": spec}));
    assert_refused(tenancy.submit("author", schedule.clone()).await, "allowed to create pods");
    tenancy.submit("edit", schedule).await?;
    tenancy
        .submit("edit", job("paused", json!({})).with(json!({"spec": {"suspend": true}})))
        .await?;
    for (object, patch) in [
        ("dagjob/paused", json!({"env": [{"name": "A"}]})),
        ("crondagjob/c", json!({"jobTemplate": {"spec": {"env": [{"name": "A"}]}}})),
    ] {
        let change = async |spec| {
            tenancy
                .kubectl(
                    "author",
                    &format!("patch {object} --type=merge -p={}", json!({"spec": spec})),
                )
                .await
        };
        assert_refused(change(patch).await, "allowed to create pods");
        change(json!({"suspend": true})).await?;
    }

    // Berth is trusted with the annotation, and must not lend that to a template.
    let spec = json!({"nodeSelector": {"no": "node"}});
    let metadata =
        json!({"namespace": "kube-system", "annotations": {annotation::BINDING: FORGED}});
    tenancy.submit("edit", job("forger", json!({"metadata": metadata, "spec": spec}))).await?;
    let task = tenancy.scene.settles(label::JOB, 0, 1).await?.remove(0);
    assert_eq!(task.metadata.annotations.unwrap_or_default().get(annotation::BINDING), None);

    tenancy
        .scene
        .kubectl(["label", "ns/default", "pod-security.kubernetes.io/enforce=baseline"])
        .await?;
    let on_host = json!({"spec": {"hostPID": true}});
    eventually(async || {
        let own = pod("own", cpu(1)).with(on_host.clone());
        ensure!(tenancy.create("edit", &own, "--dry-run=server").await.is_err());
        Ok(())
    })
    .await?;
    tenancy.submit("edit", job("escape", on_host)).await?;
    tenancy.scene.job_says("escape", |complete| complete.message.contains("PodSecurity")).await?;
    assert_eq!(tenancy.scene.pods("berth.dev/job=escape").await?, []);
    Ok(())
}

#[tokio::test]
async fn tenant_cannot_pass_a_lease_off_as_a_berths() -> Result<()> {
    let tenancy = Tenancy::start().await?;
    let spec = json!({"spec": {"holderIdentity": "tenant", "leaseDurationSeconds": 3600}});
    let lease = Manifest::of("coordination.k8s.io/v1", "Lease", "berth", spec);
    let forged = lease.clone().annotation("berth.dev/outlook", "{}");
    eventually(async || {
        let refusal = tenancy.create("edit", &forged, "--dry-run=server").await.err();
        ensure!(refusal.context("it is allowed")?.to_string().contains("only Berth may write"));
        Ok(())
    })
    .await?;
    tenancy.submit("edit", lease).await?;
    let annotate = "annotate lease/berth berth.dev/outlook={}";
    assert_refused(tenancy.kubectl("edit", annotate).await, "only Berth may write");
    tenancy.submit("edit", pod("work", cpu(1))).await?;
    tenancy.scene.runs("work").await?;

    // Nor may a tenant renew one that an administrator's Berth has left in the namespace.
    tenancy.scene.kubectl(annotate.split(' ')).await?;
    for line in [
        r#"patch lease/berth -p={"spec":{"holderIdentity":"again"}}"#,
        "annotate lease/berth berth.dev/outlook-",
    ] {
        assert_refused(tenancy.kubectl("edit", line).await, "only Berth may write");
    }
    Ok(())
}

#[tokio::test]
async fn every_authenticated_user_may_read_queues_and_no_more() -> Result<()> {
    let scene = Scene::with([queue("shared", json!({}))]).await?;
    let run = async |line: &str| scene.kubectl(line.split(' ')).await;
    assert_says(&run("get queues --as=anyone").await?, &["shared"]);
    assert_refused(run("delete queue/shared --as=anyone").await, "Forbidden");
    assert_refused(run("get queues --as=system:anonymous").await, "Forbidden");
    Ok(())
}

#[tokio::test]
async fn applying_a_running_admitted_job_again_is_refused_and_holding_it_is_not() -> Result<()> {
    let tenancy = Tenancy::start().await?;
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&file, &job("j", 2, pod("p", cpu(1))).admitted().0)?;
    let apply = format!("apply -f {}", file.path().display());
    tenancy.kubectl("edit", &apply).await?;
    tenancy.kubectl("edit", "wait job/j --for=jsonpath={.status.active}=2").await?;
    assert_refused(tenancy.kubectl("edit", &apply).await, "would delete its pods");
    tenancy.kubectl("edit", "annotate job/j berth.dev/admit-").await?;
    tenancy.kubectl("edit", r#"patch job/j --patch={"spec":{"suspend":true}}"#).await?;
    Ok(())
}

#[tokio::test]
async fn tenant_can_neither_pose_as_another_user_nor_bump_itself() -> Result<()> {
    let tenancy = Tenancy::start().await?;
    let (scene, edit) = (&tenancy.scene, async |line| tenancy.kubectl("edit", line).await);
    let as_user = |name| pod("p", cpu(1)).annotation(annotation::USER, name);
    let tasks =
        |template| json!({"stages": [Manifest(stage("a", 1, "1h", json!([]))).with(template).0]});
    let scheduled = |template| json!({"spec": {"schedule": "@yearly", "jobTemplate": template}});
    let of_ann = json!({"metadata": {"annotations": {annotation::USER: "ann"}}});
    for posing in [
        as_user("ann"),
        job("j", 1, as_user("ann")),
        job("j", 1, pod("p", cpu(1))).with(of_ann.clone()),
        group("g", json!({"bundles": [{"name": "a"}]})).with(of_ann.clone()),
        dag_job("d", tasks(json!({}))).with(of_ann.clone()),
        Manifest::of(
            "batch/v1",
            "CronJob",
            "c",
            scheduled(json!({"spec": job("j", 1, as_user("ann")).0["spec"]})),
        ),
        Manifest::of(
            "berth.dev/v1alpha1",
            "CronDagJob",
            "c",
            scheduled(json!({"metadata": of_ann["metadata"], "spec": tasks(json!({}))})),
        ),
    ] {
        assert_refused(tenancy.submit("edit", posing).await, "your own name, which is edit");
    }

    // The Job controller may copy the name that the tenant has given.
    tenancy.submit("edit", job("own", 1, as_user("edit"))).await?;
    let running = scene.running_in("own", 1).await?.remove(0);
    let shed = format!("annotate pod/{running} berth.dev/user-");
    assert_refused(tenancy.kubectl("edit", &shed).await, "cannot be changed");
    let uid = scene.kubectl(["get", "job/own", "-o=jsonpath={.metadata.uid}"]).await?;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "own", "uid": uid, "controller": true});
    let adopted = pod("adopted", cpu(1)).with(json!({"metadata": {"ownerReferences": [owner]}}));
    assert_refused(tenancy.submit("edit", adopted).await, "only that job's controller");

    // Berth is trusted with both annotations, and must not lend that to a template.
    let forging = json!({"template": {"metadata": {"annotations": {annotation::USER: "ann", annotation::PRIORITY_CLASS: "berth-system"}}}});
    tenancy.submit("edit", dag_job("forger", tasks(forging))).await?;
    let task = scene.pod_of("a-0-0").await?;
    let annotations =
        scene.kubectl(["get", "pod", &task, "-o=jsonpath={.metadata.annotations}"]).await?;
    assert!(
        !annotations.contains(annotation::USER)
            && !annotations.contains(annotation::PRIORITY_CLASS)
    );

    let bump = "annotate job/own berth.dev/priority-class=high";
    assert_refused(edit(bump).await, "takes the role berth-bump");
    let bumped = pod("p", cpu(1)).annotation(annotation::PRIORITY_CLASS, "high");
    assert_refused(tenancy.submit("edit", job("j", 1, bumped)).await, "takes the role berth-bump");
    for role in ["berth-bump", "berth-submit-for-others"] {
        scene
            .kubectl(["create", "rolebinding", role, "--user=edit", "--clusterrole", role])
            .await?;
    }
    eventually(async || edit(bump).await).await?;
    eventually(async || tenancy.submit("edit", as_user("ann")).await).await?;
    Ok(())
}

#[tokio::test]
async fn enforced_namespace_takes_only_pods_that_berth_places() -> Result<()> {
    let tenancy = Tenancy::start().await?;
    let elsewhere = |name| pod(name, cpu(1)).scheduler("default-scheduler");
    tenancy.submit("edit", elsewhere("earlier")).await?;
    tenancy.scene.kubectl(["label", "ns/default", "berth.dev/enforce=true"]).await?;
    eventually(async || {
        ensure!(tenancy.create("edit", &elsewhere("p"), "--dry-run=server").await.is_err());
        Ok(())
    })
    .await?;
    let pinned = elsewhere("p").with(json!({"spec": {"nodeName": "n1"}}));
    for bypassing in [elsewhere("p"), elsewhere("p").in_queue("default"), pinned] {
        assert!(tenancy.submit("edit", bypassing).await.is_err());
    }
    assert_refused(tenancy.submit("edit", elsewhere("p")).await, "must have schedulerName: berth");
    assert_refused(
        tenancy.kubectl("edit", "label ns/default berth.dev/enforce-").await,
        "Forbidden",
    );
    tenancy.kubectl("edit", "label pod/earlier colour=blue").await?;
    tenancy.submit("edit", job("j", 1, pod("p", cpu(1)))).await?;
    tenancy.scene.running_in("j", 1).await?;
    Ok(())
}
