//! The records that release 0.1 stored, as it left them in the middle of a roll and a launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::labels::annotations;
use joiner_api::{CapacityType, Shortage, hash};
use joiner_cloud::{TypeSettings, ZonePrices, bundled_types, instance_type};
use joiner_cluster::{Resource, survey};
use joiner_planner::catalog::TypeTable;
use joiner_planner::disruption::drift::{Drift, DriftStatus, judge};
use joiner_planner::lifecycle::{self, Facts, Policy, planned_by};
use joiner_planner::model::{Phase, Ticket, unresolved_launches};
use joiner_planner::schedule::{self, Inputs, Options};
use joiner_planner::{Catalog, Snapshot};
use serde_json::Value;

use crate::rig::{pass, with_pools};

/// One object a line. They are never made anew: a later release adds a file of its own.
const RECORDS: &str = include_str!("records/0.1.jsonl");

fn records(kind: &str) -> impl Iterator<Item = Value> {
    RECORDS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(move |it| it["kind"] == kind)
}

/// The cluster, what it can buy, and when it was recorded.
fn stored() -> (Snapshot, Catalog, Timestamp) {
    let mut cluster = Snapshot::default();
    let of_joiner = [Resource::NodeClasses, Resource::Pools, Resource::Claims];
    for resource in of_joiner.into_iter().chain([Resource::Nodes, Resource::DaemonSets, Resource::Pods]) {
        records(resource.kind()).for_each(|it| survey::put(&mut cluster, resource, &it.to_string()).unwrap());
    }
    let zones = ["us-east-1a", "us-east-1b", "us-east-1c"];
    let zones = zones.map(|zone| ZonePrices { zone: zone.into(), on_demand: Some(0.1), spot: Some(0.05) });
    let sold = bundled_types().into_iter().filter(|facts| ["m6g.large", "m6g.xlarge"].contains(&facts.name.as_str()));
    let types =
        sold.map(|facts| instance_type(&facts, &zones, &cluster.node_classes["default"], &TypeSettings::default()));
    let tables = BTreeMap::from([("default".into(), Arc::new(TypeTable::new(types.collect())))]);
    let catalog = Catalog::new(&cluster, &tables, false);
    let now = cluster.claims().values().map(|claim| claim.created()).max().unwrap();
    (cluster, catalog, now)
}

#[test]
fn every_record_opens_whole() {
    let (cluster, ..) = stored();
    assert_eq!((cluster.pools.len(), cluster.claims().len(), cluster.nodes().len()), (5, 11, 8));
    for claim in cluster.claims().values() {
        assert!(Ticket::of(claim).is_some() && planned_by(claim).is_some(), "{}", claim.name);
        assert_eq!(claim.command.is_some(), claim.pool == "rolling", "{}", claim.name);
        let is_known = claim.seats.keys().all(|&class| cluster.pod_class(class).is_some());
        assert!(claim.seats.len() == 1 && is_known, "the pods of {} have another class now", claim.name);
    }
    let old = cluster.claims().values().find_map(|claim| claim.leaving_by().map(|command| (claim, command)));
    let (old, command) = old.unwrap();
    assert_eq!((command.phase, command.moves.len()), (Phase::Committed, 1));
    assert_eq!(cluster.claims()[&command.replacements[0]].replaces, std::slice::from_ref(&old.name));
    assert!(!unresolved_launches(&cluster).is_empty());
}

#[test]
fn nothing_drifts_but_the_node_that_had() {
    let (cluster, catalog, now) = stored();
    let class = &cluster.node_classes["default"];
    for claim in cluster.claims().values().filter(|claim| claim.is_launched()) {
        let expected =
            if claim.leaving_by().is_some() { DriftStatus::Drifted(Drift::Template) } else { DriftStatus::Current };
        assert_eq!(judge(&cluster, &catalog, claim, None, now), expected, "{}", claim.name);
        assert_eq!(claim.annotation(annotations::CLASS_HASH), Some(hash::class_hash(&class.spec).as_str()));
        let next = lifecycle::next(&cluster, claim, &Facts::default(), Policy::default(), now);
        assert!(!claim.is_initialized() || next.step.is_none(), "{}: {next:?}", claim.name);
    }
}

#[test]
fn pods_that_have_a_claim_get_no_second_one() {
    let (cluster, catalog, now) = stored();
    let plan =
        schedule::plan(Inputs { cluster: &cluster, catalog: &catalog, options: Options::default(), now }, &|_| true);
    assert_eq!((plan.launches.len(), plan.unplaced.len(), plan.placements.len()), (0, 0, 2));
}

#[test]
fn old_replicas_are_heard_and_keep_their_pools_until_they_fall_silent() {
    with_pools(0, async |rig| {
        records("NodePool").for_each(|pool| rig.create("nodepools", pool));
        records("Lease").for_each(|lease| rig.create("leases", lease));
        let new = rig.start("new");
        pass(5, [&new]).await;
        let notes = records("Lease").map(|lease| lease["metadata"]["annotations"]["joiner.sh/facts"].clone());
        let facts: Value = notes.filter_map(|text| serde_json::from_str(text.as_str()?).ok()).next().unwrap();
        let shortage: Shortage = serde_json::from_value(facts[0][0]["shortage"].clone()).unwrap();
        assert_eq!(shortage.capacity_type, Some(CapacityType::Spot));
        assert_eq!(new.monitor.stock.catalog().shortages, [shortage].into_iter().collect());
        assert!(new.monitor.ownership.owned_pools().is_empty());
        pass(25, [&new]).await;
        assert_eq!(new.monitor.ownership.owned_pools().len(), 5);
    });
}
