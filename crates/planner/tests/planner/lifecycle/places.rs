//! Launches into reservations and partitions.

use joiner_api::labels::{PLACEMENT_GROUP_PARTITION, RESERVATION_ID};
use joiner_api::{InstanceType, Offering};
use joiner_planner::lifecycle::LaunchOptions;

use super::*;

fn batches(types: Vec<InstanceType>, claims: Vec<NodeBuilder>) -> Vec<LaunchOptions> {
    let cluster = cluster_selling(types).with(Class("True")).with(pool("default")).with(claims);
    admit(&cluster).batches.into_iter().map(|batch| batch.options).collect()
}

fn asking(name: &str, requirements: Value) -> NodeBuilder {
    requiring(planned(name, "1"), requirements)
}

fn reservations(options: &LaunchOptions) -> Vec<&str> {
    options.choices.iter().map(|choice| choice.reservation.as_ref().unwrap().id.as_str()).collect()
}

/// Those whose ids start with `block` are capacity blocks.
fn reserved(held: &[(&str, &str, u32)]) -> Vec<InstanceType> {
    let kind =
        held.iter().fold(instance_type("m.4", 4, 16, 0.2), |kind, &(id, zone, free)| kind.reservation(id, zone, free));
    let mut kind = InstanceType::from(kind);
    for held in kind.offerings.iter_mut().flat_map(|it| &mut it.reservation).filter(|it| it.id.starts_with("block")) {
        held.kind = "capacity-block".into();
    }
    vec![kind]
}

#[test]
fn a_launch_takes_the_roomiest_reservation_of_each_zone_and_one_kind_only() {
    let types = reserved(&[("block-1", "c", 9), ("small", "a", 1), ("large", "a", 5), ("other", "b", 1)]);
    assert_eq!(reservations(&batches(types, vec![asking("a", json!([]))])[0]), ["large", "other"]);
    let types = reserved(&[("block-1", "a", 1), ("block-2", "b", 2)]);
    assert_eq!(reservations(&batches(types, vec![asking("a", json!([]))])[0]), ["block-2"]);
}

#[test]
fn claims_for_different_reservations_in_one_zone_do_not_share_a_request() {
    let claims = ["x", "y"].map(|id| asking(id, json!([expression(RESERVATION_ID, "In", &[id])])));
    let batches = batches(reserved(&[("x", "a", 1), ("y", "a", 1)]), claims.into());
    assert_eq!(batches.iter().map(reservations).collect::<Vec<_>>(), [["x"], ["y"]]);
}

#[test]
fn a_partition_is_chosen_only_for_a_claim_that_asks_something_of_it() {
    let mut kind = InstanceType::from(instance_type("m.4", 4, 16, 0.2));
    let within = |it: &Offering| ["1", "2", "3"].map(|n| Offering { partition: Some(n.into()), ..it.clone() });
    kind.offerings = kind.offerings.iter().flat_map(within).collect();
    let not_first = || json!([expression(PLACEMENT_GROUP_PARTITION, "NotIn", &["1"])]);
    let batches = batches(vec![kind], vec![asking("a", json!([])), asking("b", not_first()), asking("c", not_first())]);

    assert_eq!(batches.iter().map(|it| it.partition.as_deref()).collect::<Vec<_>>(), [None, Some("2"), Some("3")]);
    assert!(batches.iter().all(|options| options.choices.len() == ZONES.len()));
}

#[test]
fn a_claim_for_an_enclave_has_a_request_of_its_own() {
    let slots = joiner_api::resources::ENCLAVE_SLOTS;
    let enclave = planned("a", "1").patch_claim(json!({ "spec": { "resources": { "requests": { slots: "1" } } } }));
    let kind = instance_type("m.4", 4, 16, 0.2).resource(slots, 1);
    assert_eq!(batches(vec![kind.into()], vec![enclave, planned("b", "1")]).len(), 2);
}
