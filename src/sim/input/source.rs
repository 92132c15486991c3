//! An input file, and the way from a field of one of its objects back to the line.

use std::fmt;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::yaml;
use crate::text::printable;

pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct InputError(pub(super) String);

impl Source {
    pub(super) fn error(&self, line: Option<u64>, cause: impl fmt::Display) -> InputError {
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        InputError(format!("{}{line}: {cause}", self.name))
    }

    /// Its YAML or JSON documents, without the empty ones.
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, InputError> {
        yaml::documents(&self.text).map_err(|error| {
            let line = error.location().map(|location| location.line());
            self.error(line, yaml::cause(&error))
        })
    }
}

/// Where an object is written.
#[derive(Clone)]
pub struct Origin<'a> {
    pub source: &'a Source,
    /// From the list of documents to the object, such as `[0].items[3]`.
    pub path: String,
}

impl Origin<'_> {
    pub fn within(&self, step: impl fmt::Display) -> Self {
        Self { source: self.source, path: format!("{}{step}", self.path) }
    }

    /// For a problem that begins with the path of a field, as in `spec.limit.cpu: it is negative`.
    pub fn error(&self, problem: &str) -> InputError {
        // Lines are found by reading the file again, so that a good file costs nothing for them.
        let documents = self.source.documents::<Spanned<Outline>>().unwrap_or_default();
        let line = Outline::of_list(documents).line_of(&format!("{}.{problem}", self.path));
        self.source.error(line, problem)
    }
}

/// The fields or items of a value: the step to each, such as `.spec` or `[2]`, and its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    fn of_list(items: Vec<Spanned<Self>>) -> Self {
        let items = items.into_iter().enumerate();
        Self(
            items.map(|(i, item)| (format!("[{i}]"), item.referenced.line(), item.value)).collect(),
        )
    }

    /// The line of the deepest part of the path that exists.
    fn line_of(&self, path: &str) -> Option<u64> {
        self.0.iter().find_map(|(step, line, inner)| {
            let rest = path.strip_prefix(step).filter(|rest| rest.starts_with(['.', '[', ':']))?;
            Some(inner.line_of(rest).unwrap_or(*line))
        })
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! without_parts {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, inner)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", name.value), name.referenced.line(), inner));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Self::of_list)
    }

    without_parts!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}
