//! Operations that many of the engine's indexes share.

use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Removes an item from one of a map's sets, and removes the set with its last item.
pub fn remove_from<K: Eq + Hash, T: Ord>(map: &mut FxHashMap<K, BTreeSet<T>>, key: &K, item: &T) {
    if map.get_mut(key).is_some_and(|set| set.remove(item) && set.is_empty()) {
        map.remove(key);
    }
}

/// Sets an entry, or removes it for None. Returns whether that changed anything.
pub fn set_entry<K: Eq + Hash, T: PartialEq>(
    map: &mut FxHashMap<K, T>,
    key: K,
    value: Option<T>,
) -> bool {
    let is_changed = map.remove(&key) != value;
    map.extend(value.map(|value| (key, value)));
    is_changed
}

/// For audits: an error that names an index unless it equals a recount.
pub fn check_index<T: PartialEq + fmt::Debug>(
    name: &str,
    kept: &T,
    recount: &T,
) -> Result<(), String> {
    if kept == recount {
        Ok(())
    } else {
        Err(format!("the index of {name} has {kept:?}, but a recount gives {recount:?}"))
    }
}
