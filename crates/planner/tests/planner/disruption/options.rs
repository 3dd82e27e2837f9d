//! The opt-in rules that keep a node or drift it.

use std::collections::BTreeSet;

use joiner_api::labels::annotations;
use joiner_planner::disruption::drift::{Drift, DriftStatus, expires_gently, judge};

use super::*;

const DAY: i64 = 86_400;

fn verdict(cluster: &Cluster) -> DriftStatus {
    judge(&cluster.snapshot, &cluster.catalog(), &cluster.claim("a"), None, NOW)
}

#[test]
fn nodes_born_together_expire_apart_and_never_late() {
    let times = |jitter| {
        let pool = tuned(&[("expire-after", "10d"), ("expire-jitter", jitter)]);
        let cluster =
            cluster().with(pool).with(nodes(50).into_iter().map(|node| node.created(NOW)).collect::<Vec<_>>());
        let expiry = |claim| expires_gently(claim, &cluster.snapshot.pools["default"]).unwrap();
        cluster.snapshot.claims().values().map(|claim| expiry(claim)).collect::<BTreeSet<_>>()
    };
    for (jitter, days) in [("10%", 1), ("48h", 2), ("100%", 5), ("30d", 5)] {
        let times = times(jitter);
        let (first, last) = (*times.first().unwrap(), *times.last().unwrap());
        assert!(times.len() > 45 && first >= ago((days - 10) * DAY) && last <= ago(-10 * DAY), "{jitter}");
        assert!(last.duration_since(first).as_secs() > days * DAY * 3 / 4, "{jitter}");
    }
    assert_eq!(times("0%"), BTreeSet::from([ago(-10 * DAY)]));
}

#[test]
fn an_expired_node_drifts_until_the_annotation_goes() {
    let gentle = tuned(&[("expire-after", "1h"), ("expire-jitter", "0s")]);
    let aged = |pool, seconds| cluster().with(pool).with(node("a").created(ago(seconds)));
    assert_eq!(verdict(&aged(gentle.clone(), 3599)), DriftStatus::Current);
    assert_eq!(verdict(&aged(gentle.clone(), 3600)), DriftStatus::Drifted(Drift::Expired { at: NOW }));
    assert_eq!(verdict(&aged(pool("default"), 3600)), DriftStatus::Current);
    assert_eq!(gentle.build().hash, pool("default").build().hash);
}

#[test]
fn a_minimum_age_holds_back_consolidation_but_not_drift() {
    let aged = |seconds| {
        cluster().with(tuned(&[("consolidate-min-age", "2h")])).with(node("a").created(ago(seconds)).drifted())
    };
    let young = Some(Blocker::UnderAge { until: ago(-200) });
    assert_eq!(blocker(&aged(7000), "a", Reason::Empty), young);
    assert_eq!(blocker(&aged(7000).with(pod("web").on("a")), "a", Reason::Underutilized), young);
    assert_eq!(leaving(&aged(7000), Reason::Drifted), ["a"]);
    assert_eq!(leaving(&aged(7200), Reason::Empty), ["a"]);
}

#[test]
fn advice_drifts_a_node_only_on_request_and_then_it_goes_first() {
    let advised = node("a").annotate_claim(annotations::REBALANCE_ADVISED, "2025-01-15T11:59:00Z");
    assert_eq!(verdict(&cluster().with(pool("default")).with(advised.clone())), DriftStatus::Current);
    let pool = tuned(&[("spot-replace-on-advice", "true")]).budget("1");
    let cluster = cluster().with(pool).with(advised.drifted()).with(pod("web").on("a")).with(node("empty").drifted());
    assert_eq!(verdict(&cluster), DriftStatus::Drifted(Drift::RebalanceAdvised));
    assert_eq!(leaving(&cluster, Reason::Drifted), ["a"]);
}

fn full_static_pool(annotations: &[(&str, &str)]) -> Cluster {
    let pool = tuned(annotations).replicas(3).limit("nodes", "3").budget("1");
    cluster().with(pool).with(nodes(3).into_iter().map(NodeBuilder::drifted).collect::<Vec<_>>())
}

#[test]
fn a_static_pool_at_its_limit_terminates_first_only_on_request() {
    assert_eq!(blocker(&full_static_pool(&[]), "n0", Reason::Drifted), Some(Blocker::AtNodeLimit));
    let rolling = full_static_pool(&[("drift-terminate-first", "true")]);
    assert_eq!(leaving(&rolling, Reason::Drifted), ["n0"]);
    let crowded = rolling.with(drifted_for("DaemonSetDrift", node("n0")));
    assert_eq!(blocker(&crowded, "n0", Reason::Drifted), Some(Blocker::AtNodeLimitForDaemonSet));
}

#[test]
fn a_node_does_not_terminate_first_when_another_pool_could_take_its_place() {
    let under =
        |max| full_static_pool(&[("drift-terminate-first", "true"), ("limit-group", "g"), ("limit-group-max", max)]);
    assert!(matches!(blocker(&under("nodes=3"), "n0", Reason::Drifted), Some(Blocker::AtSharedLimit { .. })));
    assert_eq!(leaving(&under("nodes=4"), Reason::Drifted), ["n0"]);
}

#[test]
fn a_node_that_terminated_first_holds_its_place_until_its_successor_is_ready() {
    let mut gone = full_static_pool(&[("drift-terminate-first", "true")]);
    let terminating = gone.clone().with(node("n0").deleting().claim_condition("InstanceTerminating", "True", ago(1)));
    gone.snapshot.remove_claim("n0");
    let starting = gone.clone().with(node("new").stage(Stage::Registered));
    for cluster in [&terminating, &gone, &starting] {
        assert_eq!(leaving(cluster, Reason::Drifted), [""; 0]);
    }
    assert_eq!(leaving(&gone.with(node("new")), Reason::Drifted), ["n1"]);
}
