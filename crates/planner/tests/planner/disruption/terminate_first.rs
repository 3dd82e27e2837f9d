//! Nodes that hold the only place for their successor.

use joiner_planner::decide::{Forecast, Settings};
use joiner_planner::disruption::Why;
use joiner_planner::model::{Action, Gates};

use super::*;

const BOTH: Gates = Gates { repair: true, reboot: false, terminate_first_drift: true, terminate_first_repair: true };

fn worn(name: &str) -> NodeBuilder {
    node(name).drifted().fault("KernelReady", "", ago(1800))
}

/// Node `a` and its pod, in a reservation with so many free places.
fn reserved(pool: PoolBuilder, free: u32, gates: Gates) -> Cluster {
    let mut cluster = cluster_selling([instance_type("m.4", 4, 16, 0.2).reservation("cr-1", "a", free)]).with(pool);
    cluster.snapshot.gates = gates;
    cluster.with(worn("a").capacity_type("reserved")).with(pod("web").cpu("3").on("a"))
}

fn reserved_only() -> PoolBuilder {
    pool("default").capacity_types(&["reserved"])
}

/// For drift and for repair.
fn actions(cluster: &Cluster) -> [Option<Action>; 2] {
    [Reason::Drifted, Reason::Unhealthy].map(|reason| round(cluster, reason).proposals.first().map(|it| it.action))
}

#[test]
fn each_gate_lets_its_own_reason_terminate_first_and_the_annotation_is_for_the_drift_of_static_pools() {
    let (first, neither) = (Some(Action::TerminateFirst), Gates { repair: true, ..Gates::default() });
    for (gates, annotation, expected) in [
        (neither, "false", [None, None]),
        (neither, "true", [first, None]),
        (Gates { terminate_first_drift: true, ..neither }, "false", [first, None]),
        (Gates { terminate_first_repair: true, ..neither }, "false", [None, first]),
    ] {
        let pool = tuned(&[("drift-terminate-first", annotation)]).capacity_types(&["reserved"]);
        let of_dynamic = if annotation == "true" { [None; 2] } else { expected };
        assert_eq!(actions(&reserved(pool.clone(), 0, gates)), of_dynamic, "{gates:?}");
        assert_eq!(actions(&reserved(pool.replicas(1).limit("nodes", "1"), 0, gates)), expected, "static, {gates:?}");
    }
}

#[test]
fn a_replacement_comes_first_wherever_one_can() {
    let fallback = reserved(reserved_only().weight(10), 0, BOTH).with(pool("spare"));
    let roomy = reserved(pool("default").replicas(1).limit("nodes", "2"), 0, BOTH);
    for cluster in [reserved(reserved_only(), 1, BOTH), fallback, roomy] {
        assert_eq!(actions(&cluster), [Some(Action::Remove); 2]);
    }
}

#[test]
fn a_node_stays_if_its_own_place_would_not_serve_its_pods() {
    let tainted = reserved(reserved_only(), 0, BOTH).with(reserved_only().taint("new:NoSchedule"));
    assert_eq!(actions(&tainted), [None; 2]);
    let elsewhere = reserved_only().zones(&["b"]).replicas(1).limit("nodes", "1");
    assert_eq!(blocker(&reserved(elsewhere, 0, BOTH), "a", Reason::Drifted), Some(Blocker::NothingToLaunch));
}

#[test]
fn a_drain_that_a_pdb_would_hold_for_ever_does_not_begin() {
    let cluster = reserved(reserved_only(), 0, BOTH).with(pod("db").cpu("100m").on("a").replicas(2)).with(pdb("db", 1));
    assert_eq!(actions(&cluster), [None, Some(Action::TerminateFirst)], "a repair's drain has a deadline");
    assert!(matches!(round(&cluster, Reason::Drifted).stays[0].1, Why::Blocked(Blocker::PdbOutlastsNode { .. })));
}

#[test]
fn a_node_waits_for_the_spare_place_that_another_is_about_to_hand_on() {
    let other = marked("b", &command(Reason::Drifted, &["new"])).capacity_type("reserved");
    assert_eq!(actions(&reserved(reserved_only(), 0, BOTH).with(other)), [None; 2]);
}

#[test]
fn a_forecast_buys_the_successor_in_the_freed_place() {
    let cluster = reserved(reserved_only(), 0, BOTH);
    let (settings, catalog) = (Settings::default(), cluster.catalog());
    let forecast = Forecast::settled(&settings, &cluster.snapshot, &catalog, NOW, || false);
    assert_eq!((forecast.steps.len(), forecast.bought.len(), forecast.unplaced.len()), (1, 1, 0));
}
