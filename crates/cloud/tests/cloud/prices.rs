use joiner_cloud::{TypeFacts, estimate_price};

use crate::fixtures::{TYPES, facts};

fn cheapest_modern(cut_on_m: f64) -> &'static str {
    let modern = |facts: &&TypeFacts| matches!(facts.name.as_bytes(), [b'c' | b'm' | b'r', b'3'..=b'9', ..]);
    let price =
        |facts: &TypeFacts| estimate_price(facts) * if facts.name.starts_with('m') { 1.0 - cut_on_m } else { 1.0 };
    &TYPES.iter().filter(modern).min_by(|a, b| price(a).total_cmp(&price(b))).unwrap().name
}

#[test]
fn a_cut_on_m_types_changes_the_cheapest() {
    assert_eq!([cheapest_modern(0.0), cheapest_modern(0.45)], ["c6g.medium", "m6g.medium"]);
}

#[test]
fn more_of_anything_costs_more() {
    for [less, more] in [
        ["c6i.large", "m6i.large"],
        ["m6i.large", "r6i.large"],
        ["m6i.large", "m6i.xlarge"],
        ["m6i.large", "m6id.large"],
        ["m6i.large", "m6in.large"],
        ["m6i.xlarge", "g5.xlarge"],
        ["m6g.large", "m6a.large"],
    ] {
        assert!(estimate_price(facts(less)) < estimate_price(facts(more)), "{less} against {more}");
    }
}

#[test]
fn nothing_is_free() {
    assert_eq!(TYPES.iter().chain([&TypeFacts::default()]).find(|facts| estimate_price(facts) <= 0.0), None);
}

#[test]
fn the_spot_prices_of_a_large_region_fit_in_an_annotation_and_read_back() {
    let zones: Vec<_> = (0..30).map(|number| format!("us-east-1-zone-{number:02}")).collect();
    // Six zones sell everything, and the local zones one type in forty.
    let sold = |(index, facts): (usize, &'static joiner_cloud::TypeFacts)| {
        zones[if index % 40 == 0 { 0 } else { 24 }..].iter().map(|zone| (facts.name.as_str(), zone.as_str(), 1.234567))
    };
    let entries: Vec<_> = crate::fixtures::TYPES.iter().enumerate().flat_map(sold).collect();
    let list = joiner_cloud::PriceList::new("us-east-1".into(), jiff::Timestamp::UNIX_EPOCH, entries.clone());

    assert!(serde_json::to_string(&list).unwrap().len() < 120 << 10);
    let mut read: Vec<_> = list.entries().map(|(name, zone, _)| (name.as_str(), zone.as_str())).collect();
    read.sort_unstable();
    assert!(
        read.len() == entries.len() && entries.iter().all(|&(name, zone, _)| read.binary_search(&(name, zone)).is_ok())
    );
}
