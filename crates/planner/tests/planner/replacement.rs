//! Replacing drifted nodes at any price, and checking a proposal again once its nodes are tainted.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_planner::model::{Command, Phase};
use joiner_planner::relocate::{self, Destination, Outcome, Proposal, Stay};

use crate::fixtures::*;

fn replace(cluster: &Cluster, names: &[&str], allowed: usize) -> Outcome {
    let candidates: Vec<_> = names.iter().map(|name| cluster.claim(name)).collect();
    cluster.relocate(relocate::replace, &candidates, &cluster.allowing(allowed))
}

fn full_nodes(names: &[&str]) -> Cluster {
    let add = |cluster: Cluster, name: &&str| cluster.with(node(name).drifted()).with(pod(name).cpu("4").on(name));
    names.iter().fold(cluster().with(pool("default")), add)
}

#[test]
fn a_node_is_replaced_even_by_a_dearer_one() {
    let outcome = replace(&full_nodes(&["a"]).with(pool("default").types(&["m.16"])), &["a"], 1);
    assert_dollars(outcome.proposals[0].price_after, 0.8);
}

#[test]
fn nodes_go_one_to_a_proposal_in_the_order_given_as_far_as_the_budget_allows() {
    let outcome = replace(&full_nodes(&["a", "b", "c"]), &["c", "a", "b"], 2);
    let names = |proposal: &Proposal| proposal.candidates.iter().map(|claim| claim.name.to_string()).collect();
    assert_eq!(outcome.proposals.iter().map(names).collect::<Vec<Vec<_>>>(), [["c"], ["a"]]);
}

#[test]
fn spare_room_is_used_once_even_on_a_node_that_has_not_settled() {
    let outcome = replace(&full_nodes(&["a", "b"]).with(node("spare").not_consolidatable()), &["a", "b"], 2);
    assert_eq!(outcome.proposals.iter().map(|proposal| proposal.launches.len()).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_node_whose_pods_have_nowhere_to_go_stays_and_holds_up_no_other() {
    let cluster = full_nodes(&["a", "b"]).with(pod("a").cpu("4").select(ZONE, "a").on("a"));
    let outcome = replace(&cluster.with(pool("default").zones(&["b"])), &["a", "b"], 1);
    assert_eq!((outcome.stays[0].0.as_str(), outcome.proposals[0].candidates[0].name.as_str()), ("a", "b"));
    assert!(outcome.stays[0].1.to_string().contains(ZONE), "{}", outcome.stays[0].1);
}

#[test]
fn a_pool_at_its_limit_can_still_roll() {
    let cluster = full_nodes(&["a", "b"]).with(pool("default").limit("cpu", "8"));
    assert_eq!(replace(&cluster, &["a", "b"], 2).proposals.len(), 2);
}

/// A `db` and an `api` that must share a host, with these requests.
fn pair(name: &str, db: &str, api: &str, node: &str) -> Vec<PodBuilder> {
    let follower = pod(&format!("api-{name}")).cpu(api).near(term(HOSTNAME, &format!("db-{name}")));
    vec![pod(&format!("db-{name}")).cpu(db).on(node), follower.on(node)]
}

fn three_pairs() -> Cluster {
    let pairs =
        vec![pair("0", "1800m", "1700m", "a"), pair("1", "1800m", "1700m", "a"), pair("2", "1800m", "100m", "a")];
    cluster().with(pool("default")).with(node("a").of_type("m.16").drifted()).with(pairs)
}

fn fleet(cluster: &Cluster, proposal: &Proposal) -> Vec<String> {
    cluster.orders(&proposal.launches).iter().map(|order| order.cheapest().into()).collect()
}

#[test]
fn pods_that_must_share_a_host_move_to_one_node() {
    assert_eq!(fleet(&three_pairs(), &replace(&three_pairs(), &["a"], 1).proposals[0]), ["m.16"]);
}

#[test]
fn each_pair_gets_a_node_where_none_holds_them_all() {
    let pairs =
        ["2800m", "100m", "100m", "100m"].iter().enumerate().map(|(n, api)| pair(&n.to_string(), "1", api, "a"));
    let cluster = cluster().with(pool("default").types(&["m.4"])).with(node("a").of_type("m.16").drifted());
    let cluster = cluster.with(pairs.collect::<Vec<_>>());
    assert_eq!(fleet(&cluster, &replace(&cluster, &["a"], 1).proposals[0]), ["m.4"; 4]);
}

#[test]
fn a_replacement_is_large_enough_to_draw_a_target_from_a_node_where_its_follower_has_no_room() {
    let cluster =
        cluster().with(pool("default")).with(node("a").drifted()).with(node("other").of_type("m.8").zone("b"));
    let follower = pod("api").select(ZONE, "a").near(term(HOSTNAME, "db"));
    let cluster = cluster.with(vec![pod("db").on("a"), follower.on("a"), pod("filler").on("other")]);
    assert_eq!(fleet(&cluster, &replace(&cluster, &["a"], 1).proposals[0]), ["m.8"]);
}

#[test]
fn a_node_stays_rather_than_part_a_pair() {
    let follower = pod("api").cpu("2").select(ZONE, "a").near(term(HOSTNAME, "db"));
    let cluster = cluster().with(pool("default").types(&["m.4"])).with(node("a").drifted());
    let cluster = cluster.with(vec![pod("db").cpu("2").on("a"), follower.on("a")]);
    let outcome = replace(&cluster.with(node("vast").of_type("m.32").zone("b")), &["a"], 1);
    assert!(matches!(outcome.stays[0].1, Stay::TooTight { is_parted: true, .. }), "{:?}", outcome.stays);
}

#[test]
fn a_node_with_a_pair_is_replaced_alone() {
    let cluster = three_pairs().with(node("b").drifted()).with(pod("b").cpu("4").on("b"));
    for order in [["a", "b"], ["b", "a"]] {
        assert_eq!(replace(&cluster, &order, 2).stays, [(order[1].into(), Stay::AwaitsItsTurn)]);
    }
}

#[test]
fn a_pod_beside_a_daemon_moves_to_a_new_node() {
    let cluster = cluster().with(pool("default")).with(node("a").drifted()).with(daemon_set(pod("cache")));
    let pods =
        vec![pod("cache").owned_by("DaemonSet", "cache").on("a"), pod("p").near(term(HOSTNAME, "cache")).on("a")];
    let cluster = cluster.with(pods);
    assert_eq!(fleet(&cluster, &replace(&cluster, &["a"], 1).proposals[0]), ["m.2"]);
}

/// The pod of `a` is to move to `spare`, under the command `m`.
fn tainted() -> (Cluster, Proposal) {
    let cluster = full_nodes(&["a"]).with(node("spare"));
    let proposal = replace(&cluster, &["a"], 1).proposals.remove(0);
    let record = command("m", Phase::Tentative, &[(&pod("a").cpu("4"), "spare")]);
    (cluster.with(node("a").command(&record).taint("karpenter.sh/disrupted:NoSchedule")), proposal)
}

fn holds(cluster: &Cluster, proposal: &Proposal) -> bool {
    relocate::recheck(cluster.inputs(&cluster.catalog()), "m", proposal).is_ok()
}

#[test]
fn a_proposal_holds_while_nothing_has_changed() {
    let (cluster, proposal) = tainted();
    assert!(holds(&cluster, &proposal));
}

#[test]
fn a_proposal_fails_once_its_room_is_taken_or_a_pod_has_landed() {
    let (cluster, proposal) = tainted();
    assert!(!holds(&cluster.clone().with(pod("late").on("spare")), &proposal));
    assert!(!holds(&cluster.clone().with(pod("pending")), &proposal));
    assert!(!holds(&cluster.with(pod("late").cpu("1m").on("a")), &proposal));
}

#[test]
fn a_proposal_finds_other_room_when_its_own_is_gone() {
    let (cluster, proposal) = tainted();
    let cluster = cluster.with(node("spare").deleting()).with(node("other"));
    let moves = relocate::recheck(cluster.inputs(&cluster.catalog()), "m", &proposal).expect("room on the other node");
    assert!(matches!(&moves["a"][0].to, Destination::Host(host) if host == "other"));
}

#[test]
fn of_two_commands_that_want_one_place_the_tentative_one_with_the_greater_id_backs_off() {
    let rival = pod("rival").cpu("4").on("b");
    let against = |record: Command| {
        let (cluster, proposal) = tainted();
        holds(&cluster.with(node("b").command(&record)).with(rival.clone()), &proposal)
    };
    assert!(against(command("z", Phase::Tentative, &[(&rival, "spare")])));
    assert!(!against(command("a", Phase::Tentative, &[(&rival, "spare")])));
    assert!(!against(command("z", Phase::Committed, &[(&rival, "spare")])));
}
