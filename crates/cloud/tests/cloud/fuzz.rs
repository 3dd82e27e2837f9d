//! Damaged and random input for the parsers that Joiner wrote. `PROPTEST_CASES` makes a long run.

use jiff::Timestamp;
use joiner_api::duration::Span;
use joiner_api::{Resources, quantity};
use joiner_cloud::simulated::{Booking, SoldOut};
use joiner_cloud::{CatalogFile, Notice, TypeSettings};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::catalog_file::VERSION_1;
use crate::fixtures::{alias, class, shaped};

const NOTICE: &str = r#"{"version":"0","source":"aws.ec2","detail-type":"EC2 Instance State-change Notification",
    "detail":{"instance-id":"i-1","state":"stopped"}}"#;

/// The text with a few stretches replaced by what tends to upset a parser.
fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    let patch = prop_oneof![
        "\\PC{0,2}",
        "[0-9]{1,10}",
        select(&["4294967295", "null", "1e999", "-", "[]", "\"", ":"][..]).prop_map(String::from)
    ];
    prop::collection::vec((any::<Index>(), 0..4usize, patch), 1..4).prop_map(move |edits| {
        let mut chars: Vec<char> = text.chars().collect();
        for (at, length, patch) in edits {
            let start = at.index(chars.len() + 1);
            chars.splice(start..(start + length).min(chars.len()), patch.chars());
        }
        chars.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_catalog_file_that_opens_gives_sound_types(text in damaged(VERSION_1)) {
        if let Ok(file) = CatalogFile::parse(text.as_bytes(), None) {
            for kind in file.instance_types(&class(json!({})), &TypeSettings::default()) {
                prop_assert!(kind.allocatable.fits_in(&kind.capacity));
                prop_assert!(kind.offerings.iter().all(|it| it.price.is_finite() && it.price >= 0.0));
            }
            prop_assert!(CatalogFile::parse(file.to_json().as_bytes(), None).is_ok());
        }
    }

    #[test]
    fn a_catalog_file_with_any_counts_is_refused_or_gives_sound_types(counts in prop::array::uniform4(prop_oneof![any::<u32>(), Just(u32::MAX), 0..64u32])) {
        let mut file = CatalogFile::parse(VERSION_1.as_bytes(), None).unwrap();
        let facts = &mut file.types[1].facts;
        [facts.vcpus, facts.memory_mib, facts.interfaces, facts.ipv4_per_interface] = counts;
        if let Ok(file) = CatalogFile::parse(file.to_json().as_bytes(), None) {
            let types = file.instance_types(&class(json!({})), &TypeSettings::default());
            prop_assert!(types.iter().all(|kind| kind.allocatable.fits_in(&kind.capacity)));
        }
    }

    #[test]
    fn a_notice_names_only_instances_that_its_text_could_hold(text in damaged(NOTICE)) {
        let notice = Notice::parse(&text);
        prop_assert!(notice.instance_ids().iter().all(|id| !id.is_empty() && id.len() < text.len()));
    }

    #[test]
    fn a_quantity_reads_alike_in_both_units(text in "[-+]?[0-9]{0,22}(\\.[0-9]{0,22})?([eE][-+]?[0-9]{1,11}|[numkMGTPE]|[KMGTPE]i|\\PC)?") {
        if let (Ok(milli), Ok(whole)) = (quantity::parse_milli(&text), quantity::parse_whole(&text)) {
            prop_assert!(milli.saturating_abs() == i64::MAX || (i128::from(whole) * 1000 - i128::from(milli)).abs() < 1000, "{milli} {whole}");
        }
    }

    #[test]
    fn no_kubelet_quantity_makes_a_node_larger_than_it_is(text in "-?[0-9]{1,20}(\\.[0-9]{0,3})?(%|Ei|Mi|m|e[0-9]{1,3})?") {
        let kubelet = json!({"kubeReserved": {"memory": text, "cpu": text}, "evictionHard": {"nodefs.available": text}});
        let kind = shaped("m5.large", json!({"kubelet": kubelet}));
        prop_assert!(kind.allocatable.fits_in(&kind.capacity) && Resources::default().fits_in(&kind.allocatable));
    }

    #[test]
    fn a_duration_keeps_its_spelling_and_never_ends_before_it_starts(text in "[-+]?([0-9]{0,21}(\\.[0-9]{0,21})?(ns|us|µs|ms|s|m|h|\\PC)){0,3}") {
        if let Ok(span) = text.parse::<Span>() {
            prop_assert_eq!(span.as_str(), &text);
            prop_assert!(span.after(Timestamp::UNIX_EPOCH).is_none_or(|end| end >= Timestamp::UNIX_EPOCH));
        }
    }

    #[test]
    fn an_alias_is_a_known_family_or_nothing(text in damaged("bottlerocket@v1.46.0")) {
        if let Some((family, version)) = class(alias(&text)).spec.alias() {
            prop_assert!(text.eq_ignore_ascii_case(&[family.as_str(), version].join("@")));
        }
    }

    #[test]
    fn an_order_that_is_refused_is_quoted(text in damaged("cr-1:m5.large:us-east-1a:2:block-until-2030-01-01T00:00:00Z")) {
        for error in [text.parse::<Booking>().err(), text.parse::<SoldOut>().err()].into_iter().flatten() {
            let quoted = format!("{text:?}");
            prop_assert!(error.to_string().starts_with(&quoted));
        }
    }
}
