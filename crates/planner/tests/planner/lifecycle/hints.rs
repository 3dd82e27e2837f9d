use std::collections::BTreeSet;
use std::time::Duration;

use joiner_api::labels::{ZONE, annotations};
use joiner_planner::lifecycle::{HintRound, awaits_siblings, hint_lifetime, hints, is_contested, opens_last};

use super::*;

fn seating(claim: NodeBuilder, seats: &[(&PodBuilder, u32)]) -> NodeBuilder {
    let seats: BTreeMap<_, _> = seats.iter().map(|(pod, count)| (pod.build().class.id, count)).collect();
    claim.annotate_claim(annotations::POD_CLASSES, &json!(seats).to_string())
}

fn closed(name: &str) -> NodeBuilder {
    node(name).stage(Stage::Registered).claim_condition("Registered", "Unknown", ago(5))
}

/// As `pod>node`.
fn hinted(cluster: &Cluster, claims: &[&str]) -> Vec<String> {
    let claims: Vec<_> = claims.iter().map(|name| cluster.claim(name)).collect();
    hints(&cluster.snapshot, &claims).iter().map(|hint| format!("{}>{}", hint.pod.key.name, hint.node)).collect()
}

#[test]
fn each_free_seat_gets_one_pending_pod_of_its_class_largest_first() {
    let (small, big) = (pod("small").cpu("1"), pod("big").cpu("2"));
    let cluster = cluster()
        .with(seating(closed("a"), &[(&small, 2)]))
        .with(seating(closed("b"), &[(&big, 2)]))
        .with(vec![small.clone().named("s1"), small.clone().named("s2"), small.named("s3").nominated_for("a")])
        .with(vec![big.clone(), big.named("preempting").nominated_for("elsewhere"), pod("other")]);
    assert_eq!(hinted(&cluster, &["a", "b"]), ["big>node-b", "s2>node-a"]);
}

#[test]
fn a_seat_that_other_pods_have_taken_gets_no_hint() {
    let web = pod("web").cpu("3");
    let open = cluster().with(seating(node("a").of_type("m.4"), &[(&web, 1)])).with(web);
    assert_eq!(hinted(&open, &["a"]).len(), 1);
    for intruder in [pod("api").cpu("2").on("a"), pod("api").cpu("2").nominated_for("a")] {
        assert_eq!(hinted(&open.clone().with(intruder), &["a"]), [""; 0]);
    }
}

#[test]
fn two_pools_that_open_together_pick_different_pods() {
    let web = pod("web");
    let claims = vec![seating(closed("a").in_pool("x"), &[(&web, 2)]), seating(closed("b").in_pool("y"), &[(&web, 3)])];
    let cluster = cluster().with(claims).with(web.replicas(5));
    let all = [hinted(&cluster, &["a"]), hinted(&cluster, &["b"])].concat();
    assert_eq!(all.iter().map(|hint| hint.split('>').next()).collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn a_pod_is_not_sent_away_from_its_volume() {
    let db = pod("db");
    let cluster = cluster()
        .with(seating(closed("a").zone("b"), &[(&db, 2)]))
        .with(vec![volume("near").zone("b"), volume("far").zone("c")])
        .with(vec![db.clone().named("db-0").mount("near"), db.named("db-1").mount("far")]);
    assert_eq!(hinted(&cluster, &["a"]), ["db-0>node-a"]);
}

#[test]
fn a_pod_that_claims_a_device_gets_no_hint() {
    let user = pod("user").spec(json!({ "resourceClaims": [{ "name": "link", "resourceClaimName": "link" }] }));
    let mut cluster = cluster().with(seating(closed("a"), &[(&user, 1)])).with(user);
    cluster.snapshot.devices.enabled = true;
    assert!(hinted(&cluster, &["a"]).is_empty());
}

#[test]
fn pods_whose_hints_would_break_their_own_spread_get_none() {
    let web = pod("web").spread(spread(ZONE, "web"));
    let hints_for = |seats| {
        let cluster = cluster().with(seating(closed("a"), &[(&web, seats)])).with(web.clone().replicas(6));
        hinted(&cluster, &["a"]).len()
    };
    assert_eq!([1, 2].map(hints_for), [1, 0]);
}

#[test]
fn seats_are_contested_only_if_pods_of_another_kind_could_take_them() {
    let web = pod("web").select("team", "a");
    let start = cluster().with(seating(closed("a"), &[(&web, 2)])).with(web.clone().replicas(5));
    let beside = |other: PodBuilder| {
        let cluster = start.clone().with(other);
        is_contested(&cluster.snapshot, &cluster.claim("a"))
    };
    assert!(!beside(web.named("one-more")));
    assert!(!beside(pod("api").select("team", "b")));
    assert!(!beside(pod("api").on("a")));
    assert!(beside(pod("api")));
}

fn booting(age: i64) -> NodeBuilder {
    let sent = planned("b", "1").annotate_claim(annotations::LAUNCH, r#"{"id":"x","count":1,"ordinal":0,"epoch":1}"#);
    seating(sent.created(ago(age)), &[(&pod("web"), 1)])
}

#[test]
fn nodes_open_after_a_round_with_little_to_do_or_when_time_is_up() {
    let cluster = cluster().with(closed("a"));
    let goes_on = |(seconds, hints, newcomers)| {
        let round = HintRound { waited: Duration::from_secs(seconds), hints, newcomers };
        round.needs_another(&cluster.snapshot, &[cluster.claim("a")])
    };
    assert_eq!([(0, 3, 0), (3, 100, 0), (3, 0, 1), (8, 100, 1)].map(goes_on), [false, true, true, false]);
}

#[test]
fn a_node_with_many_seats_that_no_hint_holds_opens_last_but_not_much_later() {
    let waits = |web: &PodBuilder, seats: u32, ready_for: i64, other: Stage| {
        let own =
            seating(closed("a").created(ago(60)).node_condition("Ready", "True", ago(ready_for)), &[(web, seats)]);
        let other = seating(node("b").stage(other).created(ago(55)), &[(&pod("api"), 1)]);
        let cluster = cluster().with(vec![own, other]).with(web.clone().replicas(9));
        opens_last(&cluster.snapshot, &cluster.claim("a"), NOW)
    };
    let (plain, web) = (pod("web"), pod("web").spread(spread(ZONE, "web")));
    assert!(waits(&web, 9, 30, Stage::Launched));
    assert!(!waits(&plain, 9, 30, Stage::Launched) && !waits(&web, 2, 30, Stage::Launched));
    assert!(!waits(&web, 9, 45, Stage::Launched) && !waits(&web, 9, 30, Stage::Initialized));
}

#[test]
fn a_node_that_is_not_ready_yet_is_cordoned_so_that_its_hints_can_be_written_when_it_opens() {
    let is_cordoned = |machine: NodeBuilder, unhinted| {
        let seated =
            seating(machine.taint("karpenter.sh/unregistered:NoExecute"), &[(&pod("web"), 1), (&pod("api"), 1)]);
        let mut cluster = cluster().with(seated.created(ago(20)));
        cluster.snapshot.unhinted = unhinted;
        matches!(step(&cluster), Some(Step::Register(registration)) if registration.cordon)
    };
    assert!(is_cordoned(closed("a").not_ready(), false));
    assert!(!is_cordoned(closed("a"), false) && !is_cordoned(closed("a").not_ready(), true));
}

#[test]
fn a_node_waits_only_for_those_planned_with_it() {
    let waits = |sibling| {
        let cluster = cluster().with(closed("a").created(ago(40))).with(sibling);
        awaits_siblings(&cluster.snapshot, &cluster.claim("a"))
    };
    assert!(waits(booting(41)) && !waits(booting(5)));
}

#[test]
fn every_hint_of_ours_goes_stale_and_a_preemption_does_not() {
    let web = pod("web").spec(json!({ "priority": 10 }));
    let lifetime = |cluster: Cluster| {
        let cluster = cluster.with(web.clone().nominated_for("a"));
        hint_lifetime(&cluster.snapshot, &cluster.pod("web")).map(|lifetime| lifetime.as_secs())
    };
    let with = |claim| cluster().with(seating(claim, &[(&web, 1)]));
    assert_eq!(
        [cluster(), with(node("a").deleting()), with(node("a")), with(closed("a"))].map(lifetime),
        [2, 2, 30, 120].map(Some)
    );
    assert_eq!(lifetime(with(node("a")).with(pod("victim").on("a").terminating())), None);
    assert_eq!(lifetime(cluster().with(node("a"))), None);
}

#[test]
fn a_seat_that_a_bound_pod_has_taken_is_not_hinted_again() {
    let web = pod("web");
    let cluster = cluster().with(seating(node("a"), &[(&web, 2)])).with(web.clone().named("bound").on("a"));
    assert_eq!(hinted(&cluster.with(web.replicas(3)), &["a"]).len(), 1);
}
