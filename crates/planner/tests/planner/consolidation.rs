//! Which nodes the solver would remove to save money, and what it would buy instead.

use joiner_api::labels::{CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE};
use joiner_planner::model::Phase;
use joiner_planner::relocate::{self, Allowance, Outcome, Stay};
use joiner_planner::schedule::Options;
use serde_json::json;

use crate::fixtures::*;

fn empty() -> Cluster {
    cluster().with(pool("default"))
}

/// Adds a machine with one pod of the app `web`.
fn running(cluster: Cluster, name: &str, kind: &str, cpu: &str) -> Cluster {
    cluster.with(node(name).of_type(kind)).with(pod("web").named(name).cpu(cpu).on(name))
}

fn removed(outcome: &Outcome) -> Vec<&str> {
    let mut names: Vec<_> = outcome.proposals.iter().flat_map(|p| &p.candidates).map(|c| c.name.as_str()).collect();
    names.sort_unstable();
    names
}

fn bought(cluster: &Cluster, outcome: &Outcome) -> Vec<Order> {
    outcome.proposals.iter().flat_map(|proposal| cluster.orders(&proposal.launches)).collect()
}

fn saving(outcome: &Outcome) -> f64 {
    outcome.proposals.iter().map(|proposal| proposal.price_before - proposal.price_after).sum()
}

/// What the fleet costs once consolidation has nothing more to do.
fn settled_cost(mut cluster: Cluster) -> f64 {
    for _ in 0..10 {
        let outcome = cluster.consolidate();
        if outcome.proposals.is_empty() {
            return cluster.cost();
        }
        outcome.proposals.iter().for_each(|proposal| cluster.enact(proposal));
    }
    panic!("consolidation does not settle");
}

#[test]
fn a_node_whose_pods_fit_elsewhere_is_deleted() {
    let cluster = running(running(empty(), "a", "m.4", "1"), "b", "m.4", "3");
    let outcome = cluster.consolidate();
    assert_eq!((removed(&outcome).len(), bought(&cluster, &outcome).len()), (1, 0));
    assert_dollars(saving(&outcome), 0.2);
}

#[test]
fn a_half_empty_node_is_replaced_only_by_types_that_cost_less() {
    let cluster = running(empty(), "a", "m.8", "2");
    let outcome = cluster.consolidate();
    assert_eq!(bought(&cluster, &outcome)[0].types(), ["m.2", "m.4"]);
    assert_eq!(outcome.proposals[0].to_string(), "1 node to 1, saves $0.30/h");
}

#[test]
fn a_node_is_not_swapped_for_its_like_and_hears_why() {
    let outcome = running(empty(), "a", "m.4", "3").consolidate();
    assert_eq!(removed(&outcome), [""; 0]);
    assert_eq!(outcome.stays.len(), 1);
    assert!(outcome.stays[0].1.to_string().contains("cheaper"), "{}", outcome.stays[0].1);
}

#[test]
fn nodes_are_not_merged_for_no_saving() {
    assert_eq!(removed(&running(running(empty(), "a", "m.4", "4"), "b", "m.4", "4").consolidate()), [""; 0]);
}

#[test]
fn one_node_can_become_several() {
    let cluster = empty().with(node("a").of_type("m.32")).with(pod("p").on("a").replicas(17));
    assert_dollars(saving(&cluster.consolidate()), 0.75);
}

#[test]
fn three_nodes_can_become_two_where_no_smaller_step_saves() {
    let types = [instance_type("m.4", 4, 16, 0.2), instance_type("m.6", 6, 24, 0.27)];
    let start = cluster_selling(types).with(pool("default"));
    let cluster = ["a", "b", "c"].into_iter().fold(start, |cluster, name| {
        cluster.with(node(name)).with(pod("web").named(name).cpu("2").on(name).replicas(2))
    });
    let outcome = cluster.consolidate();
    assert_eq!(outcome.proposals.len(), 1);
    assert_eq!(outcome.proposals[0].to_string(), "3 nodes to 2, saves $0.060/h");
}

#[test]
fn a_small_saving_is_worth_one_eviction_but_not_forty() {
    let proposals = |pods: usize| {
        let types = [instance_type("m.4", 4, 16, 0.2), instance_type("n.4", 4, 16, 0.19)];
        let cluster = cluster_selling(types).with(pool("default")).with(node("a"));
        cluster.with(pod("web").cpu("100m").on("a").replicas(pods)).consolidate().proposals.len()
    };
    assert_eq!((proposals(1), proposals(40)), (1, 0));
}

#[test]
fn a_thinned_out_fleet_settles_close_to_what_its_pods_need() {
    let cluster = (0..30).fold(empty(), |cluster, n| running(cluster, &format!("n{n}"), "m.8", "1"));
    assert!(settled_cost(cluster) <= 1.6 + 1e-6);
}

#[test]
fn pods_move_to_another_pools_node() {
    let cluster = running(empty().with(pool("other")), "a", "m.4", "3").with(node("b").in_pool("other"));
    assert_eq!(cluster.consolidate().proposals[0].placements[0].host, "b");
}

#[test]
fn a_replacement_can_come_from_another_pool() {
    let cluster = cluster().with(pool("default").types(&["m.8"])).with(pool("small").weight(1));
    let cluster = running(cluster, "a", "m.8", "1");
    assert_eq!(bought(&cluster, &cluster.consolidate())[0].claim.pool, "small");
}

#[test]
fn candidates_do_not_count_against_their_pools_limit() {
    let cluster = running(cluster().with(pool("default").limit("cpu", "8").limit("nodes", "1")), "a", "m.8", "1");
    assert_eq!(removed(&cluster.consolidate()), ["a"]);
}

#[test]
fn pods_do_not_move_to_a_node_that_is_unsettled() {
    let unsettled = [
        node("b").stage(Stage::Launched),
        node("b").stage(Stage::Registered),
        node("b").not_consolidatable(),
        node("b").deleting(),
        node("b").command(&command("c", Phase::Tentative, &[])),
    ];
    let patient = cluster().with(pool("default").consolidate_after("10m"));
    for (index, machine) in unsettled.into_iter().enumerate() {
        assert_eq!(
            removed(&running(patient.clone(), "a", "m.4", "3").with(machine).consolidate()),
            [""; 0],
            "case {index}"
        );
    }
}

#[test]
fn room_that_others_are_waiting_for_is_not_taken() {
    let cluster = || running(empty(), "a", "m.4", "3").with(node("spare"));
    assert_eq!(removed(&cluster().consolidate()), ["a"]);
    assert_eq!(removed(&cluster().with(pod("pending").cpu("4")).consolidate()), [""; 0]);
    assert_eq!(
        removed(&cluster().with(node("old").deleting()).with(pod("q").cpu("4").on("old")).consolidate()),
        [""; 0]
    );
    let moving = pod("moving").cpu("4").on("old");
    let promised = node("old").command(&command("c", Phase::Committed, &[(&moving, "spare")]));
    assert_eq!(removed(&cluster().with(promised).with(moving).consolidate()), [""; 0]);
}

#[test]
fn a_hopeless_pending_pod_does_not_stop_consolidation() {
    assert_eq!(removed(&running(empty(), "a", "m.8", "1").with(pod("huge").cpu("99")).consolidate()), ["a"]);
}

#[test]
fn constraints_between_pods_keep_nodes_apart() {
    let small = || pod("web").cpu("100m");
    for pod in [small().apart(term(HOSTNAME, "web")), small().spread(spread(ZONE, "web")), small().host_port(80)] {
        let machines = ZONES.map(|zone| node(zone).zone(zone).of_type("m.1")).to_vec();
        let pods = ZONES.map(|zone| pod.clone().named(zone).on(zone)).to_vec();
        assert_eq!(removed(&empty().with(machines).with(pods).consolidate()), [""; 0]);
    }
}

#[test]
fn a_pod_that_cannot_be_planned_keeps_its_node() {
    let bound = || pod("p").on("a");
    let device = bound().spec(json!({ "resourceClaims": [{ "name": "gpu" }] }));
    for pod in [device, bound().mount("missing"), bound().select("hand-made", "label")] {
        let outcome = empty().with(node("a").of_type("m.8")).with(pod).consolidate();
        assert_eq!((removed(&outcome).len(), outcome.stays.len()), (0, 1));
    }
}

#[test]
fn a_pod_pinned_to_its_node_by_name_does_not_move() {
    let by_field = json!({ "matchFields": [expression("metadata.name", "In", &["node-a"])] });
    for pinned in [pod("p").select(HOSTNAME, "node-a"), pod("p").node_term(by_field)] {
        assert_eq!(removed(&empty().with(vec![node("a"), node("b")]).with(pinned.on("a")).consolidate()), [""; 0]);
    }
}

#[test]
fn each_pool_gives_up_no_more_nodes_than_it_is_allowed() {
    let mut cluster = empty().with(pool("frozen"));
    for (name, pool) in [("a", "default"), ("b", "default"), ("c", "default"), ("d", "frozen")] {
        cluster = running(cluster, name, "m.8", "1").with(node(name).of_type("m.8").in_pool(pool));
    }
    let outcome =
        cluster.relocate(relocate::consolidate, &cluster.candidates(), &Allowance::from([("default".into(), 2)]));
    assert_eq!(removed(&outcome).len(), 2);
    assert!(!removed(&outcome).contains(&"d"));
}

#[test]
fn a_pod_disruption_budget_is_summed_over_the_nodes_of_a_proposal() {
    let bulk = overlay("bulk").require(INSTANCE_TYPE, "In", &["m.4"]).price("0.15");
    let cluster = running(running(empty().with(bulk), "a", "m.2", "2"), "b", "m.2", "2");
    assert_eq!(removed(&cluster.clone().with(pdb("web", 2)).consolidate()), ["a", "b"]);
    assert_eq!(removed(&cluster.with(pdb("web", 1)).consolidate()), [""; 0]);
}

#[test]
fn one_node_may_hold_more_pods_than_their_budget_allows_at_once() {
    let cluster = empty().with(node("a").of_type("m.8")).with(pod("web").on("a").replicas(2)).with(pdb("web", 1));
    assert_eq!(removed(&cluster.consolidate()), ["a"]);
}

fn either() -> PoolBuilder {
    pool("default").capacity_types(&["spot", "on-demand"])
}

#[test]
fn on_demand_moves_to_spot_and_the_claim_is_pinned_there() {
    let cluster = running(cluster().with(either()), "a", "m.4", "4");
    let orders = bought(&cluster, &cluster.consolidate());
    assert!(!orders.is_empty() && orders.iter().all(|order| order.values(CAPACITY_TYPE) == ["spot"]));
}

#[test]
fn a_replacement_saves_money_even_in_its_dearest_zone() {
    let uneven =
        instance_type("m.2", 2, 8, 0.1).each_offering(|sold| sold.price *= if sold.zone == "c" { 9.0 } else { 1.0 });
    let types = [uneven, instance_type("m.3", 3, 12, 0.15), instance_type("m.4", 4, 16, 0.2)];
    let cluster = running(cluster_selling(types).with(pool("default")), "a", "m.4", "2");
    let orders = bought(&cluster, &cluster.consolidate());
    assert!(orders[0].choices.iter().all(|(_, offering)| offering.price < 0.2));
}

#[test]
fn a_replacement_must_still_meet_min_values() {
    let with_least = |count| running(cluster().with(pool("default").min_values(INSTANCE_TYPE, count)), "a", "m.8", "2");
    assert_eq!(removed(&with_least(2).consolidate()), ["a"]);
    assert_eq!(removed(&with_least(3).consolidate()), [""; 0]);
}

fn on_spot(kind: &str, pool: PoolBuilder, spot_to_spot: bool) -> Cluster {
    let cluster = cluster_selling(assorted_types()).options(Options { spot_to_spot, ..Options::default() });
    cluster.with(pool).with(node("a").of_type(kind).spot()).with(pod("p").on("a"))
}

fn spot_only() -> PoolBuilder {
    pool("default").capacity_types(&["spot"])
}

#[test]
fn spot_is_replaced_by_spot_only_behind_the_gate() {
    assert_eq!(removed(&on_spot("r.32", spot_only(), false).consolidate()), [""; 0]);
    let cluster = on_spot("r.32", spot_only(), true);
    assert_eq!(bought(&cluster, &cluster.consolidate())[0].types().len(), 15);
}

#[test]
fn one_spot_node_stays_unless_fifteen_types_are_cheaper() {
    let outcome = on_spot("c.2", spot_only(), true).consolidate();
    assert_eq!(removed(&outcome), [""; 0]);
    assert!(outcome.stays[0].1.to_string().contains("15"), "{}", outcome.stays[0].1);
}

#[test]
fn deleting_a_spot_node_needs_no_gate() {
    assert_eq!(removed(&on_spot("c.2", spot_only(), false).with(node("b")).consolidate()), ["a"]);
}

#[test]
fn when_spot_is_refused_a_cheaper_on_demand_node_is_tried() {
    let cluster = on_spot("r.32", either(), false);
    assert_eq!(bought(&cluster, &cluster.consolidate())[0].values(CAPACITY_TYPE), ["on-demand"]);
}

/// Forty pods could move off an `m.4` at $0.20 to an `m.2` at `price`. Another node of the pool holds one pod.
fn crowded(policy: &str, price: &str) -> Cluster {
    let cluster = cluster().with(pool("default").policy(policy).types(&["m.2", "m.4"]));
    let cluster = running(cluster, "full", "m.4", "4").with(node("full").not_consolidatable());
    let cluster = cluster.with(overlay("o").require(INSTANCE_TYPE, "In", &["m.2"]).price(price));
    cluster.with(node("a")).with(pod("p").cpu("50m").on("a").replicas(40))
}

#[test]
fn balanced_asks_that_the_share_saved_be_half_the_share_disturbed() {
    // The node holds 41 of the pool's 43 units of disruption, so it must save 47.7% of $0.40.
    assert_eq!(removed(&crowded("Balanced", "0.005").consolidate()), ["a"]);
    assert_eq!(removed(&crowded("Balanced", "0.015").consolidate()), [""; 0]);
    assert_eq!(removed(&crowded("WhenEmptyOrUnderutilized", "0.015").consolidate()), ["a"]);
}

#[test]
fn a_pdb_that_a_running_command_will_use_up_holds_the_next_node() {
    let outcome = |allowed: u32| {
        let leaving = node("b").of_type("m.8").command(&command("c", Phase::Committed, &[]));
        let cluster = running(empty(), "a", "m.8", "1").with(leaving).with(pod("web").named("b").cpu("7500m").on("b"));
        cluster.with(pdb("web", allowed)).consolidate()
    };
    assert!(matches!(outcome(1).stays[..], [(_, Stay::PdbInUse { .. })]));
    assert_eq!(removed(&outcome(2)), ["a"]);
}

#[test]
fn two_dear_nodes_merge_although_many_cheap_ones_are_emptier() {
    let sized = |cpus: i64| instance_type(&format!("t.{cpus}"), cpus, 100, 0.1 * cpus as f64);
    let mut cluster = cluster_selling([1, 10, 12].map(sized)).with(pool("default"));
    for (name, kind, cpus) in [("a", "t.10", "6"), ("b", "t.10", "6"), ("full", "t.12", "12")] {
        cluster = cluster.with(node(name).of_type(kind)).with(pod(name).cpu(cpus).on(name));
    }
    for name in (0..9).map(|number| format!("small-{number}")) {
        let loner = pod("loner").named(&name).cpu("100m").apart(term(HOSTNAME, "loner")).on(&name);
        cluster = cluster.with(node(&name).of_type("t.1")).with(loner);
    }
    let outcome = cluster.relocate(relocate::consolidate, &cluster.candidates(), &cluster.allowing(2));
    let removed: Vec<_> = outcome.proposals[0].candidates.iter().map(|claim| claim.name.as_str()).collect();
    assert_eq!(removed, ["a", "b"]);
}
