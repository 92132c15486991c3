//! Where the programs that a cluster needs are found.

use std::env;
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};

/// The root of this repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a folder of it")
}

/// etcd or a Kubernetes program, from the user's own folder or else from `.tools`.
pub fn tool(name: &str) -> Result<PathBuf> {
    let folders = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter();
    let folders = folders.chain([".tools/bin".into()]);
    let mut paths = folders.map(|folder| repository().join(folder).join(name));
    paths.find(|path| path.is_file()).with_context(|| format!("no {name}; run `make tools`"))
}

/// Where `make test-containers` puts CoreDNS and images.
pub fn container_tools() -> PathBuf {
    repository().join(".tools-containers")
}

/// The `berth` that was built with the same profile as this program.
pub fn berth() -> Result<PathBuf> {
    let mut path = absolute(env::current_exe()?)?;
    path.pop();
    if path.ends_with("deps") {
        path.pop();
    }
    path.push("berth");
    ensure!(path.is_file(), "no {}; run `cargo build` first", path.display());
    Ok(path)
}
