use std::sync::Arc;

use joiner_api::labels::{self, annotations};
use joiner_api::{EC2NodeClass, hash};
use joiner_planner::disruption::drift::{Drift, DriftStatus, InstanceFacts, judge};
use serde_json::{Value, json};

use super::*;

fn with_class(mut cluster: Cluster, change: impl FnOnce(&mut Value)) -> Cluster {
    let for_arch = |id, arch| json!({ "id": id, "requirements": [expression(labels::ARCH, "In", &[arch])] });
    let mut class = json!(EC2NodeClass::default());
    class["metadata"]["annotations"] = json!({ annotations::CLASS_HASH: "1", annotations::CLASS_HASH_VERSION: "v" });
    class["status"] = json!({
        "amis": [for_arch("ami-arm", "arm64"), for_arch("ami-1", "amd64")],
        "subnets": [{ "id": "subnet-1", "zone": "a" }],
        "securityGroups": [{ "id": "sg-1" }],
    });
    change(&mut class);
    cluster.snapshot.node_classes.insert("default".into(), Arc::new(serde_json::from_value(class).unwrap()));
    cluster
}

fn stamped() -> NodeBuilder {
    node("a")
        .annotate_claim(annotations::POOL_HASH, &pool("default").build().hash)
        .annotate_claim(annotations::POOL_HASH_VERSION, hash::VERSION)
        .annotate_claim(annotations::CLASS_HASH, "1")
        .annotate_claim(annotations::CLASS_HASH_VERSION, "v")
        .patch_claim(json!({ "status": { "imageID": "ami-1" } }))
}

fn current() -> Cluster {
    with_class(cluster().with(pool("default")).with(stamped()), |_| {})
}

fn verdict(cluster: &Cluster) -> DriftStatus {
    let facts = InstanceFacts { subnet: "subnet-1".into(), security_groups: ["sg-1".into()].into(), reserved: true };
    judge(&cluster.snapshot, &cluster.catalog(), &cluster.claim("a"), Some(&facts), NOW)
}

fn marked_for(reason: &str, node: NodeBuilder) -> NodeBuilder {
    let condition =
        json!({ "type": "Drifted", "status": "True", "reason": reason, "message": "", "lastTransitionTime": NOW });
    node.patch_claim(json!({ "status": { "conditions": [condition] } }))
}

#[test]
fn limits_weight_and_wider_requirements_are_no_drift() {
    let edited = pool("default").limit("cpu", "1").weight(5).budget("0").capacity_types(&["spot", "on-demand"]);
    assert_eq!(verdict(&current().with(edited)), DriftStatus::Current);
}

#[test]
fn the_pool_drifts_a_node_by_its_template_or_its_requirements() {
    assert_eq!(verdict(&current().with(pool("default").label("release", "2"))), DriftStatus::Drifted(Drift::Template));
    let unmet = |key: &str| DriftStatus::Drifted(Drift::Requirements { key: key.into() });
    assert_eq!(verdict(&current().with(pool("default").zones(&["b"]))), unmet(labels::ZONE));
    assert_eq!(verdict(&current().with(pool("default").require("team", "Exists", &[]))), unmet("team"));
    assert_eq!(verdict(&current().with(pool("default").require("team", "NotIn", &["x"]))), DriftStatus::Current);
}

#[test]
fn hashes_of_different_versions_are_never_compared() {
    let foreign = stamped()
        .annotate_claim(annotations::POOL_HASH, "9")
        .annotate_claim(annotations::POOL_HASH_VERSION, "v3")
        .annotate_claim(annotations::CLASS_HASH, "9")
        .annotate_claim(annotations::CLASS_HASH_VERSION, "v5");
    assert_eq!(verdict(&current().with(foreign.clone())), DriftStatus::Current);
    assert_eq!(verdict(&current().with(marked_for("NodePoolDrifted", foreign))), DriftStatus::Unknown);
}

#[test]
fn a_type_that_is_no_longer_sold_drifts_a_node_after_an_hour() {
    for (age, drifted) in [(3000, false), (4000, true)] {
        let mut cluster = current().with(stamped().created(ago(age)));
        cluster.type_table = cluster_selling([instance_type("m.4", 4, 16, 0.2).only_in(&["b"])]).type_table;
        assert_eq!(
            verdict(&cluster) == DriftStatus::Drifted(Drift::InstanceType { instance_type: "m.4".into() }),
            drifted
        );
    }
}

#[test]
fn the_class_drifts_a_node_by_hash_image_groups_or_subnet() {
    let newer = json!([{ "id": "ami-2", "requirements": [] }, { "id": "ami-1", "requirements": [] }]);
    let cases = [
        ("/metadata/annotations/karpenter.k8s.aws~1ec2nodeclass-hash", json!("2"), Drift::NodeClass),
        ("/status/amis", newer, Drift::Image { running: "ami-1".into(), selected: Some("ami-2".into()) }),
        ("/status/securityGroups", json!([{ "id": "sg-1" }, { "id": "sg-2" }]), Drift::SecurityGroups),
        ("/status/subnets/0/id", json!("subnet-2"), Drift::Subnet { subnet: "subnet-1".into() }),
    ];
    for (path, value, drift) in cases {
        let cluster = with_class(current(), |class| *class.pointer_mut(path).unwrap() = value);
        assert_eq!(verdict(&cluster), DriftStatus::Drifted(drift));
    }
}

#[test]
fn a_reservation_or_placement_group_that_is_no_longer_selected_is_drift() {
    let reserved = current().with(stamped().label(labels::RESERVATION_ID, "cr-1"));
    assert_eq!(verdict(&reserved), DriftStatus::Drifted(Drift::Reservation { id: "cr-1".into() }));
    let unresolved = |class: &mut Value| class["spec"]["capacityReservationSelectorTerms"] = json!([{ "id": "cr-1" }]);
    assert_eq!(verdict(&with_class(reserved, unresolved)), DriftStatus::Current);

    let placed = current().with(stamped().label(labels::PLACEMENT_GROUP_ID, "pg-1"));
    assert_eq!(verdict(&placed), DriftStatus::Drifted(Drift::PlacementGroup { id: "pg-1".into() }));
    let selected = |class: &mut Value| class["spec"]["placementGroupSelector"] = json!({ "id": "pg-1" });
    assert_eq!(verdict(&with_class(placed, selected)), DriftStatus::Current);
}

#[test]
fn an_empty_status_neither_drifts_a_node_nor_clears_its_mark() {
    let unresolved = with_class(current(), |class| class["status"] = json!({}));
    assert_eq!(verdict(&unresolved), DriftStatus::Current);
    assert_eq!(verdict(&unresolved.clone().with(marked_for("AMIDrift", stamped()))), DriftStatus::Unknown);
    assert_eq!(verdict(&unresolved.with(marked_for("NodePoolDrifted", stamped()))), DriftStatus::Current);
}
