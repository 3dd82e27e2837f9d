use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::duration::{Span, parse_go};

#[test]
fn go_durations_are_read_exactly() {
    let table = [("0", 0), ("1h30m", 5_400_000), ("1.5s", 1500), (".5m", 30_000), ("-2s", -2000), ("1s1s250ms", 2250)];
    for (text, millis) in table {
        assert_eq!(parse_go(text), Ok(SignedDuration::from_millis(millis)), "{text}");
    }
}

#[test]
fn what_go_refuses_is_refused() {
    for text in ["", "-", "10", "s", "1d", "1h30", "1..5s", ".s", "1 s", "1H", "true", "--1s", "1é"] {
        assert!(parse_go(text).is_err(), "{text:?}");
    }
}

#[test]
fn span_keeps_its_spelling() {
    for text in ["720h", "720h0m0s", "Never"] {
        let span: Span = serde_json::from_value(text.into()).unwrap();
        assert_eq!(serde_json::to_value(span).unwrap(), text);
    }
}

#[test]
fn never_has_no_end_and_zero_ends_at_once() {
    assert_eq!(Span::never().after(Timestamp::UNIX_EPOCH), None);
    assert_eq!(Span::from_secs(0).after(Timestamp::UNIX_EPOCH), Some(Timestamp::UNIX_EPOCH));
}

#[test]
fn enormous_span_that_the_crd_admits_is_long_rather_than_unreadable() {
    let span: Span = format!("{}h", "9".repeat(60)).parse().unwrap();
    assert!(span.duration() > Some(Duration::from_secs(290 * 365 * 86_400)));
}
