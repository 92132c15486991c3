//! The files that a command line names.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use flate2::read::MultiGzDecoder;
use itertools::Itertools;

use crate::sim::input::Source;
use crate::text::printable;

pub fn read(path: &Path) -> anyhow::Result<Source> {
    let mut bytes = Vec::new();
    let outcome = match path.to_str() {
        Some("-") => io::stdin().read_to_end(&mut bytes),
        _ if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) => {
            fs::File::open(path).and_then(|file| MultiGzDecoder::new(file).read_to_end(&mut bytes))
        }
        _ => fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
    };
    outcome.with_context(|| format!("cannot read {}", name_of(path)))?;
    Ok(Source { name: name_of(path), text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() })
}

pub fn name_of(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".into(),
        _ => printable(&path.to_string_lossy()),
    }
}

/// The path itself or, as in kubectl, the manifests in a folder.
pub fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = fs::read_dir(path).with_context(|| format!("cannot read {}", name_of(path)))?;
    let is_manifest = |file: &PathBuf| {
        file.extension().is_some_and(|end| ["yaml", "yml", "json"].map(OsStr::new).contains(&end))
    };
    Ok(entries.flatten().map(|entry| entry.path()).filter(is_manifest).sorted().collect())
}
