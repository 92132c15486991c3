//! Sets of indexes as text, such as `0-3,7`.

use itertools::Itertools;

/// The indexes must rise.
pub fn format(indexes: impl IntoIterator<Item = usize>) -> String {
    let single = indexes.into_iter().map(|index| (index, index));
    let runs =
        single.coalesce(
            |run, next| if run.1 + 1 == next.0 { Ok((run.0, next.1)) } else { Err((run, next)) },
        );
    runs.map(
        |(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") },
    )
    .join(",")
}

/// The indexes below `count`. A garbled range is left out.
pub fn parse(text: &str, count: usize) -> impl Iterator<Item = usize> + '_ {
    let runs = text.split(',').filter_map(move |run| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..last.parse::<usize>().ok()?.saturating_add(1).min(count))
    });
    runs.flatten().take(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_back() {
        let indexes = [0, 1, 2, 3, 7, 9, 10];
        assert_eq!(format(indexes), "0-3,7,9-10");
        assert!(parse("0-3,7,9-10", 11).eq(indexes));
    }

    #[test]
    fn garbled_and_excess_indexes_are_left_out() {
        assert!(parse("x,,3-1,-2,1,2-18446744073709551615", 4).eq([1, 2, 3]));
    }
}
