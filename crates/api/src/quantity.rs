//! Kubernetes quantities, read exactly and rounded up as kube-scheduler rounds them.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m, 2 or 4Gi")]
pub struct BadQuantity(pub String);

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The quantity in thousandths, rounded away from zero and saturating.
pub fn parse_milli(text: &str) -> Result<i64, BadQuantity> {
    scaled(text, 3).ok_or_else(|| BadQuantity(text.into()))
}

/// The quantity in whole units, rounded away from zero and saturating.
pub fn parse_whole(text: &str) -> Result<i64, BadQuantity> {
    scaled(text, 0).ok_or_else(|| BadQuantity(text.into()))
}

fn scaled(text: &str, scale: i64) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (twos, tens) = match BINARY.iter().position(|&unit| unit == suffix) {
        Some(index) => (10 * (index as u32 + 1), 0),
        None => (0, decimal_exponent(suffix)?),
    };
    // Digits past the 18th are far below anything that the API server keeps.
    let fraction = &fraction[..fraction.len().min(18)];
    let digits = whole.bytes().chain(fraction.bytes());
    let mantissa = digits.fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(u128::from(digit - b'0')));
    let mantissa = mantissa.saturating_mul(1 << twos);
    let exponent = tens + scale - fraction.len() as i64;
    let power = 10u128.saturating_pow(exponent.unsigned_abs().min(64) as u32);
    let size = if exponent < 0 { mantissa.div_ceil(power) } else { mantissa.saturating_mul(power) };
    let size = i64::try_from(size).unwrap_or(i64::MAX);
    Some(if text.starts_with('-') { -size } else { size })
}

fn decimal_exponent(suffix: &str) -> Option<i64> {
    Some(match suffix {
        "n" => -9,
        "u" => -6,
        "m" => -3,
        "" => 0,
        "k" => 3,
        "M" => 6,
        "G" => 9,
        "T" => 12,
        "P" => 15,
        "E" => 18,
        _ => suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
    })
}

pub fn format_milli(milli: i64) -> String {
    if milli % 1000 == 0 { (milli / 1000).to_string() } else { format!("{milli}m") }
}

/// Uses the largest binary unit that loses nothing.
pub fn format_bytes(bytes: i64) -> String {
    let units = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(BINARY.len()) };
    match units.checked_sub(1) {
        Some(index) => format!("{}{}", bytes >> (10 * units), BINARY[index]),
        None => bytes.to_string(),
    }
}
