//! Reads YAML at a cost in proportion to its length, however much its aliases repeat.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

/// What any file may expand to.
const BASE_VALUES: usize = 1_000_000;
const BASE_TEXT_MIB: usize = 32;
/// What each byte of a file adds to that. No file without aliases comes near.
const VALUES_PER_BYTE: usize = 2;
const TEXT_PER_BYTE: usize = 32;

/// Its documents, without the empty ones.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Error> {
    let values = BASE_VALUES + VALUES_PER_BYTE * text.len();
    let bytes = (BASE_TEXT_MIB << 20) + TEXT_PER_BYTE * text.len();
    // The default limits suit a configuration file, but not a cluster's worth of pods. The limits
    // on values and on bytes count every copy that an alias makes, and so bound the others.
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_nodes: values,
            max_total_scalar_bytes: bytes,
            // A list or a map is two events.
            max_recorded_anchor_events: 2 * values,
            max_recorded_anchor_bytes: bytes,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_anchors: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: usize::MAX },
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

/// What is wrong, without its position.
pub fn cause(error: &Error) -> String {
    use BudgetBreach::{Nodes, RecordedAnchorBytes, RecordedAnchorEvents, ScalarBytes};
    let limit = match error {
        Error::AliasError { error, .. } => return cause(error),
        Error::Budget { breach: Nodes { .. } | RecordedAnchorEvents { .. }, .. } => {
            format!("{BASE_VALUES} values, plus {VALUES_PER_BYTE}")
        }
        Error::Budget { breach: ScalarBytes { .. } | RecordedAnchorBytes { .. }, .. } => {
            format!("{BASE_TEXT_MIB} MiB of text, plus {TEXT_PER_BYTE} bytes")
        }
        _ => return UserMessageFormatter.format_message(error).into(),
    };
    format!("its aliases expand it past the limit of {limit} for each byte of the file")
}
