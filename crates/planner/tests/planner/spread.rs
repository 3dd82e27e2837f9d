//! Topology spread constraints.

use joiner_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, ZONE};
use joiner_planner::model::Key;
use serde_json::{Value, json};

use crate::fixtures::*;

fn web(key: &str) -> PodBuilder {
    web_with(key, json!({}))
}

fn web_with(key: &str, patch: Value) -> PodBuilder {
    pod("web").cpu("100m").spread_with(spread(key, "web"), patch)
}

fn empty() -> Cluster {
    cluster().with(pool("default"))
}

/// A node that has no room left, so that every pod needs a launch.
fn full(cluster: Cluster, name: &str, machine: NodeBuilder) -> Cluster {
    cluster.with(machine).with(pod(&format!("filler-{name}")).cpu("4").on(name))
}

fn two_in_zone_a(resident: PodBuilder) -> Cluster {
    full(empty(), "a", node("a")).with(resident.named("old").cpu("0").replicas(2))
}

#[test]
fn replicas_spread_evenly_over_the_zones() {
    let plan = empty().with(web(ZONE).replicas(9)).plan();
    assert_eq!((plan.pods_by_zone(), plan.fleet()), ([3, 3, 3], vec!["m.1"; 3]));
}

#[test]
fn bound_pods_count() {
    assert_eq!(two_in_zone_a(pod("web").on("a")).with(web(ZONE).replicas(4)).plan().pods_by_zone(), [0, 2, 2]);
}

#[test]
fn pods_that_are_over_or_foreign_do_not_count() {
    let bound = || pod("web").on("a");
    for resident in
        [bound().terminating(), bound().phase("Succeeded"), bound().namespace("other"), pod("web").on("gone")]
    {
        assert_eq!(two_in_zone_a(resident).with(web(ZONE).replicas(3)).plan().pods_by_zone(), [1, 1, 1]);
    }
}

#[test]
fn a_pod_being_moved_does_not_count_at_its_old_node() {
    let mut cluster = empty().with(node("a").deleting()).with(web(ZONE).named("moving").on("a"));
    for zone in ["b", "c"] {
        cluster = cluster.with(node(zone).zone(zone)).with(web(ZONE).named(zone).on(zone));
    }
    assert_eq!(cluster.plan().order_for("moving").zones(), ["a"]);
}

#[test]
fn a_hostname_spread_puts_no_more_than_the_skew_on_a_node() {
    assert_eq!(empty().with(web(HOSTNAME).replicas(4)).plan().fleet(), ["m.1"; 4]);
    assert_eq!(empty().with(web_with(HOSTNAME, json!({ "maxSkew": 3 })).replicas(6)).plan().fleet(), ["m.1"; 2]);
}

#[test]
fn several_spreads_hold_at_once() {
    let plan = empty().with(web(ZONE).spread(spread(HOSTNAME, "web")).replicas(6)).plan();
    assert_eq!((plan.pods_by_zone(), plan.launches.len()), ([2, 2, 2], 6));
}

#[test]
fn any_key_that_pools_can_produce_is_a_topology() {
    let pools = || {
        let pool = |name| pool(name).label("rack", name).capacity_types(&["spot", "on-demand"]);
        ["x", "y"].map(|name| pool(name).require("cell", "In", &["1", "2"])).to_vec()
    };
    for key in [CAPACITY_TYPE, ARCH, "cell", "rack"] {
        let plan = cluster_selling(assorted_types()).with(pools()).with(web(key).replicas(4)).plan();
        let sizes: Vec<_> = plan.launches.iter().map(|launch| launch.pods.len()).collect();
        assert_eq!(sizes, [2, 2], "{key}");
        assert_ne!(plan.orders[0].values(key), plan.orders[1].values(key), "{key}");
    }
}

#[test]
fn a_key_without_domains_refuses_the_pod() {
    empty().with(web("rack")).plan().assert_refused("web", &["rack"]);
}

#[test]
fn only_zones_that_a_pool_offers_are_domains() {
    let plan = cluster().with(pool("default").zones(&["a", "b"])).with(web(ZONE).replicas(6)).plan();
    assert_eq!(plan.pods_by_zone(), [3, 3, 0]);
}

#[test]
fn a_zone_that_only_an_existing_node_has_holds_the_minimum_down() {
    let cluster = full(cluster().with(pool("default").zones(&["a", "b"])), "c", node("c").zone("c").unmanaged());
    let plan = cluster.with(web(ZONE).replicas(6)).plan();
    assert_eq!(plan.pods_by_zone(), [1, 1, 0]);
    plan.assert_refused(plan.left_out()[0], &[ZONE]);
}

#[test]
fn the_minimum_is_over_the_zones_that_the_pod_selects() {
    assert_eq!(empty().with(web(ZONE).require(ZONE, "In", &["a", "b"]).replicas(6)).plan().pods_by_zone(), [3, 3, 0]);
}

#[test]
fn ignoring_node_affinity_counts_zones_that_the_pod_cannot_use() {
    let pods = web_with(ZONE, json!({ "nodeAffinityPolicy": "Ignore" })).require(ZONE, "In", &["a", "b"]).replicas(6);
    assert_eq!(empty().with(node("c").zone("c")).with(pods).plan().pods_by_zone(), [1, 1, 0]);
}

#[test]
fn honoring_node_affinity_leaves_out_pods_on_nodes_that_the_pod_does_not_select() {
    let cluster = two_in_zone_a(pod("web").on("a")).with(pool("default").label("tier", "new"));
    assert_eq!(cluster.with(web(ZONE).select("tier", "new").replicas(3)).plan().pods_by_zone(), [1, 1, 1]);
}

#[test]
fn honoring_taints_leaves_out_zones_that_the_pod_cannot_enter() {
    let cluster = cluster().with(pool("default").zones(&["a", "b"])).with(pool("gpu").taint("gpu:NoSchedule"));
    let cluster = cluster.with(node("c").zone("c").in_pool("gpu"));
    assert_eq!(cluster.clone().with(web(ZONE).replicas(6)).plan().pods_by_zone(), [1, 1, 0]);
    let honoring = web_with(ZONE, json!({ "nodeTaintsPolicy": "Honor" }));
    assert_eq!(cluster.with(honoring.replicas(6)).plan().pods_by_zone(), [3, 3, 0]);
}

#[test]
fn with_too_few_domains_the_minimum_is_zero() {
    let by_zone =
        |least| empty().with(web_with(ZONE, json!({ "minDomains": least })).replicas(6)).plan().pods_by_zone();
    assert_eq!((by_zone(3), by_zone(4)), ([2, 2, 2], [1, 1, 1]));
}

#[test]
fn match_label_keys_spread_each_revision_on_its_own() {
    let new = web_with(ZONE, json!({ "matchLabelKeys": ["revision", "absent"] })).label("revision", "2");
    let cluster = two_in_zone_a(pod("web").label("revision", "1").on("a"));
    assert_eq!(cluster.with(new.replicas(3)).plan().pods_by_zone(), [1, 1, 1]);
}

#[test]
fn a_missing_or_invalid_selector_counts_nothing() {
    let invalid = json!({ "matchExpressions": [expression("app", "In", &[])] });
    for selector in [Value::Null, invalid] {
        let pods = web_with(HOSTNAME, json!({ "labelSelector": selector })).replicas(3);
        let cluster = empty().with(node("a")).with(pod("old").on("a").replicas(2));
        assert_eq!(cluster.with(pods).plan().placements.len(), 3);
    }
}

#[test]
fn a_pod_that_spreads_others_keeps_out_of_their_crowded_zone() {
    let plan =
        two_in_zone_a(pod("db").on("a")).with(pod("p").cpu("100m").spread(spread(ZONE, "db")).replicas(5)).plan();
    assert_eq!(plan.launches.len(), 1);
    assert!(!plan.order_for("p-0").zones().contains(&"a"));
}

#[test]
fn two_workloads_that_share_a_spread_are_spread_together() {
    let big = web(ZONE).named("big").cpu("2").replicas(4);
    assert_eq!(empty().with(big).with(web(ZONE).replicas(5)).plan().pods_by_zone(), [3, 3, 3]);
}

#[test]
fn spare_room_is_used_only_as_far_as_the_skew_allows() {
    let plan = empty().with(node("a")).with(web(ZONE).replicas(6)).plan();
    assert_eq!((plan.placements.len(), plan.pods_by_zone()), (2, [0, 2, 2]));
}

#[test]
fn a_pool_that_the_pods_cannot_use_adds_no_zone() {
    let other = || pool("other").zones(&["c"]);
    for other in [other().taint("gpu:NoSchedule"), other().limit("cpu", "0"), other().types(&["m.1"])] {
        let cluster = cluster().with(pool("default").zones(&["a", "b"])).with(other);
        assert_eq!(cluster.with(web(ZONE).cpu("2").replicas(6)).plan().pods_by_zone(), [3, 3, 0]);
    }
}

#[test]
fn a_zone_counts_once_the_plan_buys_there_for_another_pod() {
    let gpu = pool("gpu").zones(&["c"]).taint("gpu:NoSchedule");
    let cluster = cluster().with(pool("default").zones(&["a", "b"])).with(gpu).with(web(ZONE).replicas(6));
    assert_eq!(cluster.with(pod("job").tolerate("gpu").select(ZONE, "c")).plan().left_out().len(), 4);
}

fn spreading_by_default(mut cluster: Cluster) -> Cluster {
    cluster.snapshot.set_default_spreads(web(ZONE).build().class.spreads.clone().into());
    cluster
}

#[test]
fn the_schedulers_default_spreads_each_owners_pods_that_have_no_spread() {
    let plain = || pod("api").cpu("100m").replicas(6);
    assert_eq!(empty().with(plain()).plan().fleet().len(), 1);
    assert_eq!(spreading_by_default(empty()).with(plain()).plan().pods_by_zone(), [2, 2, 2]);
    assert_eq!(spreading_by_default(empty().with(plain())).plan().pods_by_zone(), [2, 2, 2]);

    let numbered = |name: &str| {
        let member = pod("db").cpu("100m").owned_by("StatefulSet", "db").named(name);
        member.label("statefulset.kubernetes.io/pod-name", name)
    };
    let members = ["db-0", "db-1", "db-2"].map(numbered).to_vec();
    assert_eq!(spreading_by_default(empty()).with(members).plan().pods_by_zone(), [1, 1, 1]);
    let with_roles = ["db-0", "db-1", "db-2"].map(|name| numbered(name).label("role", name)).to_vec();
    let set = workload("StatefulSet", "db", 3, &pod("db"));
    assert_eq!(spreading_by_default(empty()).with(with_roles).with(set).plan().pods_by_zone(), [1, 1, 1]);

    let own = web_with(HOSTNAME, json!({"maxSkew": 9})).replicas(6);
    assert_eq!(spreading_by_default(empty()).with(own).plan().fleet().len(), 1);
}

#[test]
fn a_jobs_pods_get_the_default_spread_only_while_a_service_selects_them() {
    let mut cluster = spreading_by_default(empty()).with(pod("crawl").cpu("100m").owned_by("Job", "crawl").replicas(3));
    let unspread = cluster.pod("crawl-0").class.id;
    let mut select = |namespace: &str, app: Option<&str>| {
        let selector = app.map(|app| [("app".into(), app.into())].into());
        cluster.snapshot.set_service_selector(&Key::new(namespace, "front"), selector);
        cluster.plan().fleet().len()
    };
    assert_eq!([select("other", Some("crawl")), select(NAMESPACE, Some("web"))], [1, 1]);
    assert_eq!([select(NAMESPACE, Some("crawl")), select(NAMESPACE, None)], [3, 1]);
    assert_eq!(cluster.pod("crawl-0").class.id, unspread);
}
