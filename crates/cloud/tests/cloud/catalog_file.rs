use joiner_api::{CapacityType, EC2NodeClass, labels, resources};
use joiner_cloud::{CatalogFault, CatalogFile, TypeSettings};
use serde_json::json;

use crate::fixtures::class;

/// As the first release to have the format wrote it. It must open for ever.
pub const VERSION_1: &str = include_str!("data/catalog-v1.json");

fn fault(text: &str) -> CatalogFault {
    CatalogFile::parse(text.as_bytes(), None).unwrap_err()
}

#[test]
fn a_version_1_file_gives_an_unresolved_class_its_types() {
    let file = CatalogFile::parse(VERSION_1.as_bytes(), Some("cn-north-1")).unwrap();
    let types = file.instance_types(&EC2NodeClass { status: None, ..class(json!({})) }, &TypeSettings::default());

    let m5 = &types[1];
    assert_eq!((m5.labels[labels::REGION].as_str(), m5.allocatable.get(resources::PODS)), ("cn-north-1", 29));
    let on_sale =
        m5.offerings.iter().filter(|it| it.available).map(|it| (it.zone.as_str(), it.capacity_type, it.price));
    let expected = [
        ("cn-north-1a", CapacityType::Spot, 0.25),
        ("cn-north-1a", CapacityType::OnDemand, 1.0),
        ("cn-north-1b", CapacityType::OnDemand, 1.0),
    ];
    assert_eq!(on_sale.collect::<Vec<_>>(), expected);
}

#[test]
fn a_whole_region_reads_back_and_fits_a_config_map() {
    let mut file = CatalogFile::built_in("ap-southeast-2");
    for listed in &mut file.types {
        listed.zones.extend(['d', 'e', 'f'].map(|letter| (format!("ap-southeast-2{letter}").into(), Some(0.123456))));
    }
    let text = file.to_json();
    assert!(text.len() < 1 << 20, "{} bytes", text.len());
    assert_eq!(CatalogFile::parse(text.as_bytes(), None).unwrap(), file);
}

#[test]
fn a_file_cut_anywhere_is_said_to_be_cut_short() {
    for length in 0..VERSION_1.trim_end().len() {
        assert_eq!(fault(&VERSION_1[..length]), CatalogFault::Truncated, "at {length}");
    }
}

#[test]
fn a_newer_format_is_told_by_its_version_whatever_follows() {
    assert_eq!(fault(r#"{"format":"joiner-catalog","version":2,"types":7}"#), CatalogFault::Newer(2));
}

#[test]
fn another_region_is_refused_with_the_command_that_helps() {
    let error = CatalogFile::parse(VERSION_1.as_bytes(), Some("eu-west-1")).unwrap_err().to_string();
    assert!(error.contains("cn-north-1") && error.contains("joiner catalog --region eu-west-1"), "{error}");
}

#[test]
fn other_files_and_impossible_entries_are_refused() {
    for text in ["kind: NodePool", "{}", r#"{"format":"other","version":1}"#] {
        assert_eq!(fault(text), CatalogFault::Foreign, "{text}");
    }
    for (old, new, cause) in [
        ("\"onDemand\":1.0", "\"onDemand\":-1.0", "price -1"),
        ("\"interfaces\":3", "\"interfaces\":4294967295", "impossible"),
        ("c6g.large", "m5.large", "listed twice"),
        ("\"memoryMib\":8192,", "", "lacks"),
        ("\"onDemand\":1.0", "\"onDemand\":null", "no type has"),
    ] {
        let error = fault(&VERSION_1.replace(old, new)).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
