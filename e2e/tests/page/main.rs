//! The web page, in Chromium, against a real control plane. With `SCREENSHOTS=FOLDER` every view is saved.

mod showcase;
mod truth;
mod updates;

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use berth_e2e::manifest::{Manifest, cpu, dag_job, node, pod, queue, stage};
use berth_e2e::{Berth, Browser, Cluster, Kubelet, Page, RESULT};
use fantoccini::Locator;
use fantoccini::key::Key;
use rustix::process::Signal;
use serde_json::json;

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

async fn photograph(browser: &Browser, name: &str) -> Result<()> {
    if let Some(folder) = std::env::var_os("SCREENSHOTS") {
        std::fs::write(
            std::path::Path::new(&folder).join(format!("{name}.png")),
            browser.screenshot().await?,
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn every_view_has_a_url_and_fits_wide_and_narrow_in_light_and_in_dark() -> Result<()> {
    // Text that is cut off, or that makes the page scroll sideways. Only the graph scrolls by itself.
    const OVERFLOWING: &str = "return [...document.querySelectorAll('html, td, th, h1, p, .tile')]
        .filter(own => own.scrollWidth > own.clientWidth + 1).map(own => own.innerText.slice(0, 80))";
    let cluster = Cluster::start().await?;
    let (kubelet, _berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    showcase::fill(&cluster, &kubelet).await?;
    let page = Page::serve(&cluster, &[]).await?;
    for (scheme, flags, paper) in
        [("light", &[][..], "255, 255, 255"), ("dark", &["--force-dark-mode"], "20, 23, 28")]
    {
        let browser = Browser::start(&cluster, flags).await?;
        for (name, view, parts, selector) in showcase::VIEWS {
            browser.open(&page, view).await?;
            browser.shows(parts).await?;
            assert!(browser.count(selector).await? > 0, "{view} has no {selector}");
            for width in [390, 920, 1280] {
                browser.set_width(width).await?;
                assert_eq!(
                    browser.execute(OVERFLOWING, Vec::new()).await?,
                    json!([]),
                    "{view} at {width}"
                );
                photograph(&browser, &format!("{name}-{scheme}-{width}")).await?;
            }
        }
        assert!(
            browser
                .find(Locator::Css("body"))
                .await?
                .css_value("background-color")
                .await?
                .contains(paper)
        );
        let outside = "return performance.getEntriesByType('resource').filter(e => !e.name.startsWith(origin)).length";
        assert_eq!(browser.execute(outside, Vec::new()).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn empty_cluster_fills_without_a_reload_and_markup_stays_text() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (_kubelet, _berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    for (view, text) in [
        ("", "no queues"),
        ("/nodes", "no nodes"),
        ("/jobs", "no DagJobs"),
        ("/jobs/a/b", "There is no DagJob called “b”"),
        ("/waiting", "Nothing waits"),
    ] {
        browser.open(&page, view).await?;
        browser.shows(&[text]).await?;
    }
    browser.execute("window.unreloaded = true", Vec::new()).await?;

    cluster.create([pod("sly", cpu(1)).annotation("berth.dev/placement", MARKUP)]).await?;
    browser.shows(&["sly", MARKUP]).await?;
    let marked = Manifest(stage("a", 1, "0s", json!([])))
        .with(json!({"template": {"metadata": {"annotations": {RESULT: MARKUP}}}}));
    cluster.create([node("n1", cpu(1)), dag_job("j", json!({"stages": [marked.0]}))]).await?;
    for view in [
        "/jobs/default/j",
        "/waiting?queue=%3Cimg+src%3Dx+onerror%3Dalert(1)%3E%3Cb%3Ebold%3C%2Fb%3E",
    ] {
        browser.open(&page, view).await?;
        browser.shows(&[MARKUP]).await?;
        assert_eq!(browser.count("main img, main b").await?, 0);
    }
    assert_eq!(browser.execute("return window.unreloaded", Vec::new()).await?, true);
    Ok(())
}

#[tokio::test]
async fn page_shows_conditions_fan_outs_and_schedules() -> Result<()> {
    let cluster = Cluster::start().await?;
    let (_kubelet, _berth) = (Kubelet::start(&cluster), Berth::start(&cluster).await?);
    let with = |name, needs, fields| Manifest(stage(name, 1, "1h", needs)).with(fields).0;
    let stages = [
        with("list", json!([]), json!({})),
        with("work", json!([]), json!({"tasksFrom": {"stage": "list"}})),
        with("mend", json!([{"stage": "work", "after": "Failure"}]), json!({})),
        with("never", json!([]), json!({"when": format!("'' == '{MARKUP}'")})),
        with("tell", json!([]), json!({"finally": true})),
    ];
    let spec = json!({"schedule": "@yearly", "jobTemplate": {"spec": {"stages": stages}}});
    let schedule =
        Manifest::of("berth.dev/v1alpha1", "CronDagJob", "c", json!({"spec": spec})).namespaced();
    cluster.create([schedule, dag_job("j", json!({"stages": stages}))]).await?;
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "/jobs").await?;
    browser.shows(&["@yearly (UTC)", "The next run is due at"]).await?;
    browser.open(&page, "/jobs/default/j").await?;
    browser
        .shows(&[
            "Pending 0/?",
            "Failure",
            "finally",
            "never was skipped, since this was false",
            MARKUP,
        ])
        .await?;
    assert_eq!(browser.count("main img, main b").await?, 0);
    Ok(())
}

#[tokio::test]
async fn page_works_with_a_keyboard_refuses_a_foreign_host_and_says_when_the_cluster_is_lost()
-> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create([node("n1", cpu(1))]).await?;
    let (page, browser) = (Page::serve(&cluster, &[]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "").await?;
    browser.shows(&["no queues"]).await?;
    let press = async |keys: &[Key]| {
        for key in keys {
            browser.active_element().await?.send_keys(key).await?;
        }
        anyhow::Ok(())
    };
    press(&[Key::Tab, Key::Tab, Key::Tab, Key::Enter]).await?;
    browser.shows(&["1 node"]).await?;
    // Past three more views, the search, two resources, the rack and the filter, to the node.
    press(&[Key::Tab; 9]).await?;
    cluster.create([node("n2", cpu(1))]).await?;
    browser.shows(&["2 nodes"]).await?;
    press(&[Key::Enter]).await?;
    browser.shows(&["Node n1", "Nothing runs here"]).await?;
    browser.back().await?;

    let mut connection = TcpStream::connect(page.address()?)?;
    let path = page.path()?;
    write!(connection, "GET {path}api/nodes HTTP/1.0\r\nHost: localhost.example.com\r\n\r\n")?;
    let mut reply = String::new();
    connection.read_to_string(&mut reply)?;
    assert!(reply.contains("403 Forbidden") && !reply.contains("n1"));

    cluster.api_server().signal(Signal::STOP)?;
    browser.shows(&["Lost the cluster", "2 nodes"]).await?;
    photograph(&browser, "lost").await?;
    cluster.api_server().signal(Signal::CONT)?;
    cluster.create([node("n3", cpu(1))]).await?;
    browser.shows(&["3 nodes"]).await?;
    drop(page);
    browser.shows(&["berth ui does not answer"]).await.map(drop)
}

#[tokio::test]
async fn reader_of_one_namespace_sees_its_published_reasons_and_nothing_else() -> Result<()> {
    let cluster = Cluster::start().await?;
    let theirs =
        pod("secret-project", cpu(2)).with(json!({"metadata": {"namespace": "kube-public"}}));
    cluster
        .create([node("n1", cpu(1)), pod("mine", cpu(2)), theirs, queue("shared", json!({}))])
        .await?;
    let _berth = Berth::start(&cluster).await?;
    let confined = format!("--kubeconfig={}", cluster.confined_reader().await?.display());
    let (page, browser) =
        (Page::serve(&cluster, &[&confined]).await?, Browser::start(&cluster, &[]).await?);
    browser.open(&page, "/waiting").await?;
    let text =
        browser.shows(&["namespace default only", "mine", "No node could ever fit it"]).await?;
    assert!(!text.contains("secret"));
    for (view, part) in [
        ("/work/pod/default/mine", "Submit it with 1 CPU in place of 2."),
        ("/work/pod/kube-public/other", "shows only namespace default"),
        ("/work", "All work"),
        ("/queues", "shared"),
    ] {
        browser.open(&page, view).await?;
        assert!(!browser.shows(&[part]).await?.contains("secret"));
    }
    browser.open(&page, "/nodes").await?;
    browser.shows(&["takes read access to the whole cluster"]).await.map(drop)
}

#[tokio::test]
async fn deep_link_reloads_beside_another_page_and_a_restart_asks_for_the_new_address() -> Result<()>
{
    let cluster = Cluster::start().await?;
    cluster.create([dag_job("j", json!({"stages": [stage("first", 1, "1h", json!([]))]}))]).await?;
    let pages = [Page::serve(&cluster, &[]).await?, Page::serve(&cluster, &[]).await?];
    let browser = Browser::start(&cluster, &[]).await?;
    for page in [&pages[0], &pages[1], &pages[0]] {
        browser.open(page, "/jobs/default/j").await?;
        browser.shows(&["first"]).await?;
        browser.refresh().await?;
        browser.shows(&["first"]).await?;
    }

    let [shown, _] = pages;
    let _restarted = shown.restart(&cluster).await?;
    browser.shows(&["berth ui has restarted"]).await?;
    browser.refresh().await?;
    browser.shows(&["Open the whole address"]).await.map(drop)
}
