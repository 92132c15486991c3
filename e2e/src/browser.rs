//! `berth ui` in a headless Chromium. chromedriver and chromium must be on the PATH.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder, Locator};
use http::{Method, Request, Response, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use kube::client::Body;
use serde_json::{Value, json};
use url::Url;

use crate::control_plane::on_a_free_port;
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
    /// As it was printed, with the secret.
    pub url: String,
    _server: Process,
}

impl Page {
    pub async fn serve(cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        Self::serve_on(0, cluster, flags).await
    }

    /// Stops it, and starts another on its port.
    pub async fn restart(self, cluster: &Cluster) -> Result<Self> {
        let port = self.address()?.port();
        drop(self);
        Self::serve_on(port, cluster, &[]).await
    }

    async fn serve_on(port: u16, cluster: &Cluster, flags: &[&str]) -> Result<Self> {
        let port = format!("--port={port}");
        let mut server = cluster.spawn(&berth_binary()?, &[&["ui", &port], flags].concat())?;
        Ok(Self { url: server.wait_for_line("page is at ").await?, _server: server })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.url.parse::<Uri>()?.authority().context("its URL has no host")?.as_str().parse()?)
    }

    /// The path of its URL: the secret, between slashes.
    pub fn path(&self) -> Result<String> {
        Ok(self.url.parse::<Uri>()?.path().into())
    }

    /// Asks its server for any path, without a browser.
    pub async fn get(&self, path: &str) -> Result<Response<String>> {
        let origin = format!("http://{}", self.address()?);
        let client = kube::Client::try_from(kube::Config::new(origin.parse()?))?;
        let (head, body) = client.send(Request::get(path).body(Body::empty())?).await?.into_parts();
        Ok(Response::from_parts(head, String::from_utf8(body.collect_bytes().await?.into())?))
    }
}

impl Browser {
    pub async fn start(cluster: &Cluster, more_flags: &[&str]) -> Result<Self> {
        // With port 0 it takes one that is free in IPv6, and ends if IPv4 has that in use.
        let (driver, port) = on_a_free_port(async |port| {
            let mut driver =
                cluster.spawn(Path::new("chromedriver"), &[&format!("--port={port}")])?;
            driver.wait_for_line("started successfully on port ").await?;
            Ok((driver, port))
        })
        .await?;
        // Chromium will not start as root with its sandbox.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<_> = FLAGS.iter().chain(more_flags).copied().chain(as_root).collect();
        let options = [("goog:chromeOptions".into(), json!({"args": flags}))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client =
            builder.capabilities(options).connect(&format!("http://127.0.0.1:{port}")).await?;
        Ok(Self { client, _driver: driver })
    }

    /// `view` is what follows the `#`.
    pub async fn open(&self, page: &Page, view: &str) -> Result<()> {
        Ok(self.client.goto(&format!("{}#{view}", page.url)).await?)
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

    /// A window cannot be as narrow as a phone, so this sets the size of the page alone.
    pub async fn set_width(&self, width: u32) -> Result<()> {
        let metrics =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics});
        Ok(self.client.issue_cmd(DevTools(command)).await.map(drop)?)
    }

    pub async fn count(&self, selector: &str) -> Result<u64> {
        let script = "return document.querySelectorAll(arguments[0]).length";
        self.client.execute(script, vec![selector.into()]).await?.as_u64().context("no number")
    }
}

/// A command of Chromium's own protocol.
#[derive(Debug)]
struct DevTools(Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.0.to_string()))
    }
}

impl Deref for Browser {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
