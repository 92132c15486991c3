//! Kubernetes quantities, parsed exactly.

use super::resources::Amount;

/// Larger quantities count as this, as they do in Kubernetes.
const MOST_THOUSANDTHS: Amount = i64::MAX as Amount * 1000;
/// What multiplying by 2^60 can add.
const CARRY_DIGITS: usize = 19;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("is not a quantity, such as 2, 500m or 1.5Gi")]
    Malformed,
    #[error("is negative")]
    Negative,
}

/// A quantity in thousandths, rounded up.
pub fn thousandths(text: &str) -> Result<Amount, QuantityError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end =
        unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(QuantityError::Malformed);
    }
    let (power_of_two, power_of_ten) = scale(suffix).ok_or(QuantityError::Malformed)?;

    // Long multiplication from the last digit, which is exact for any number of them.
    let digits = whole.bytes().chain(fraction.bytes()).rev().map(|digit| digit - b'0');
    let last_place = i64::from(power_of_ten) + 3 - fraction.len() as i64;
    let (mut value, mut carry, mut has_remainder) = (Amount::default(), 0, false);
    for (place, digit) in (last_place..).zip(digits.chain([0; CARRY_DIGITS])) {
        carry += u64::from(digit) << power_of_two;
        match (Amount::from(carry % 10), u32::try_from(place)) {
            (0, _) => {}
            (digit, Ok(place)) => {
                value += digit * Amount::saturating_pow(10, place).min(MOST_THOUSANDTHS);
            }
            (_, Err(_)) => has_remainder = true,
        }
        carry /= 10;
    }
    match value + Amount::from(has_remainder) {
        1.. if text.starts_with('-') => Err(QuantityError::Negative),
        value => Ok(value.min(MOST_THOUSANDTHS)),
    }
}

/// A suffix as a power of two and a power of ten.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let binary = BINARY.into_iter().zip((10..).step_by(10)).map(|(name, power)| (name, (power, 0)));
    let decimal =
        DECIMAL.into_iter().zip((-9..).step_by(3)).map(|(name, power)| (name, (0, power)));
    let named = binary.chain(decimal).find(|(name, _)| *name == suffix).map(|(_, scale)| scale);
    named.or_else(|| Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_form_that_kubernetes_takes_is_exact() {
        let cases = [
            ("2", 2000),
            ("0.5", 500),
            ("1.", 1000),
            (".5", 500),
            ("+500m", 500),
            ("100n", 1),
            ("1e3", 1_000_000),
            ("1E-3", 1),
            ("1E", 10i128.pow(21)),
            ("1.5Gi", 3000 << 29),
            ("1Ei", 1000 << 60),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1.00000000000000000000000001", 1001),
            ("456.005540480552516268P", 456_005_540_480_552_516_268),
            ("7.000000000000000000000001Ei", (7000 << 60) + 1),
            ("-0", 0),
            ("1e999999", MOST_THOUSANDTHS),
            ("1e-999999", 1),
        ];
        for (text, expected) in cases {
            assert_eq!(thousandths(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", ".", "1K", "1 Gi", "1GB", "1.2.3", "e3", "1e", "--1", "１"] {
            assert_eq!(thousandths(text), Err(QuantityError::Malformed), "{text}");
        }
        assert_eq!(thousandths("-1m"), Err(QuantityError::Negative));
    }

    proptest! {
        #[test]
        fn any_text_gives_an_amount_in_range_or_an_error(text in "[-+]?[0-9.]{0,50}([eE][-+]?[0-9]{0,12}|.{0,2})") {
            prop_assert!((0..=MOST_THOUSANDTHS).contains(&thousandths(&text).unwrap_or(0)));
        }
    }
}
