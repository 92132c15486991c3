//! Interned text, for names of which a cluster has few.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use ustr::Ustr;

/// Compares like a pointer, and hashes the same in every process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(Ustr);

impl Name {
    pub fn as_str(&self) -> &'static str {
        self.0.as_str()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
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
                Self(Ustr::from(&text[..]))
            }
        }

        impl PartialEq<$text> for Name {
            fn eq(&self, text: &$text) -> bool {
                *self.as_str() == text[..]
            }
        }
    )*};
}

text_conversions!(&str, String, &String, &super::Text);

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
