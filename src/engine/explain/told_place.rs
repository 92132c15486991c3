//! Temporary.

/// What a published reason says of a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ToldPlace {
    pub number: usize,
    pub has_earmark: bool,
}

impl ToldPlace {
    /// Pods have no other record of it than the sentence.
    pub fn read(sentence: &str) -> Option<Self> {
        let (before, after) = sentence.rsplit_once(" in line in queue ")?;
        let number = match before.rsplit_once(' ')?.1 {
            "first" => 1,
            digits => digits.parse().ok()?,
        };
        let has_earmark = after.contains("is promised a start") || after.contains("has an earmark");
        Some(Self { number, has_earmark })
    }
}
