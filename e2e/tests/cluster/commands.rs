//! `berth queues`, `groups` and `dag`, and kubectl's habits.

use std::process::Stdio;

use anyhow::{Context, Result};
use berth_e2e::manifest::{Manifest, cpu, dag_job, group, nodes, pod, queue, stage};
use berth_e2e::{Berth, Page, berth_binary, eventually, tool};
use itertools::Itertools;
use serde_json::json;

use crate::scene::{Scene, assert_says};

impl Scene {
    /// Its template is nested deeper than serde_json reads, so kubectl submits it.
    pub async fn create_deeply_nested_job(&self, name: &str) -> Result<()> {
        let nested = (0..130).fold(json!(1), |inner, _| json!({"a": inner}));
        let mut stage = stage("a", 1, "1h", json!([]));
        stage["template"]["spec"]["nested"] = nested;
        let file = self.kubeconfig().with_file_name("nested.json");
        std::fs::write(&file, dag_job(name, json!({"stages": [stage]})).0.to_string())?;
        self.kubectl(["create", "-f", &file.to_string_lossy()]).await.map(drop)
    }
}

fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().join(" ")).collect()
}

#[tokio::test]
async fn queues_and_groups_show_usage_and_idle_room() -> Result<()> {
    let org = queue("org", json!({"limit": cpu(16)}));
    let team = queue(
        "a-team",
        json!({"parent": "org", "quotas": [{"guaranteed": cpu(2), "limit": cpu(8)}]}),
    );
    let bundles = json!([{"name": "w", "count": 3, "resources": cpu(2)}]);
    let work = [
        group("g", json!({"queue": "a-team", "bundles": bundles})),
        pod("m", json!({"cpu": "500m"})).in_group("g"),
    ];
    let scene = Scene::with(nodes(2, cpu(4)).chain([org, team]).chain(work)).await?;
    let _berth = Berth::start(&scene).await?;
    scene.runs("m").await?;
    scene.queue_uses("org", "6").await?;
    scene.queue_uses("a-team", "6").await?;

    assert_eq!(
        rows(&scene.berth("queues").await?)[1..],
        [
            "org Open 1 0 (all) cpu 6 - 16 4",
            "default cpu 6 2 - 4",
            "a-team Open 1 0 default cpu 6 2 8 4"
        ]
    );
    assert_eq!(
        scene.berth_json("queues").await?[1]["usage"][0]["limit"],
        json!({"text": "8", "value": 8.0})
    );
    assert_eq!(rows(&scene.berth("groups").await?)[1], "g a-team Reserved 3/3 1 cpu=6 cpu=5500m");
    assert_eq!(
        scene.berth_json("groups -A -n kube-system").await?[0]["idle"],
        json!({"cpu": "5500m"})
    );
    assert_eq!(scene.berth_json("-n kube-system --context local groups").await?, json!([]));
    assert_says(&scene.berth("groups -o yaml").await?, &["phase: Reserved"]);
    Ok(())
}

#[tokio::test]
async fn dag_shows_the_critical_path_and_watch_ends_with_the_outcome() -> Result<()> {
    let expected =
        |own, time: &str| Manifest(own).with(json!({"expectedRuntime": time, "retries": 0})).0;
    let stages = [
        expected(stage("end", 1, "0s", json!([{"stage": "quick"}, {"stage": "slow"}])), "1m"),
        expected(stage("quick", 1, "1h", json!([])), "1m"),
        expected(stage("slow", 1, "1h", json!([])), "2h"),
    ];
    let jobs = [
        dag_job("j", json!({"stages": stages, "failFast": true})),
        dag_job("fine", json!({"stages": [stage("a", 1, "1s", json!([]))]})),
    ];
    let scene = Scene::with(nodes(1, cpu(4)).chain(jobs)).await?;
    let _berth = Berth::start(&scene).await?;
    assert_says(&scene.berth("dag fine --watch").await?, &["Succeeded"]);
    scene.job_says("j", |complete| complete.message.contains("2 running")).await?;

    let table = rows(&scene.berth("dag j").await?);
    assert_eq!(
        table[3..],
        [
            "quick Running 0/1 1 0 0 -",
            "slow Running 0/1 1 0 0 -",
            "end Pending 0/1 0 0 0 - quick, slow",
            "",
            "Critical path: slow > end"
        ]
    );
    assert_eq!(scene.berth_json("dag dagjob/j").await?["criticalPath"], json!(["slow", "end"]));
    assert_says(
        &scene.berth("dag j -o mermaid").await?,
        &["flowchart LR", "s0 --> s2", "s1 ==> s2"],
    );
    assert_says(&scene.berth("dag j -o dot").await?, &["digraph", "s1 -> s2 [penwidth=3]"]);

    let (watched, failed) =
        tokio::join!(scene.berth("dag j --watch"), scene.end_tasks(&["quick-0-0"], "Failed"));
    assert_says(&watched.unwrap_err().to_string(), &["job j has failed"]);
    failed
}

#[tokio::test]
async fn without_crds_each_command_says_that_berth_is_not_installed() -> Result<()> {
    let scene = Scene::with([]).await?;
    scene.kubectl(["delete", "customresourcedefinitions", "--all"]).await?;
    for line in ["why group/x", "dag dj/x", "logs x", "queues"] {
        eventually(async || {
            let error = scene.berth(line).await.unwrap_err().to_string();
            anyhow::ensure!(error.contains("not installed"), error);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn commands_keep_kubectls_habits_and_a_terminal_safe() -> Result<()> {
    let sly = pod("sly", cpu(1))
        .annotation("berth.dev/placement", "\u{1b}[2J\u{9b}31m")
        .scheduler("berth");
    let other = pod("other", cpu(1)).scheduler("\u{1b}]0;title\u{7}\u{9b}2J");
    let scene = Scene::with(nodes(1, cpu(1)).chain([sly, other])).await?;
    let _berth = Berth::start(&scene).await?;
    scene.waits("sly", "InvalidSpec").await?;
    for line in ["why sly", "why other", "why other -o json", "why other -o yaml"] {
        let output = scene.berth(line).await?;
        assert!(
            output.contains("2J") && !output.contains(|c: char| c.is_control() && c != '\n'),
            "{output:?}"
        );
    }
    for (line, advice) in [
        ("why pod/nobody", "choose another with -n"),
        ("why pod/../x", "there is no"),
        ("hold pod/sly pod/other", "one piece of work at a time"),
        ("why node/n1", "try pod, job, deployment or group"),
        ("dag nobody", "there is no DagJob"),
        ("queues --context nowhere", "get-contexts"),
        ("queues --kubeconfig nowhere", "--kubeconfig"),
    ] {
        assert_says(&scene.berth(line).await.unwrap_err().to_string(), &[advice]);
    }
    assert_says(&scene.berth("completion bash").await?, &["complete -F _berth"]);

    let coloured = |variable| {
        anyhow::Ok(
            scene
                .command(&berth_binary()?)
                .args(["why", "sly"])
                .env("CLICOLOR_FORCE", "1")
                .env(variable, "1")
                .output()?
                .stdout
                .contains(&0x1b),
        )
    };
    assert_eq!((coloured("UNRELATED")?, coloured("NO_COLOR")?), (true, false));

    let mut plugin = scene.command(&tool("kubectl")?);
    let plugin = plugin
        .env("PATH", berth_binary()?.with_file_name(""))
        .args(["berth", "why", "sly"])
        .output()?;
    assert_says(&String::from_utf8(plugin.stdout)?, &["Pod default/sly is waiting"]);

    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let cut_off = scene
        .command(&berth_binary()?)
        .args(["why", "sly"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()?;
    assert_eq!((cut_off.status.code(), &*cut_off.stderr), (Some(0), &b""[..]));
    Ok(())
}

#[tokio::test]
async fn job_that_cannot_be_read_fails_alone_and_each_command_says_why() -> Result<()> {
    let scene = Scene::with(nodes(1, cpu(1))).await?;
    scene.create_deeply_nested_job("listed").await?;
    let _berth = Berth::start(&scene).await?;
    let page = Page::serve(&scene, &[]).await?;
    scene.create_deeply_nested_job("watched").await?;
    scene.create([pod("fine", cpu(1))]).await?;
    scene.runs("fine").await?;
    assert_says(&scene.berth("why fine").await?, &["is running"]);

    for job in ["listed", "watched"] {
        scene.kubectl_wait(["--for=condition=Failed", &format!("dagjob/{job}")]).await?;
        for command in ["why", "dag"] {
            assert_says(&scene.berth(&format!("{command} {job}")).await?, &["recursion limit"]);
        }
        for line in [format!("kill {job} a"), format!("retry {job}")] {
            let error = scene.berth(&line).await.unwrap_err().to_string();
            assert_says(&error, &[&format!("job {job} "), "recursion limit"]);
        }
        eventually(async || {
            let view = page.get(&format!("{}api/jobs/default/{job}", page.path()?)).await?;
            view.body().find("recursion limit").context("the page does not say why it failed")
        })
        .await?;
    }
    assert_says(page.get(&format!("{}api/jobs", page.path()?)).await?.body(), &["watched"]);
    Ok(())
}

#[tokio::test]
async fn reply_that_is_not_an_api_servers_is_not_called_an_unreachable_cluster() -> Result<()> {
    let scene = Scene::with([]).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let config = json!({
        "current-context": "proxy",
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
        "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
    });
    std::fs::write(scene.kubeconfig_of("proxy"), config.to_string())?;
    let login_page = axum::Router::new().fallback(async || "<html>Please log in</html>");
    tokio::spawn(axum::serve(listener, login_page).into_future());

    let flag = format!("--kubeconfig={}", scene.kubeconfig_of("proxy").display());
    for line in ["simulate --from-cluster", "queues", "why x", "dag x", "retry x", "ui --port=0"] {
        let error = scene.berth(&format!("{line} {flag}")).await.unwrap_err().to_string();
        assert_says(&error, &["cannot decode the cluster's reply"]);
    }
    Ok(())
}
