use joiner_api::CapacityType::{OnDemand, Spot};
use joiner_cloud::{TypeSettings, ZonePrices, instance_type};
use serde_json::json;

use crate::fixtures::{alias, class, facts, priced, shaped};

#[test]
fn an_offering_needs_a_subnet_and_a_price() {
    let zones = [ZonePrices { spot: None, ..priced("us-east-1a") }, priced("us-east-1b")];
    let kind = instance_type(facts("m5.large"), &zones, &class(json!({})), &TypeSettings::default());
    let states: Vec<_> = kind.offerings.iter().map(|o| (o.capacity_type, o.available, o.lacks_only_price)).collect();
    assert_eq!(states, [(Spot, false, true), (OnDemand, true, false), (Spot, false, false), (OnDemand, false, false)]);
    assert_eq!(kind.offerings[1].zone_id, "use1-az1");
}

#[test]
fn a_type_with_no_image_is_not_available() {
    let mut class = class(json!({}));
    let amd64 = json!([{"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]}]);
    class.status.as_mut().unwrap().amis[0].requirements = serde_json::from_value(amd64).unwrap();
    let available = |name| {
        instance_type(facts(name), &[priced("us-east-1a")], &class, &TypeSettings::default()).offerings[0].available
    };
    assert_eq!([available("m5.large"), available("m6g.large")], [true, false]);
}

#[test]
fn a_type_must_do_what_the_class_asks() {
    let interfaces = |card, kind| {
        let primary = json!({"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"});
        json!({"networkInterfaces": [primary, {"networkCardIndex": card, "deviceIndex": 1, "interfaceType": kind}]})
    };
    for (fields, able, unable) in [
        (alias("al2023@latest"), "m6g.large", "a1.large"),
        (json!({"connectionTracking": {"udpTimeout": 30}}), "m5.large", "m4.large"),
        (json!({"cpuOptions": {"nestedVirtualization": "enabled"}}), "m8i.large", "m5.large"),
        (interfaces(1, "interface"), "p4d.24xlarge", "m5.large"),
        (interfaces(0, "efa-only"), "c5n.18xlarge", "m5.large"),
    ] {
        let available = [able, unable].map(|name| shaped(name, fields.clone()).offerings[0].available);
        assert_eq!(available, [true, false], "{fields}");
    }
}

#[test]
fn a_class_with_enclaves_sells_only_the_types_that_have_them() {
    let sold =
        |name, enabled: bool| shaped(name, json!({"enclaveOptions": {"enabled": enabled}})).offerings[0].available;
    assert_eq!([sold("m5.xlarge", true), sold("t3.xlarge", true), sold("t3.xlarge", false)], [true, false, true]);
}
