//! Required pod affinity and anti-affinity.

use joiner_api::labels::{HOSTNAME, ZONE};
use serde_json::{Value, json};

use crate::fixtures::*;

fn empty() -> Cluster {
    cluster().with(pool("default"))
}

/// The resident fills a node in zone `b`.
fn beside(resident: PodBuilder) -> Cluster {
    empty().with(node("b").zone("b")).with(resident.cpu("4").on("b"))
}

#[test]
fn affinity_follows_a_bound_pod() {
    assert_eq!(beside(pod("db")).with(pod("p").near(term(ZONE, "db"))).plan().order_for("p").zones(), ["b"]);
}

#[test]
fn affinity_to_a_full_node_or_to_nothing_refuses_the_pod() {
    let pods = vec![pod("crowded").near(term(HOSTNAME, "db")), pod("lonely").near(term(ZONE, "absent"))];
    let plan = beside(pod("db")).with(pods).plan();
    plan.assert_refused("crowded", &["affinity"]);
    plan.assert_refused("lonely", &["affinity"]);
}

#[test]
fn affinity_follows_a_pod_of_the_same_plan_whichever_is_larger() {
    for (key, follower, leader) in [(ZONE, "20", "16"), (ZONE, "16", "20"), (HOSTNAME, "3", "1"), (HOSTNAME, "1", "3")]
    {
        let pods = vec![pod("p").cpu(follower).near(term(key, "db")), pod("db").cpu(leader)];
        assert_eq!(empty().with(pods).plan().left_out(), [""; 0], "{key} {follower}");
    }
}

#[test]
fn a_chain_of_affinities_is_placed_in_one_plan() {
    let link = |name, to| pod(name).cpu("20").near(term(ZONE, to));
    let plan = empty().with(vec![link("a", "b"), link("b", "c"), pod("c").select(ZONE, "c")]).plan();
    assert_eq!(plan.pods_by_zone(), [0, 0, 3]);
}

#[test]
fn pods_that_seek_their_own_kind_open_one_domain() {
    let mut by_zone = empty().with(pod("p").cpu("20").near(term(ZONE, "p")).replicas(3)).plan().pods_by_zone();
    by_zone.sort_unstable();
    assert_eq!(by_zone, [0, 0, 3]);
}

#[test]
fn pods_that_seek_their_own_kind_by_hostname_share_one_node() {
    let plan = empty().with(pod("p").cpu("4").near(term(HOSTNAME, "p")).replicas(10)).plan();
    assert_eq!((plan.fleet(), plan.left_out().len()), (vec!["m.32"], 2));
}

#[test]
fn no_node_is_bought_in_a_second_domain_that_the_scheduler_would_refuse() {
    let plan = beside(pod("db")).with(pod("db").named("p").select(ZONE, "a").near(term(ZONE, "db"))).plan();
    assert_eq!(plan.left_out(), ["p"]);
}

#[test]
fn a_term_looks_in_the_namespaces_that_it_names_or_selects() {
    let cases: [(Value, Value, bool); 6] = [
        (Value::Null, Value::Null, false),
        (json!(["data"]), Value::Null, true),
        (Value::Null, json!({}), true),
        (Value::Null, json!({ "matchLabels": { "team": "x" } }), true),
        (Value::Null, json!({ "matchLabels": { "team": "y" } }), false),
        (json!(["data"]), json!({ "matchLabels": { "team": "y" } }), true),
    ];
    for (names, selector, found) in cases {
        let mut term = term(ZONE, "db");
        (term["namespaces"], term["namespaceSelector"]) = (names, selector);
        let cluster = beside(pod("db").namespace("data")).namespace("data", &[("team", "x")]);
        assert_eq!(cluster.with(pod("p").near(term.clone())).plan().left_out().is_empty(), found, "{term}");
    }
}

#[test]
fn anti_affinity_by_hostname_gives_each_replica_a_node() {
    let plan = empty().with(node("a")).with(pod("p").cpu("100m").apart(term(HOSTNAME, "p")).replicas(4)).plan();
    assert_eq!((plan.placements.len(), plan.fleet()), (1, vec!["m.1"; 3]));
}

#[test]
fn anti_affinity_by_zone_fills_every_zone_in_one_plan() {
    let plan = empty().with(pod("p").apart(term(ZONE, "p")).replicas(4)).plan();
    assert_eq!(plan.pods_by_zone(), [1, 1, 1]);
    plan.assert_refused(plan.left_out()[0], &["anti-affinity"]);
}

#[test]
fn anti_affinity_keeps_out_of_a_bound_pods_domain() {
    let plan = beside(pod("db")).with(pod("p").apart(term(ZONE, "db"))).plan();
    assert!(!plan.order_for("p").zones().contains(&"b"));
}

#[test]
fn a_bound_pods_required_anti_affinity_keeps_others_out() {
    let newcomer = || pod("p").select(ZONE, "b");
    beside(pod("db").apart(term(ZONE, "p"))).with(newcomer()).plan().assert_refused("p", &["anti-affinity"]);
    assert_eq!(beside(pod("db").prefer_apart(1, term(ZONE, "p"))).with(newcomer()).plan().fleet(), ["m.1"]);
}

#[test]
fn a_planned_pods_anti_affinity_keeps_others_out_whichever_is_larger() {
    for key in [ZONE, HOSTNAME] {
        for (shy, other) in [("100m", "200m"), ("200m", "100m")] {
            let plan =
                empty().with(vec![pod("shy").cpu(shy).apart(term(key, "other")), pod("other").cpu(other)]).plan();
            assert_eq!((plan.launches.len(), plan.left_out().len()), (2, 0), "{key} {shy}");
        }
    }
}

#[test]
fn anti_affinity_does_not_bind_on_a_node_without_the_key() {
    let cluster = empty().with(node("a")).with(pod("p").apart(term("rack", "p")).replicas(2));
    assert_eq!(cluster.plan().placements.len(), 2);
}

#[test]
fn a_target_moves_to_a_new_node_with_its_follower_when_its_own_cannot_grow() {
    let follower = pod("follower").cpu("3").near(term(HOSTNAME, "cache"));
    let cluster = cluster().with(pool("default").types(&["m.4"])).with(pod("cache").replicas(4));
    let plan = cluster.with(follower.replicas(4)).plan();
    assert_eq!((plan.fleet(), plan.left_out().len()), (vec!["m.4"; 4], 0));
}

#[test]
fn an_empty_node_term_matches_no_node() {
    let blank = pod("p").node_term(json!({}));
    empty().with(blank.clone()).plan().assert_refused("p", &["empty terms"]);
    assert_eq!(empty().with(blank.require(ZONE, "In", &["b"])).plan().order_for("p").zones(), ["b"]);
}

#[test]
fn a_target_goes_where_its_follower_can_run() {
    for key in [HOSTNAME, ZONE] {
        let follower = || pod("p").near(term(key, "db"));
        let cluster = empty().with(pod("db")).with(volume("v").zone("c"));
        for follower in [follower().select(ZONE, "c"), follower().mount("v")] {
            let plan = cluster.clone().with(follower).plan();
            assert_eq!((plan.order_for("db").zones(), plan.left_out().len()), (vec!["c"], 0), "{key}");
        }
    }
}

#[test]
fn a_group_takes_a_pool_that_all_of_it_tolerates() {
    let cluster = empty().with(pool("heavy").weight(9).taint("x:NoSchedule")).with(pod("db").tolerate("x"));
    let plan = cluster.with(pod("p").near(term(HOSTNAME, "db"))).plan();
    assert_eq!((plan.pool_of("db"), plan.pool_of("p")), ("default", "default"));
}

#[test]
fn a_group_passes_over_room_that_holds_only_part_of_it() {
    let pair = vec![pod("db").cpu("3"), pod("p").cpu("3").near(term(HOSTNAME, "db"))];
    let own_kind = pod("p").cpu("3").near(term(HOSTNAME, "p")).replicas(2);
    for pods in [pair, own_kind] {
        let plan = empty().with(node("a")).with(pods).plan();
        assert_eq!((plan.fleet(), plan.left_out().len()), (vec!["m.8"], 0));
    }
}

#[test]
fn a_chain_goes_where_its_last_link_can_run() {
    let last = pod("a").near(term(HOSTNAME, "b")).select(ZONE, "c");
    let plan = empty().with(vec![last, pod("b").near(term(ZONE, "c")), pod("c")]).plan();
    assert_eq!(plan.pods_by_zone(), [0, 0, 3]);
}

#[test]
fn targets_are_dealt_to_followers_in_different_zones() {
    let followers = pod("p").near(term(ZONE, "db")).apart(term(ZONE, "p")).replicas(3);
    assert_eq!(empty().with(pod("db").replicas(3)).with(followers).plan().pods_by_zone(), [2, 2, 2]);
}

#[test]
fn one_owner_plans_a_whole_group() {
    let follower = pod("p").near(term(HOSTNAME, "db")).patch(json!({ "metadata": { "creationTimestamp": NOW } }));
    let cluster = empty().with(vec![pod("db"), follower]);
    let planned = |app: &str| {
        let catalog = cluster.catalog();
        joiner_planner::schedule::plan(cluster.inputs(&catalog), &|class| class.labels["app"] == app).order.len()
    };
    assert_eq!((planned("p"), planned("db")), (2, 0));
}

#[test]
fn a_new_nodes_daemon_meets_an_affinity() {
    for key in [HOSTNAME, ZONE] {
        let cluster = empty().with(daemon_set(pod("cache").select(ZONE, "b")));
        let plan = cluster.with(pod("p").near(term(key, "cache")).replicas(3)).plan();
        assert_eq!((plan.pods_by_zone(), plan.fleet()), ([0, 3, 0], vec!["m.4"]), "{key}");
    }
}

#[test]
fn a_daemon_that_would_not_run_there_meets_no_affinity() {
    let cluster = cluster().with(pool("default").taint("x:NoSchedule")).with(daemon_set(pod("cache")));
    cluster.with(pod("p").tolerate("x").near(term(HOSTNAME, "cache"))).plan().assert_refused("p", &["affinity"]);
}

#[test]
fn no_node_is_bought_for_a_pod_that_shuns_a_daemon_which_has_no_pod_yet() {
    let cluster = empty().with(daemon_set(pod("agent")));
    cluster.with(pod("p").apart(term(HOSTNAME, "agent"))).plan().assert_refused("p", &["DaemonSet"]);
}
