//! Parsers for the values of settings. Each error says what is accepted; clap adds the setting and the value.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_api::duration::parse_go;
use url::Url;

type Parsed<T> = Result<T, &'static str>;

/// Takes Go's spellings.
pub fn boolean(text: &str) -> Parsed<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub fn integer(text: &str) -> Parsed<i64> {
    text.parse().map_err(|_| "expected a whole number")
}

pub fn count(text: &str) -> Parsed<u32> {
    text.parse().map_err(|_| "expected a whole number, 0 or more")
}

pub fn positive(text: &str) -> Parsed<u32> {
    text.parse().ok().filter(|&number| number > 0).ok_or("expected a whole number, 1 or more")
}

pub fn port(text: &str) -> Parsed<u16> {
    text.parse().map_err(|_| "expected a port from 1 to 65535, or 0 for any free one")
}

pub fn fraction(text: &str) -> Parsed<f64> {
    let number = text.parse().ok().filter(|number| (0.0..1.0).contains(number));
    number.ok_or("expected a fraction from 0 to below 1, such as 0.075 for 7.5%")
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let length = parse_go(text).ok().and_then(|length| length.try_into().ok());
    length.ok_or("expected a duration such as 500ms, 10s or 1m30s")
}

pub fn interval(text: &str) -> Parsed<Duration> {
    duration(text).ok().filter(|length| length.as_secs() >= 60).ok_or("expected a duration of 1m or more")
}

pub fn address(text: &str) -> Parsed<IpAddr> {
    text.parse().map_err(|_| "expected an IP address such as 127.0.0.1")
}

/// Keeps the spelling, which goes into user data.
pub fn endpoint(text: &str) -> Parsed<String> {
    let is_absolute = Url::parse(text).is_ok_and(|url| url.has_host());
    is_absolute.then(|| text.into()).ok_or("expected an absolute URL such as https://example.com")
}

/// Joins the lines that `base64` prints by default.
pub fn base64(text: &str) -> Parsed<String> {
    let joined: String = text.split_whitespace().collect();
    BASE64_STANDARD.decode(&joined).map(|_| joined).map_err(|_| "expected PEM certificates, encoded in base64")
}
