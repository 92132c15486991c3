//! The log of `berth run` and `berth simulate`.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

const DEFAULT_FILTER: &str = "berth=info";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// A misspelt `BERTH_LOG` is only a warning, since it is no reason to stop scheduling.
pub fn start(format: Format) {
    let wanted = std::env::var_os("BERTH_LOG").unwrap_or_default();
    let filter = filter(&wanted.to_string_lossy());
    let is_misspelt = filter.is_none();
    let filter = filter.unwrap_or_else(|| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    let logs = logs.with_writer(std::io::stderr);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    if is_misspelt {
        tracing::warn!(
            "BERTH_LOG={wanted:?} is not a log filter, so {DEFAULT_FILTER} applies; write it like \
             berth=debug, with the level off, error, warn, info, debug or trace"
        );
    }
}

/// None unless each directive has a level: `EnvFilter` would take `verbose` for the only module to
/// log. Berth's own level stays at the default unless a directive sets it.
fn filter(text: &str) -> Option<EnvFilter> {
    let mut directives: Vec<_> = text.split(',').map(str::trim).collect();
    directives.retain(|directive| !directive.is_empty());
    let mut covers_berth = false;
    for directive in &directives {
        let (target, level) = directive.rsplit_once('=').unwrap_or(("berth", directive));
        if level.is_empty() || level.parse::<LevelFilter>().is_err() {
            return None;
        }
        covers_berth |= target == "berth";
    }
    directives.extend((!covers_berth).then_some(DEFAULT_FILTER));
    EnvFilter::try_new(directives.join(",")).ok()
}
