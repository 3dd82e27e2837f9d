//! The checker catches wrong plans, and lets right ones be.

use std::collections::BTreeSet;

use joiner_api::labels::{ARCH, HOSTNAME, INSTANCE_TYPE, ZONE};
use joiner_planner::check::{self, Rule, Violation};
use joiner_planner::model::Key;
use joiner_planner::relocate::Proposal;
use joiner_planner::schedule::{Placement, Plan};
use serde_json::json;

use crate::fixtures::*;

fn rules(violations: &[Violation]) -> Vec<Rule> {
    violations.iter().map(|violation| violation.rule).collect::<BTreeSet<_>>().into_iter().collect()
}

fn broken(cluster: &Cluster, plan: &Plan) -> Vec<Rule> {
    rules(&check::plan(cluster.inputs(&cluster.catalog()), plan))
}

/// Judges a plan that binds each pod to an existing host, in the order given.
fn binding(cluster: &Cluster, pairs: &[(&str, &str)]) -> Vec<Rule> {
    let place = |(pod, host): &(&str, &str)| Placement { pod: cluster.pod(pod), host: (*host).into() };
    let (placements, order) = pairs.iter().map(|pair| (place(pair), Key::new(NAMESPACE, pair.0))).unzip();
    broken(cluster, &Plan { launches: Vec::new(), placements, unplaced: Vec::new(), order, ..Plan::default() })
}

fn three_zones() -> Cluster {
    cluster().with(pool("default")).with(ZONES.map(|zone| node(zone).zone(zone)).to_vec())
}

/// A good plan for the pod `p`, whose claim is open to every zone and type, and the cluster that it is for.
fn open_launch() -> (Cluster, Plan) {
    let cluster = cluster_selling(assorted_types()).with(pool("default")).with(pod("p"));
    let plan = cluster.plan().plan;
    (cluster, plan)
}

/// Judges that launch as if it had been made for another pod.
fn launched_for(surroundings: impl Part, pod: PodBuilder) -> Vec<Rule> {
    let (cluster, mut plan) = open_launch();
    let cluster = cluster.with(surroundings).with(pod);
    plan.launches[0].pods = vec![cluster.pod("p")];
    broken(&cluster, &plan)
}

#[test]
fn every_waiting_pod_is_answered_exactly_once() {
    let cluster = three_zones().with(pod("p")).with(pod("running").on("a"));
    assert_eq!(binding(&cluster, &[("p", "a")]), []);
    assert_eq!(binding(&cluster, &[]), [Rule::Accounting]);
    assert_eq!(binding(&cluster, &[("p", "a"), ("p", "b")]), [Rule::Accounting]);
    assert_eq!(binding(&cluster, &[("p", "a"), ("running", "b")]), [Rule::Accounting]);
    assert_eq!(binding(&cluster.with(node("a").deleting()), &[("p", "b")]), [Rule::Accounting]);
}

#[test]
fn every_placed_pod_is_in_the_order() {
    let (cluster, mut plan) = open_launch();
    plan.order.clear();
    assert_eq!(broken(&cluster, &plan), [Rule::Accounting]);
}

#[test]
fn a_host_must_exist_and_stay() {
    let cluster = three_zones().with(node("a").deleting()).with(pod("p"));
    assert_eq!(binding(&cluster, &[("p", "a")]), [Rule::Host]);
    assert_eq!(binding(&cluster, &[("p", "nowhere")]), [Rule::Host]);
}

#[test]
fn a_nodes_own_rules_are_each_enforced() {
    let cluster = three_zones().with(node("a").taint("x:NoSchedule")).with(attach_limit("b", 1));
    let cluster = cluster.with(pod("old").host_port(80).mount("used").on("b"));
    let cluster = cluster.with(vec![volume("used"), volume("v"), volume("far").zone("c")]);
    let cases = [
        (pod("p").cpu("3001m"), "b", Rule::Resources),
        (pod("p"), "a", Rule::Taints),
        (pod("p").select(ZONE, "c"), "b", Rule::NodeAffinity),
        (pod("p").host_port(80), "b", Rule::HostPorts),
        (pod("p").mount("v"), "b", Rule::AttachLimit),
    ];
    for (pod, host, rule) in cases {
        let cluster = cluster.clone().with(pod);
        assert_eq!((binding(&cluster, &[("p", host)]), binding(&cluster, &[("p", "c")])), (vec![rule], vec![]));
    }
    assert_eq!(binding(&cluster.with(pod("p").mount("far")), &[("p", "b")]), [Rule::Volumes, Rule::AttachLimit]);
}

#[test]
fn room_is_held_for_daemons_and_nominated_pods() {
    let cluster = three_zones().with(pod("p").cpu("4"));
    assert_eq!(binding(&cluster.clone().with(daemon_set(pod("agent"))), &[("p", "a")]), [Rule::Resources]);
    assert_eq!(binding(&cluster.with(pod("q").nominated_for("a")), &[("p", "a")]), [Rule::Resources]);
}

#[test]
fn a_spread_is_judged_in_the_order_of_binding() {
    let cluster = three_zones().with(pod("p").spread(spread(ZONE, "p")).replicas(4));
    assert_eq!(binding(&cluster, &[("p-0", "a"), ("p-1", "b"), ("p-2", "c"), ("p-3", "a")]), []);
    assert_eq!(binding(&cluster, &[("p-0", "a"), ("p-3", "a"), ("p-1", "b"), ("p-2", "c")]), [Rule::Spread]);
}

#[test]
fn later_pods_may_raise_the_skew_of_a_spread_that_selects_them() {
    let cluster = three_zones().with(pod("p").spread(spread(ZONE, "db"))).with(pod("db").replicas(2));
    assert_eq!(binding(&cluster, &[("p", "a"), ("db-0", "a"), ("db-1", "a")]), []);
    assert_eq!(binding(&cluster, &[("db-0", "a"), ("db-1", "a"), ("p", "a")]), [Rule::Spread]);
}

#[test]
fn a_spreads_policies_decide_which_domains_count() {
    let judge = |patch| {
        let pods = pod("p").require(ZONE, "In", &["a", "c"]).spread_with(spread(ZONE, "p"), patch).replicas(2);
        binding(
            &three_zones().with(node("c").zone("c").taint("x:NoSchedule")).with(pods),
            &[("p-0", "a"), ("p-1", "a")],
        )
    };
    assert_eq!(judge(json!({})), [Rule::Spread]);
    assert_eq!(judge(json!({ "nodeTaintsPolicy": "Honor" })), []);
    assert_eq!(judge(json!({ "nodeTaintsPolicy": "Honor", "nodeAffinityPolicy": "Ignore" })), [Rule::Spread]);
    assert_eq!(judge(json!({ "nodeTaintsPolicy": "Honor", "minDomains": 2 })), [Rule::Spread]);
    assert_eq!(judge(json!({ "whenUnsatisfiable": "ScheduleAnyway" })), []);
}

#[test]
fn affinity_needs_its_pod_bound_first_and_in_the_same_domain() {
    let cluster = three_zones().with(pod("p").near(term(ZONE, "db"))).with(pod("db"));
    assert_eq!(binding(&cluster, &[("db", "a"), ("p", "a")]), []);
    assert_eq!(binding(&cluster, &[("p", "a"), ("db", "a")]), [Rule::Affinity]);
    assert_eq!(binding(&cluster, &[("db", "a"), ("p", "b")]), [Rule::Affinity]);
}

#[test]
fn only_the_first_pod_that_seeks_its_own_kind_may_open_a_domain() {
    let cluster = three_zones().with(pod("p").near(term(ZONE, "p")).replicas(2));
    assert_eq!(binding(&cluster, &[("p-0", "b"), ("p-1", "b")]), []);
    assert_eq!(binding(&cluster, &[("p-0", "b"), ("p-1", "c")]), [Rule::Affinity]);
}

#[test]
fn anti_affinity_holds_both_ways() {
    let cluster = three_zones().with(pod("shy").apart(term(HOSTNAME, "p"))).with(pod("p"));
    assert_eq!(binding(&cluster, &[("shy", "a"), ("p", "b")]), []);
    assert_eq!(binding(&cluster, &[("shy", "a"), ("p", "a")]), [Rule::AntiAffinity]);
    assert_eq!(binding(&cluster, &[("p", "a"), ("shy", "a")]), [Rule::AntiAffinity]);
}

#[test]
fn a_claim_must_be_right_for_every_launch_that_it_permits() {
    let dearest_only = || pod("agent").select(INSTANCE_TYPE, "r.32");
    assert_eq!(launched_for(daemon_set(dearest_only().cpu("32")), pod("p")), [Rule::Resources]);
    assert_eq!(launched_for(daemon_set(dearest_only().host_port(80)), pod("p").host_port(80)), [Rule::HostPorts]);
    assert_eq!(launched_for(volume("v").zone("a").zone("b"), pod("p").mount("v")), [Rule::Volumes]);
    assert_eq!(launched_for(volume("v"), pod("p").select(ARCH, "amd64")), [Rule::NodeAffinity]);
}

#[test]
fn a_claim_open_to_several_zones_is_taken_to_land_in_the_worst() {
    let judge = |newcomer: PodBuilder| {
        let (cluster, mut plan) = open_launch();
        let cluster = cluster.with(node("c").zone("c")).with(node("b").zone("b"));
        let cluster = cluster.with(pod("db").on("c").replicas(2)).with(newcomer);
        plan.launches[0].pods = vec![cluster.pod("p")];
        broken(&cluster, &plan)
    };
    assert_eq!(judge(pod("p")), []);
    assert_eq!(judge(pod("p").near(term(ZONE, "db"))), [Rule::Affinity]);
    assert_eq!(judge(pod("p").apart(term(ZONE, "db"))), [Rule::AntiAffinity]);
    assert_eq!(judge(pod("p").spread(spread(ZONE, "db"))), [Rule::Spread]);
}

#[test]
fn a_claim_must_keep_to_its_pool() {
    let cases = [
        (pool("default").limit("cpu", "31"), Rule::Limits),
        (pool("default").limit("nodes", "0"), Rule::Limits),
        (pool("default").min_values(ARCH, 3), Rule::MinValues),
        (pool("default").zones(&["a", "b"]), Rule::Claim),
        (pool("default").taint("x:NoSchedule"), Rule::Claim),
        (pool("default").not_ready(), Rule::Claim),
    ];
    for (pool, rule) in cases {
        assert_eq!(launched_for(pool, pod("p")), [rule]);
    }
}

#[test]
fn a_claim_must_list_what_is_on_sale_at_the_price_that_it_states() {
    let gone =
        joiner_api::Shortage { capacity_type: None, instance_type: Some("r.8".into()), zone: None, node_class: None };
    assert_eq!(launched_for(gone, pod("p")), [Rule::Claim]);
    assert_eq!(launched_for(overlay("o").adjust("+10%"), pod("p")), [Rule::Price]);
}

#[test]
fn claims_must_not_outnumber_their_reservation() {
    let with_free = |free| {
        let cluster = cluster_selling([instance_type("m.1", 1, 4, 0.05).reservation("r-1", "a", free)]);
        cluster.with(pool("default").capacity_types(&["reserved"])).with(pod("p").replicas(2))
    };
    assert_eq!(broken(&with_free(1), &with_free(2).plan()), [Rule::Reservation]);
}

/// The pods of `a` and `b` fit on a node that is no candidate.
fn two_to_none() -> (Cluster, Vec<Proposal>) {
    let cluster = cluster().with(pool("default")).with(vec![node("a"), node("b"), node("spare").unmanaged()]);
    let cluster = cluster.with(["a", "b"].map(|host| pod("web").named(host).cpu("2").on(host)).to_vec());
    let proposals = cluster.consolidate().proposals;
    (cluster, proposals)
}

fn broken_by(cluster: &Cluster, proposals: &[Proposal]) -> Vec<Rule> {
    rules(&check_proposals(cluster.inputs(&cluster.catalog()), proposals))
}

#[test]
fn proposals_must_not_count_on_the_same_room() {
    let (cluster, proposals) = two_to_none();
    assert_eq!(broken_by(&cluster.with(pod("late").on("spare")), &proposals), [Rule::Resources]);
}

#[test]
fn a_proposal_must_move_every_pod_and_record_each_move() {
    let (cluster, mut proposals) = two_to_none();
    assert_eq!(broken_by(&cluster.clone().with(pod("late").on("a")), &proposals), [Rule::Accounting]);
    proposals[0].transfers.clear();
    assert_eq!(broken_by(&cluster, &proposals), [Rule::Accounting]);
}

#[test]
fn a_proposal_must_state_its_prices_truly() {
    let (cluster, proposals) = two_to_none();
    assert_eq!(broken_by(&cluster.with(overlay("o").price("9")), &proposals), [Rule::Price]);
}

#[test]
fn a_proposal_of_several_nodes_must_keep_within_each_budget() {
    let cluster = cluster().with(pool("default")).with(["a", "b"].map(|name| node(name).of_type("m.2")).to_vec());
    let cluster = cluster.with(["a", "b"].map(|host| pod("web").named(host).cpu("2").on(host)).to_vec());
    let cluster = cluster.with(overlay("bulk").require(INSTANCE_TYPE, "In", &["m.4"]).price("0.15"));
    let proposals = cluster.consolidate().proposals;
    assert_eq!(broken_by(&cluster.clone().with(pdb("web", 2)), &proposals), []);
    assert_eq!(broken_by(&cluster.with(pdb("web", 1)), &proposals), [Rule::DisruptionBudget]);
}

#[test]
fn pods_must_not_move_to_a_node_that_is_still_starting() {
    let cluster = cluster().with(pool("default")).with(vec![node("a"), node("b")]).with(pod("p").on("a"));
    let proposals = cluster.consolidate().proposals;
    assert_eq!(broken_by(&cluster.with(node("b").stage(Stage::Registered)), &proposals), [Rule::Host]);
}
