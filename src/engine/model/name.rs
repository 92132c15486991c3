//! Interned text, for names that are compared and hashed far more often than they are made.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Compares like an integer, hashes the same in every process, and is freed with its last copy.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(string_cache::DefaultAtom);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Stands for the name in a key that is never turned back into text.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::from(self.0.get_hash())
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

macro_rules! text_conversions {
    ($($text:ty),*) => {$(
        impl From<$text> for Name {
            fn from(text: $text) -> Self {
                Self(text[..].into())
            }
        }

        impl PartialEq<$text> for Name {
            fn eq(&self, text: &$text) -> bool {
                *self.as_str() == text[..]
            }
        }
    )*};
}

text_conversions!(&str, String, &String, &Text);

impl PartialEq<str> for Name {
    fn eq(&self, text: &str) -> bool {
        self.as_str() == text
    }
}

impl PartialEq<Name> for String {
    fn eq(&self, name: &Name) -> bool {
        name == self
    }
}

/// Text that is cheap to copy and is not interned, such as a UID or the name of a pod.
pub type Text = Arc<str>;

/// A 64-bit hash that stands for a value. Equal values have the same one in every process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(value: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// The fingerprint of a set with one more item. The order of the items does not matter.
    pub fn with(self, item: impl Hash) -> Self {
        Self(self.0.wrapping_add(Self::of(item).0))
    }
}

impl From<Fingerprint> for u64 {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.0
    }
}

impl From<u64> for Fingerprint {
    fn from(hash: u64) -> Self {
        Self(hash)
    }
}
