//! Durations in Go's spelling, such as `1h30m`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

const NEVER: &str = "Never";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 10m or 1h30m")]
pub struct BadDuration(pub String);

/// A duration or `Never`. It keeps its spelling, because the API server refuses any change to a claim's spec.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SmolStr", into = "SmolStr")]
pub struct Span {
    text: SmolStr,
    length: Option<Duration>,
}

impl Span {
    pub fn never() -> Self {
        Self { text: NEVER.into(), length: None }
    }

    pub fn from_secs(seconds: u64) -> Self {
        Self { text: format!("{seconds}s").into(), length: Some(Duration::from_secs(seconds)) }
    }

    pub fn from_hours(hours: u32) -> Self {
        Self { text: format!("{hours}h").into(), ..Self::from_secs(u64::from(hours) * 3600) }
    }

    /// `None` for `Never`.
    pub fn duration(&self) -> Option<Duration> {
        self.length
    }

    /// When a span that begins at `start` ends, if it ever does.
    pub fn after(&self, start: Timestamp) -> Option<Timestamp> {
        start.checked_add(self.length?).ok()
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Span {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Self, BadDuration> {
        if text == NEVER {
            return Ok(Self::never());
        }
        let length = Duration::try_from(parse_go(text)?).map_err(|_| BadDuration(text.into()))?;
        Ok(Self { text: text.into(), length: Some(length) })
    }
}

impl TryFrom<SmolStr> for Span {
    type Error = BadDuration;

    fn try_from(text: SmolStr) -> Result<Self, BadDuration> {
        text.parse()
    }
}

impl From<Span> for SmolStr {
    fn from(span: Span) -> Self {
        span.text
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Reads what Go's `time.ParseDuration` reads. The CRDs admit any number of digits, so a length beyond Go's 292 years
/// is capped there instead of making its object unreadable.
pub fn parse_go(text: &str) -> Result<SignedDuration, BadDuration> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let nanos = total_nanos(unsigned).ok_or_else(|| BadDuration(text.into()))?;
    let nanos = i64::try_from(nanos).unwrap_or(i64::MAX);
    Ok(SignedDuration::from_nanos(if text.starts_with('-') { -nanos } else { nanos }))
}

/// Go's spelling, which whole days may lead: `7d`, `1d12h`.
pub(crate) fn parse_with_days(text: &str) -> Option<Duration> {
    let go = |text: &str| Duration::try_from(parse_go(text).ok()?).ok();
    let Some((days, rest)) = text.split_once('d') else { return go(text) };
    let days = Duration::from_secs(u64::from(days.parse::<u16>().ok()?) * 86_400);
    Some(days + if rest.is_empty() { Duration::ZERO } else { go(rest)? })
}

fn total_nanos(mut rest: &str) -> Option<u128> {
    if rest == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u128;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        total = total.saturating_add(multiply(number, unit_nanos(unit)?)?);
        if tail.is_empty() {
            return Some(total);
        }
        rest = tail;
    }
}

fn multiply(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(15)];
    let digits = whole.bytes().chain(fraction.bytes());
    let mantissa = digits.fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(u128::from(digit - b'0')));
    Some(mantissa.saturating_mul(unit) / 10u128.pow(fraction.len() as u32))
}

fn unit_nanos(unit: &str) -> Option<u128> {
    Some(match unit {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    })
}
