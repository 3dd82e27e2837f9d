use joiner_api::quantity::{format_bytes, format_milli, parse_milli, parse_whole};
use joiner_api::{Quantities, Resources};

#[test]
fn quantities_are_exact_and_round_up() {
    for (text, milli) in [("100m", 100), ("1.5", 1500), ("0.0001", 1), ("2e3", 2_000_000), ("-1", -1000), ("5.", 5000)]
    {
        assert_eq!(parse_milli(text), Ok(milli), "{text}");
    }
    for (text, whole) in
        [("1.5Gi", 3 << 29), ("100M", 100_000_000), ("1m", 1), ("1E", 10i64.pow(18)), ("99Ei", i64::MAX)]
    {
        assert_eq!(parse_whole(text), Ok(whole), "{text}");
    }
}

#[test]
fn malformed_quantities_are_refused() {
    for text in ["", "Gi", "1GB", "1.2.3", "1 Gi", "1e", "-", "1K"] {
        assert!(parse_whole(text).is_err(), "{text:?}");
    }
}

#[test]
fn formatting_loses_nothing() {
    for amount in [0, 1, 1000, 1024, 1536, 3 << 29, -2048, i64::MAX] {
        assert_eq!(parse_whole(&format_bytes(amount)), Ok(amount));
        assert_eq!(parse_milli(&format_milli(amount)), Ok(amount));
    }
}

#[test]
fn limits_may_be_bare_numbers_and_zero_is_a_limit() {
    let limits = Resources::parse(&crate::yaml::<Quantities>("{cpu: 2, nodes: 0}")).unwrap();
    assert_eq!(Resources::from_iter([("cpu", 2000), ("memory", 1 << 40)]).over(&limits), None);
    assert_eq!(Resources::from_iter([("nodes", 1)]).over(&limits).unwrap(), "nodes");
}
