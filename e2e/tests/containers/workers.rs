//! Workers, with Berth installed by its chart: two replicas behind the Service.

use std::fs;

use anyhow::{Context, Result, ensure};
use berth::api::DagJob;
use berth::api::names::label;
use berth::translate::workers::pod::TOKEN_PATH;
use berth::translate::workers::protocol::{Call, MOST_CALL_BYTES, PATH, SERVER_NAME};
use berth_e2e::containers::isolated;
use berth_e2e::manifest::{Manifest, dag_job, gang, queue};
use berth_e2e::{BERTH_NAMESPACE, Berth, Browser, Page, eventually, repository};
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use itertools::Itertools;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, ResourceExt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::results::map_reduce;
use crate::site::{IDLE, Site, all_pass, shell, stage};

const EXAMPLE: &str = "manifests/workers/squares.yaml";

fn in_workers(max: usize, mut stage: Value) -> Value {
    stage["workers"] = json!({"max": max});
    stage
}

impl Site {
    async fn workers_of(&self, job: &str) -> Result<Vec<Pod>> {
        let labels = format!("{}={job},{}", label::JOB, label::WORKER);
        Ok(self.api().list(&ListParams::default().labels(&labels)).await?.items)
    }

    /// Waits until the job's status names so many running tasks, and returns their workers' pods.
    async fn busy_workers(&self, job: &str, count: usize) -> Result<Vec<Pod>> {
        eventually(async || {
            let listed = self.api::<DagJob>().get(job).await?.status.unwrap_or_default().workers;
            let is_busy = |pod: &Pod| {
                listed.iter().any(|own| {
                    own.task.is_some() && pod.labels()[label::WORKER] == own.number.to_string()
                })
            };
            let mut pods = self.workers_of(job).await?;
            pods.retain(|pod| is_busy(pod) && berth_e2e::inspect::phase(pod) == "Running");
            ensure!(pods.len() >= count, "{listed:?}");
            Ok(pods)
        })
        .await
    }

    async fn kill_the_leader(&self) -> Result<()> {
        let lease = Api::<Lease>::namespaced(self.client(), BERTH_NAMESPACE).get("berth").await?;
        let holder = lease.spec.and_then(|own| own.holder_identity).context("nobody leads")?;
        let name = holder.split('_').next().unwrap_or_default();
        self.kill(&Api::namespaced(self.client(), BERTH_NAMESPACE).get(name).await?).await
    }

    /// What the leader answers to a request through the Service.
    async fn status_of_call(&self, token: Option<&str>, body: Vec<u8>) -> Result<StatusCode> {
        let service =
            Api::<Service>::namespaced(self.client(), BERTH_NAMESPACE).get(SERVER_NAME).await?;
        let secret =
            Api::<Secret>::namespaced(self.client(), BERTH_NAMESPACE).get(SERVER_NAME).await?;
        let ip =
            service.spec.and_then(|own| own.cluster_ip).context("the Service has no address")?;
        let mut config = kube::Config::new(format!("https://{ip}:8444").parse()?);
        let certificate =
            CertificateDer::from_pem_slice(&secret.data.unwrap_or_default()["tls.crt"].0)?;
        (config.root_cert, config.tls_server_name) =
            (Some(vec![certificate.to_vec()]), Some(SERVER_NAME.into()));
        config.default_retry = false;
        let client = kube::Client::try_from(config)?;
        eventually(async || {
            let mut request = Request::post(PATH).body(Body::from(body.clone()))?;
            if let Some(token) = token {
                request.headers_mut().insert(AUTHORIZATION, format!("Bearer {token}").parse()?);
            }
            let status = client.send(request).await?.status();
            ensure!(status != StatusCode::SERVICE_UNAVAILABLE, "a standby answered");
            Ok(status)
        })
        .await
    }
}

#[test]
fn tasks_in_workers_get_what_their_own_pods_would() -> Result<()> {
    isolated(async {
        let site = Site::with_chart(2).await?;
        all_pass(tokio::join!(
            example_runs_in_four_pods(&site),
            large_result_arrives_byte_for_byte(&site),
            variables_and_files_are_each_tasks_own(&site),
            failures_logs_and_kills_go_by_task(&site),
        ))?;
        restricted_namespace_takes_workers(&site).await?;
        page_shows_workers_and_each_tasks_log(&site).await
    })
}

async fn example_runs_in_four_pods(site: &Site) -> Result<()> {
    let guide = fs::read_to_string(repository().join("docs/reference/workers.md"))?;
    let manifest = fs::read_to_string(repository().join(EXAMPLE))?;
    ensure!(guide.contains(manifest.split_once("apiVersion").context("it is empty")?.1));
    site.kubectl(["apply", "-f", EXAMPLE]).await?;
    site.succeeds("squares").await?;
    let said = Berth::command(site, &["logs", "squares", "sum"]).await?;
    ensure!(said == "[sum/0] 332833500\n" && guide.contains(&said), said);
    ensure!(site.workers_of("squares").await?.len() <= 4);
    Ok(())
}

async fn large_result_arrives_byte_for_byte(site: &Site) -> Result<()> {
    let text = r#"yes ' $(NONE) $$ "é" \ 船' | head -n 5000"#;
    let say = in_workers(1, stage("say", 1, json!([]), &format!("{text} > $BERTH_RESULT")));
    let compare =
        format!("{text} | cmp - $BERTH_INPUTS/say/0; wc -c < $BERTH_INPUTS/say/0 > $BERTH_RESULT");
    let hear = |name| stage(name, 1, json!([{"stage": "say"}]), &compare);
    site.create([dag_job(
        "large",
        json!({"stages": [say, in_workers(1, hear("worker")), hear("pod")]}),
    )])
    .await?;
    site.succeeds("large").await?;
    ensure!(site.result("large", "worker", "0").await? == "110000\n");
    Ok(())
}

/// The same job runs with and without workers.
async fn variables_and_files_are_each_tasks_own(site: &Site) -> Result<()> {
    let secret = json!({"stringData": {"key": "secret"}});
    site.create([Manifest::of("v1", "Secret", "s", secret).namespaced()]).await?;
    let write = r#"[ -z "$(ls -A $BERTH_OUTPUT)$(ls $BERTH_INPUTS)" ]; mkdir $BERTH_OUTPUT/in
        echo "$BERTH_ITEM $ONLY_HERE $SHARED" > $BERTH_OUTPUT/in/file; echo "$(BERTH_TASK_INDEX) $(SECRET)" > $BERTH_RESULT"#;
    let read = r#"cd $BERTH_FILES; ! touch write/x 2>/dev/null; ! touch $BERTH_INPUTS/x 2>/dev/null
        { echo "${ONLY_HERE-unset} $SHARED"; find . -type f | sort | xargs grep -H ''; cat $BERTH_INPUTS/write/?; } > $BERTH_RESULT"#;
    let mut results = Vec::new();
    for (job, workers) in [("with", json!({"max": 1})), ("without", Value::Null)] {
        let mut write = stage("write", 1, json!([]), write);
        write["items"] = json!(["$(SECRET) $$", "b"]);
        let one = stage("one", 1, json!([{"stage": "write", "edge": "OneToOne"}]), read);
        let mut stages = [write, one, stage("all", 1, json!([{"stage": "write"}]), read)];
        stages.iter_mut().for_each(|own| own["workers"] = workers.clone());
        stages[0]["template"]["spec"]["containers"][0]["env"] =
            json!([{"name": "ONLY_HERE", "value": "<$(SHARED)>"}]);
        let env = json!([
            {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "s", "key": "key"}}},
            {"name": "SHARED", "value": "$(BERTH_STAGE)-$(SECRET)"},
        ]);
        let claim = json!({"accessModes": ["ReadWriteMany"], "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}});
        site.add_shared_volume().await?;
        let workspace = json!({"volumeClaimTemplate": {"spec": claim}});
        site.create([dag_job(job, json!({"env": env, "workspace": workspace, "stages": stages}))])
            .await?;
        site.succeeds(job).await?;
        results.push([site.result(job, "one", "1").await?, site.result(job, "all", "0").await?]);
    }
    ensure!(results[0] == results[1], "{results:#?}");
    ensure!(
        results[0][0]
            == "unset one-secret\n./write/1/in/file:b <write-secret> write-secret\n1 secret\n"
    );
    ensure!(site.workers_of("with").await?.len() == 1);
    Ok(())
}

async fn failures_logs_and_kills_go_by_task(site: &Site) -> Result<()> {
    let script = r#"echo "$BERTH_ATTEMPT: $(pidof sleep)" >&2; printf 'no end'
        case $BERTH_TASK_INDEX$BERTH_ATTEMPT in 00) exit 3;; 10) sleep 9999;; 20) sleep 9999 & esac"#;
    let mut tasks = in_workers(1, stage("a", 4, json!([]), script));
    tasks["retries"] = json!(1);
    let mut slow = in_workers(1, stage("a", 1, json!([]), "sleep 9999"));
    slow["maxRuntime"] = json!("1s");
    let mut absent = in_workers(1, stage("a", 1, json!([]), ""));
    absent["command"] = json!(["no-such-program"]);
    let mut stuck = in_workers(1, stage("a", 1, json!([]), "true"));
    stuck["template"]["spec"]["initContainers"] = json!([{
        "name": "side", "image": "busybox", "imagePullPolicy": "Never", "restartPolicy": "Always", "command": ["nope"],
    }]);
    let jobs = [("mixed", tasks), ("slow", slow), ("absent", absent), ("stuck", stuck)];
    site.create(jobs.map(|(name, stage)| dag_job(name, json!({"stages": [stage]})))).await?;
    eventually(async || Berth::command(site, &["kill", "mixed", "a", "1"]).await).await?;
    let followed = Berth::command(site, &["logs", "mixed", "-f"]).await?;
    site.succeeds("mixed").await?;
    let attempts = [("0", 0), ("0#1", 1), ("1", 0), ("1#1", 1), ("2", 0), ("3", 0)];
    let expected = attempts
        .map(|(name, number)| format!("[a/{name}] {number}: \n[a/{name}] no end\n"))
        .concat();
    let said = Berth::command(site, &["logs", "mixed"]).await?;
    ensure!(
        said == expected && followed.lines().sorted().eq(said.lines().sorted()),
        "{said}\n{followed}"
    );
    eventually(async || {
        let said = Berth::command(site, &["why", "dagjob/stuck"]).await?;
        ensure!(said.contains("container side keeps failing"), said);
        Ok(())
    })
    .await?;
    site.fails("slow", "it ran out of time").await?;
    site.fails("absent", "its command \"no-such-program\" could not start").await?;
    let said = Berth::command(site, &["logs", "absent"]).await?;
    ensure!(said.starts_with("[a/0] berth: the task failed, since its command"), said);
    Ok(())
}

async fn restricted_namespace_takes_workers(site: &Site) -> Result<()> {
    let namespace = Manifest::of("v1", "Namespace", "strict", json!({}));
    site.create([namespace.label("pod-security.kubernetes.io/enforce", "restricted")]).await?;
    site.kubectl_wait(["-n", "strict", "--for=create", "serviceaccount/default"]).await?;
    let mut stages = [
        stage("a", 1, json!([]), "id -u > $BERTH_RESULT"),
        stage("b", 1, json!([{"stage": "a"}]), "grep 1234 $BERTH_INPUTS/a/0"),
    ];
    for stage in &mut stages {
        stage["workers"] = json!({"max": 1});
        stage["template"]["spec"]["containers"][0]["securityContext"] = json!({
            "runAsNonRoot": true, "runAsUser": 1234, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
        });
    }
    site.create([dag_job("j", json!({"stages": stages})).in_namespace("strict")]).await?;
    site.kubectl_wait(["-n", "strict", "--for=condition=Complete", "dagjob/j"]).await.map(drop)
}

async fn page_shows_workers_and_each_tasks_log(site: &Site) -> Result<()> {
    let confined = format!("--kubeconfig={}", site.confined_reader().await?.display());
    let (page, browser) =
        (Page::serve(site, &[&confined]).await?, Browser::start(site, &[]).await?);
    browser.open(&page, "/jobs/default/mixed").await?;
    browser.shows(&["worker 0", "a/1 #1", "in worker"]).await?;
    browser.open(&page, "/jobs/default/mixed/a/0?attempt=0").await?;
    browser.shows(&["Log of attempt #0", "0: \nno end"]).await.map(drop)
}

#[test]
fn map_reduce_gives_the_same_sum_while_workers_and_the_leader_are_killed() -> Result<()> {
    isolated(async {
        let site = Site::with_chart(2).await?;
        let shared = site.add_shared_volume().await?;
        let (mut stages, expected) = map_reduce(40);
        let container = &mut stages[0]["template"]["spec"]["containers"][0];
        let script = container["command"][2].as_str().unwrap_or_default();
        let wait = "echo $BERTH_TASK_INDEX >> /shared/started; until [ -e /shared/$((BERTH_TASK_INDEX / 10)) ]; do sleep 0.1; done";
        container["command"][2] = format!("{wait}\n{script}").into();
        container["volumeMounts"] = json!([{"name": "shared", "mountPath": "/shared"}]);
        stages[0]["template"]["spec"]["volumes"] =
            json!([{"name": "shared", "hostPath": {"path": shared}}]);
        site.create([dag_job("sum", json!({"stages": stages.map(|own| in_workers(4, own))}))])
            .await?;
        let started = |count: usize| {
            let shared = &shared;
            eventually(async move || {
                let all = fs::read_to_string(shared.join("started"))?;
                ensure!(all.lines().count() >= count, "{all}");
                Ok(all.lines().map(String::from).collect_vec())
            })
        };

        // The first ten tasks end while nobody leads, or soon after.
        started(4).await?;
        site.kill_the_leader().await?;
        fs::write(shared.join("0"), "")?;
        assert_eq!(started(14).await?.iter().unique().count(), 14, "a failover repeats no task");

        let workers = site.busy_workers("sum", 4).await?;
        site.kill(&workers[0]).await?;
        site.kubectl(["delete", "pod", "--wait=false", &workers[1].name_any()]).await?;
        started(16).await?;
        fs::write(shared.join("1"), "")?;
        started(26).await?;

        let workers = site.busy_workers("sum", 4).await?;
        site.kill_the_leader().await?;
        site.kill(&workers[0]).await?;
        ["2", "3"].iter().try_for_each(|name| fs::write(shared.join(name), ""))?;
        site.succeeds("sum").await?;
        assert_eq!(site.result("sum", "reduce", "0").await?, expected);
        assert_eq!(started(0).await?.len(), 43, "only the three lost workers' tasks run again");
        Ok(())
    })
}

#[test]
fn workers_give_way_refuse_strangers_and_say_when_they_are_cut_off() -> Result<()> {
    isolated(async {
        let site = Site::with_chart(1).await?;
        strangers_are_refused(&site).await?;
        guaranteed_gang_starts_beside_a_stream_of_tasks(&site).await?;

        let nowhere = json!({"spec": {"selector": {"no": "such"}}}).to_string();
        site.kubectl(["patch", "-n", BERTH_NAMESPACE, "service", SERVER_NAME, "-p", &nowhere])
            .await?;
        site.create([dag_job(
            "cut-off",
            json!({"stages": [in_workers(1, stage("a", 1, json!([]), "true"))]}),
        )])
        .await?;
        eventually(async || {
            let said = Berth::command(&site, &["why", "dagjob/cut-off"]).await?;
            ensure!(said.contains("cannot reach Berth") && said.contains("network policy"), said);
            Ok(())
        })
        .await
    })
}

async fn strangers_are_refused(site: &Site) -> Result<()> {
    let idle = json!({"stages": [in_workers(1, stage("a", 1, json!([]), IDLE))]});
    site.create(["own", "other"].map(|name| dag_job(name, idle.clone()))).await?;
    let worker = site.busy_workers("other", 1).await?[0].name_any();
    let said = Berth::command(site, &["why", "dagjob/other"]).await?;
    assert_eq!(said.matches("It has 1 worker, running 1 task.").count(), 1, "{said}");
    let token = site.kubectl(["exec", &worker, "-c", "main", "--", "cat", TOKEN_PATH]).await?;
    let for_the_api = site
        .kubectl([
            "create",
            "token",
            "default",
            "--bound-object-kind=Pod",
            "--bound-object-name",
            &worker,
        ])
        .await?;
    let job = site.api::<DagJob>().get("own").await?.uid().unwrap_or_default();
    let call =
        serde_json::to_vec(&Call { job, serial: 1, has_all_reports: true, ..Call::default() })?;
    for (token, body, expected) in [
        (None, call.clone(), StatusCode::UNAUTHORIZED),
        (Some("made-up"), call.clone(), StatusCode::UNAUTHORIZED),
        (Some(for_the_api.trim()), call.clone(), StatusCode::UNAUTHORIZED),
        (Some(&token), call, StatusCode::FORBIDDEN),
        (Some(&token), b"{".into(), StatusCode::BAD_REQUEST),
        (Some(&token), vec![b' '; MOST_CALL_BYTES + 1], StatusCode::PAYLOAD_TOO_LARGE),
    ] {
        assert_eq!(site.status_of_call(token, body).await?, expected);
    }
    let in_the_api = site.kubectl(["--token", &token, "auth", "whoami"]).await;
    assert!(in_the_api.is_err(), "the API server takes a worker's token");
    site.kubectl(["patch", "dagjob/own", "--type=merge", "-p", r#"{"spec": {"suspend": true}}"#])
        .await?;
    let edit = async |change: Value| {
        site.kubectl(["patch", "dagjob/own", "--type=json", "-p", &json!([change]).to_string()])
            .await
    };
    edit(json!({"op": "replace", "path": "/spec/stages/0/workers/max", "value": 2})).await?;
    assert!(edit(json!({"op": "remove", "path": "/spec/stages/0/workers"})).await.is_err());
    site.kubectl(["delete", "dagjobs", "--all"]).await.map(drop)
}

async fn guaranteed_gang_starts_beside_a_stream_of_tasks(site: &Site) -> Result<()> {
    let stages =
        (0..5).map(|own| in_workers(2, stage(&format!("s{own}"), 20_000, json!([]), "sleep 1")));
    let two_cpus = json!({"limit": {"cpu": "200m"}, "quotas": [{"partition": "default", "guaranteed": {"cpu": "200m"}}]});
    let mut owner = two_cpus.clone();
    owner["parent"] = json!("both");
    site.create([
        queue("both", two_cpus),
        queue("owner", owner),
        queue("stream", json!({"parent": "both"})),
    ])
    .await?;
    site.create([dag_job("stream", json!({"queue": "stream", "stages": stages.collect_vec()}))])
        .await?;
    site.busy_workers("stream", 2).await?;
    site.create(
        gang("g", 2, json!({}))
            .into_iter()
            .map(|pod| pod.with(json!({"spec": shell(IDLE)})).in_queue("owner")),
    )
    .await?;
    site.kubectl_wait(["--for=condition=Ready", "pods", "-l", label::GROUP]).await?;
    let stages = site.api::<DagJob>().get("stream").await?.status.unwrap_or_default().stages;
    assert!(
        stages.iter().all(|own| own.last_attempt == 0 && own.attempts.is_empty()),
        "{stages:#?}"
    );
    Ok(())
}
