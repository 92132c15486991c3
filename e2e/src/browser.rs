//! `berth ui` in a headless Chromium. chromedriver and chromium must be on the PATH.

use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;

use crate::{Cluster, Process, berth_binary, eventually};

/// Keep Chromium from calling anyone but the page.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Over a pipe, it ends when chromedriver does.
    "--remote-debugging-pipe",
    "--window-size=1280,900",
];

pub struct Browser {
    client: Client,
    _driver: Process,
}

/// A running `berth ui`.
pub struct Page {
    pub url: String,
    _server: Process,
}

impl Page {
    pub async fn serve(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let mut server = cluster.spawn(&berth_binary()?, &[&["ui", "--port=0"], flags].concat())?;
        Ok(Self { url: server.wait_for_line("page is at ").await?, _server: server })
    }
}

impl Browser {
    pub async fn start(cluster: &Cluster, more_flags: &[&str]) -> Result<Self> {
        let mut driver = cluster.spawn(Path::new("chromedriver"), &["--port=0"])?;
        let port = driver.wait_for_line("started successfully on port ").await?;
        // Chromium will not start as root with its sandbox.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.iter().chain(more_flags).copied().chain(as_root).collect();
        let options = [("goog:chromeOptions".into(), json!({"args": flags}))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder
            .capabilities(options)
            .connect(&format!("http://127.0.0.1:{}", port.trim_end_matches('.')))
            .await?;
        Ok(Self { client, _driver: driver })
    }

    /// `view` is what follows the `#`.
    pub async fn open(&self, page: &Page, view: &str) -> Result<()> {
        Ok(self.client.goto(&format!("{}/#{view}", page.url)).await?)
    }

    /// Waits until the page's text has all these parts, and returns it.
    pub async fn shows(&self, parts: &[&str]) -> Result<String> {
        eventually(async || {
            let text = self.client.find(Locator::Css("body")).await?.text().await?;
            let missing = parts.iter().find(|&&part| !text.contains(part));
            ensure!(missing.is_none(), "{missing:?} is missing from {text:?}");
            Ok(text)
        })
        .await
    }

    pub async fn count(&self, selector: &str) -> Result<u64> {
        let script = "return document.querySelectorAll(arguments[0]).length";
        self.client.execute(script, vec![selector.into()]).await?.as_u64().context("no number")
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
