//! Numbers as people read them.

use std::fmt::Display;

use itertools::Itertools;
use jiff::SignedDuration;

use super::Failure;

/// AWS's own month.
pub const HOURS_A_MONTH: f64 = 730.0;

/// Drops the noise of summing floats, and the sign of zero, so that equal plans print alike.
pub fn rounded(dollars: f64) -> f64 {
    (dollars * 1e6).round() / 1e6 + 0.0
}

pub fn total(prices: impl IntoIterator<Item = f64>) -> f64 {
    rounded(prices.into_iter().sum())
}

pub fn hourly(dollars: f64) -> String {
    if dollars.abs() < 100.0 { format!("${dollars:.4}") } else { format!("${dollars:.2}") }
}

pub fn hourly_if_known(dollars: Option<f64>) -> String {
    dollars.map_or_else(|| "?".into(), hourly)
}

/// What an hourly price comes to in a month.
pub fn monthly(hourly: f64) -> String {
    let digits = format!("{:.0}", (hourly * HOURS_A_MONTH).abs());
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    format!("${groups}")
}

/// Such as `saves $73 a month`.
pub fn change(hourly_before: f64, hourly_after: f64) -> String {
    match rounded(hourly_after - hourly_before) {
        more if more > 0.0 => format!("adds {} a month", monthly(more)),
        less if less < 0.0 => format!("saves {} a month", monthly(less)),
        _ => "costs the same".into(),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn percent(part: i64, whole: i64) -> String {
    if whole > 0 { format!("{:.0}%", 100.0 * part as f64 / whole as f64) } else { "-".into() }
}

/// As kubectl shows ages, more or less.
pub fn age(span: SignedDuration) -> String {
    match span.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Fails unless each of the names is that of a pool.
pub fn known_pools<'a>(names: &[String], pools: impl Iterator<Item = &'a str> + Clone) -> Result<(), Failure> {
    let unknown = names.iter().find(|name| !pools.clone().contains(name.as_str()));
    unknown
        .map_or(Ok(()), |it| Err(Failure::not_found(format!("there is no NodePool {it:?}{}", suggestion(it, pools)))))
}

/// The first few of a list that may be long.
pub fn few(items: &[impl Display]) -> String {
    const SHOWN: usize = 3;
    match items.len() {
        all if all <= SHOWN + 1 => items.iter().join(", "),
        all => format!("{} and {} more", items[..SHOWN].iter().join(", "), all - SHOWN),
    }
}

/// The known word that a wrong one was most likely meant to be.
pub fn closest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let likeness = |word: &'a str| (strsim::normalized_damerau_levenshtein(&wrong, &word.to_lowercase()), word);
    known.into_iter().map(likeness).filter(|(score, _)| *score >= 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
}

/// Such as `; did you mean "weight"?`, or nothing.
pub fn suggestion<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(wrong, known).map(|word| format!("; did you mean {word:?}?")).unwrap_or_default()
}
