//! Offerings in reservations, placement groups and shifted zones.

use joiner_api::{CapacityType, InstanceType, labels};
use joiner_cloud::{PlacementGroup, Survey, TypeSettings, instance_type};
use serde_json::{Value, json};

use crate::fixtures::{class, facts, priced};

fn held(id: &str, instance_type: &str, zone: &str, state: &str) -> Value {
    json!({
        "id": id, "instanceType": instance_type, "availabilityZone": zone, "state": state,
        "ownerID": "111122223333", "instanceMatchCriteria": "open",
    })
}

fn surveyed(spec: Value, reservations: Value, survey: &Survey) -> InstanceType {
    let mut class = class(spec);
    class.status.as_mut().unwrap().capacity_reservations = serde_json::from_value(reservations).unwrap();
    let zones = ["us-east-1a", "us-east-1b"].map(priced);
    survey.apply(&class, vec![instance_type(facts("m5.large"), &zones, &class, &TypeSettings::default())]).remove(0)
}

fn on_sale(kind: &InstanceType, key: &str) -> Vec<String> {
    kind.offerings.iter().filter(|it| it.available).filter_map(|it| Some(kind.label(it, key)?.into())).collect()
}

#[test]
fn a_reservation_is_on_sale_while_it_has_room_a_subnet_and_time() {
    let reservations = json!([
        held("cr-good", "m5.large", "us-east-1a", "active"),
        held("cr-full", "m5.large", "us-east-1a", "active"),
        held("cr-ending", "m5.large", "us-east-1a", "expiring"),
        held("cr-nosubnet", "m5.large", "us-east-1b", "active"),
        held("cr-other", "c5.large", "us-east-1a", "active"),
    ]);
    let free = ["cr-good", "cr-ending", "cr-nosubnet", "cr-other"].map(|id| (id.into(), 2)).into();
    let kind = surveyed(json!({}), reservations, &Survey { free, ..Survey::default() });

    assert_eq!(on_sale(&kind, labels::RESERVATION_ID), ["cr-good"]);
    let offering = kind.offerings.iter().find(|it| it.capacity_type == CapacityType::Reserved).unwrap();
    assert_eq!(
        (offering.reservation.as_ref().unwrap().free, offering.label(labels::RESERVATION_TYPE)),
        (2, Some("default"))
    );
    assert!(offering.price > 0.0 && offering.price < 1e-6);
}

#[test]
fn a_placement_group_labels_its_types_and_repeats_offerings_by_partition() {
    let spec = || json!({"placementGroupSelector": {"name": "db"}});
    let in_group = |group| surveyed(spec(), json!([]), &Survey { placement_group: group, ..Survey::default() });
    let group = PlacementGroup { id: "pg-1".into(), partitions: 2, ..PlacementGroup::default() };

    let kind = in_group(Some(group.clone()));
    assert_eq!(kind.labels[labels::PLACEMENT_GROUP_ID], "pg-1");
    assert_eq!(on_sale(&kind, labels::PLACEMENT_GROUP_PARTITION), ["1", "2", "1", "2"]);
    for group in [None, Some(PlacementGroup { unfit_types: ["m5.large".into()].into(), ..group })] {
        assert!(on_sale(&in_group(group), labels::ZONE).is_empty());
    }
}

#[test]
fn a_shifted_zone_keeps_its_prices_and_sells_nothing() {
    let kind =
        surveyed(json!({}), json!([]), &Survey { shifted_zones: ["use1-az1".into()].into(), ..Survey::default() });
    assert!(on_sale(&kind, labels::ZONE).is_empty());
    assert!(kind.offerings.iter().all(|offering| offering.price > 0.0));
}
