//! Reservations, placement groups, zonal shifts, young images and reclaimed spot, from the class to the Node.

use joiner_api::labels::{self, CAPACITY_TYPE, PLACEMENT_GROUP_PARTITION, RESERVATION_ID, ZONE};
use joiner_cloud::simulated::Mishap;
use serde_json::{Value, json};

use crate::sim::manifests;
use crate::stage::{Stage, with_budget};

fn edit_class(stage: &Stage, patch: Value) {
    stage.patch("ec2nodeclasses", &stage.list("ec2nodeclasses")[0], patch);
}

fn allow(stage: &Stage, capacity_types: &[&str]) {
    let requirement = json!({"key": CAPACITY_TYPE, "operator": "In", "values": capacity_types});
    stage.edit_pool(json!({"template": {"spec": {"requirements": [requirement]}}}));
}

/// A label's value on each Node, sorted, and empty where there is none.
fn on_nodes(stage: &Stage, key: &str) -> Vec<String> {
    let nodes = stage.list("nodes");
    let mut values: Vec<_> =
        nodes.iter().map(|it| it["metadata"]["labels"][key].as_str().unwrap_or_default().to_owned()).collect();
    values.sort();
    values
}

async fn reserve(stage: &mut Stage<'_>, booking: &str) {
    stage.rig.cloud.set_reservations(vec![booking.parse().unwrap()]);
    edit_class(stage, json!({"spec": {"capacityReservationSelectorTerms": [{"id": "cr-1"}]}}));
    allow(stage, &["reserved", "on-demand"]);
    stage.pass(5).await;
}

fn has_drifted(stage: &Stage) -> bool {
    stage.list("nodeclaims").iter().any(|claim| claim.is("Drifted"))
}

#[test]
fn a_reservation_is_filled_first_and_no_claim_is_wasted_on_it_once_it_is_full() {
    with_budget(0, async |stage| {
        reserve(stage, "cr-1:m5.xlarge:us-east-1b:2").await;
        stage.deploy("web", 1).await;
        stage.rig.create("replicasets", {
            let mut pod = manifests::pod("big", 3500);
            pod["spec"]["affinity"] = manifests::one_per_node("big");
            manifests::replica_set("big", 2, pod)
        });
        stage.pass(20).await;
        assert_eq!(on_nodes(stage, RESERVATION_ID), ["", "cr-1", "cr-1"]);
        assert_eq!(on_nodes(stage, labels::RESERVATION_TYPE), ["", "default", "default"]);
        assert_eq!(stage.claims_created(), 3);
    });
}

#[test]
fn a_node_moves_into_a_new_reservation() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        reserve(stage, "cr-1:m5.large:us-east-1b:1").await;
        stage.until(900, "it is replaced", |stage| on_nodes(stage, CAPACITY_TYPE) == ["reserved"]).await;
        stage.pass(600).await;
        assert_eq!(stage.claims_created(), 2);
    });
}

#[test]
fn a_node_outlives_its_reservation_as_an_on_demand_one_and_does_not_drift() {
    with_budget(0, async |stage| {
        reserve(stage, "cr-1:m5.large:us-east-1b:1").await;
        stage.deploy("web", 1).await;
        stage.pass(90).await;
        assert_eq!(on_nodes(stage, CAPACITY_TYPE), ["reserved"]);
        stage.rig.cloud.set_reservations(Vec::new());
        for _ in 0..120 {
            stage.pass(1).await;
            assert!(!has_drifted(stage));
        }
        assert_eq!([on_nodes(stage, CAPACITY_TYPE), on_nodes(stage, RESERVATION_ID)], [["on-demand"], [""]]);
        assert_eq!(stage.list("nodeclaims")[0]["metadata"]["labels"][CAPACITY_TYPE], "on-demand");
        assert!(stage.has_event("CapacityReservationEnded", "cr-1"));
    });
}

#[test]
fn a_node_drifts_when_its_class_selects_another_reservation() {
    with_budget(0, async |stage| {
        reserve(stage, "cr-1:m5.large:us-east-1b:1").await;
        stage.deploy("web", 1).await;
        let both = ["cr-1:m5.large:us-east-1b:1", "cr-2:m5.large:us-east-1a:1"];
        stage.rig.cloud.set_reservations(both.map(|text| text.parse().unwrap()).into());
        edit_class(stage, json!({"spec": {"capacityReservationSelectorTerms": [{"id": "cr-2"}]}}));
        stage.until(400, "it drifts", has_drifted).await;
    });
}

#[test]
fn a_capacity_block_is_drained_forty_minutes_before_its_end_whatever_the_budget() {
    with_budget(0, async |stage| {
        let end = stage.process.monitor.kube.now() + jiff::SignedDuration::from_mins(43);
        reserve(stage, &format!("cr-1:m5.large:us-east-1b:2:block-until-{end}")).await;
        stage.deploy("web", 1).await;
        stage.pass(150).await;
        assert_eq!(on_nodes(stage, labels::RESERVATION_TYPE), ["capacity-block"]);
        stage.until(120, "it is replaced", |stage| on_nodes(stage, CAPACITY_TYPE) == ["on-demand"]).await;
        assert_eq!(stage.list("ec2nodeclasses")[0]["status"]["capacityReservations"][0]["state"], "expiring");
        assert!(stage.has_event("CapacityBlockEnding", "cr-1"));
        assert_eq!(stage.claims_created(), 2);
    });
}

#[test]
fn a_reservation_that_is_being_taken_back_gets_no_replacement() {
    with_budget(0, async |stage| {
        reserve(stage, "cr-1:m5.large:us-east-1b:2:interruptible").await;
        stage.deploy("web", 1).await;
        assert_eq!(on_nodes(stage, labels::RESERVATION_INTERRUPTIBLE), ["true"]);
        stage.rig.cloud.inflict(stage.list("nodes")[0].name(), Mishap::ReservationInterruption);
        stage.until(60, "it is replaced", |stage| on_nodes(stage, CAPACITY_TYPE) == ["on-demand"]).await;
    });
}

#[test]
fn nodes_get_the_partition_that_a_pod_names_or_else_learn_the_one_that_the_cloud_chose() {
    with_budget(0, async |stage| {
        edit_class(stage, json!({"spec": {"placementGroupSelector": {"name": "partitioned"}}}));
        stage.pass(5).await;
        stage.deploy("web", 2).await;
        let mut pod = manifests::pod("db", 100);
        pod["spec"]["nodeSelector"] = json!({PLACEMENT_GROUP_PARTITION: "3"});
        stage.rig.create("replicasets", manifests::replica_set("db", 1, pod));
        stage
            .until(60, "all are labelled", |stage| on_nodes(stage, PLACEMENT_GROUP_PARTITION) == ["1", "2", "3"])
            .await;
        assert!(on_nodes(stage, labels::PLACEMENT_GROUP_ID).iter().all(|id| id.starts_with("pg-")));
        assert!(!has_drifted(stage));
    });
}

#[test]
fn a_spread_group_that_is_full_in_one_zone_grows_in_the_next() {
    with_budget(0, async |stage| {
        edit_class(stage, json!({"spec": {"placementGroupSelector": {"name": "spread"}}}));
        stage.pass(5).await;
        stage.deploy("web", 16).await;
        let zones = on_nodes(stage, ZONE);
        assert!(zones.len() == 16 && zones.chunk_by(|a, b| a == b).all(|zone| zone.len() <= 7), "{zones:?}");
    });
}

#[test]
fn nothing_is_launched_in_a_shifted_zone_even_just_after_a_restart() {
    with_budget(0, async |stage| {
        stage.rig.cloud.set_shifted_zones(vec!["us-east-1a".into(), "us-east-1b".into()]);
        stage.restart();
        stage.deploy("web", 2).await;
        assert_eq!(on_nodes(stage, ZONE), ["us-east-1c"; 2]);
        stage.until(60, "an event", |stage| stage.has_event("ZonalShiftActive", "us-east-1a")).await;
        stage.rig.cloud.set_shifted_zones(Vec::new());
        stage.until(60, "an event", |stage| stage.has_event("ZonalShiftCleared", "us-east-1b")).await;
    });
}

#[test]
fn a_new_image_drifts_nodes_only_once_it_is_old_enough() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        edit_class(stage, json!({"metadata": {"annotations": {"joiner.sh/image-min-age": "a week"}}}));
        stage.until(5, "an event", |stage| stage.has_event("InvalidAnnotation", "image-min-age")).await;
        edit_class(stage, json!({"metadata": {"annotations": {"joiner.sh/image-min-age": "5m"}}}));
        stage.pass(1).await;
        stage.rig.cloud.set_image_release(Some("v2"));
        stage.pass(290).await;
        assert!(!has_drifted(stage) && stage.has_event("ImageSoaking", "joiner.sh/image-min-age holds"));
        stage.until(90, "it drifts", has_drifted).await;
        assert!(stage.has_event("SelectionChanged", "status.amis"));
    });
}

#[test]
fn every_replica_remembers_reclaimed_spot_for_an_hour() {
    with_budget(0, async |stage| {
        let other = stage.rig.start("r1");
        allow(stage, &["spot"]);
        let annotations = json!({"metadata": {"annotations": {"joiner.sh/spot-avoid-reclaimed": "true"}}});
        stage.patch("nodepools", &stage.list("nodepools")[0], annotations);
        stage.deploy("web", 1).await;
        let first = stage.rig.cloud.instances().remove(0);
        stage.rig.cloud.inflict(&first.id, Mishap::SpotInterruption);
        // The shortage is over by then.
        stage.pass(300).await;
        let remembering =
            |stage: &Stage| [&stage.process, &other].map(|it| !it.monitor.stock.catalog().reclaims.is_empty());
        assert_eq!(remembering(stage), [true; 2]);
        stage.deploy("more", 3).await;
        let alike = |it: &&joiner_cloud::Instance| (&it.instance_type, &it.zone) == (&first.instance_type, &first.zone);
        assert_eq!(stage.rig.cloud.instances().iter().filter(alike).count(), 1);
        assert!(stage.has_event("SpotSteered", &format!("{} in {}", first.instance_type, first.zone)));
        stage.pass(3400).await;
        assert_eq!(remembering(stage), [false; 2]);
    });
}
