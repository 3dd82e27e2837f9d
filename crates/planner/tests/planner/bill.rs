//! Nodes are bought, launched and replaced by their whole bill.

use joiner_api::labels::INSTANCE_TYPE;
use joiner_api::resources::{MEMORY, PODS};
use joiner_api::{CapacityType, Resources};
use joiner_planner::catalog::Bill;
use joiner_planner::lifecycle::{Availability, LaunchOptions};
use serde_json::json;

use crate::fixtures::*;

/// The small type is a tenth cheaper for each CPU.
fn small_and_large() -> [TypeBuilder; 2] {
    [instance_type("small", 1, 4, 0.045), instance_type("large", 8, 32, 0.4)]
}

fn with_disks(price: f64) -> Cluster {
    cluster_selling(small_and_large().map(|kind| kind.disks(price)))
}

/// `t.2` is the cheaper up to 1.4 CPUs.
fn burstable_and_fixed() -> Cluster {
    cluster_selling([instance_type("t.2", 2, 4, 0.03).burstable(400, 0.05), instance_type("c.2", 2, 4, 0.08)])
}

fn annotated(annotations: serde_json::Value) -> PoolBuilder {
    pool("default").patch(json!({ "metadata": { "annotations": annotations } }))
}

fn bought_for(name: &str, kind: &str, cpu: &str) -> NodeBuilder {
    node(name).of_type(kind).patch_claim(json!({ "spec": { "resources": { "requests": { "cpu": cpu } } } }))
}

/// What the cloud is asked for, for the plan's first claim.
fn request(cluster: &Cluster) -> LaunchOptions {
    let catalog = cluster.catalog();
    let availability = Availability::of(&cluster.snapshot, &catalog, "default", Default::default()).unwrap();
    availability.options(&cluster.plan().orders[0].claim, &Resources::default()).unwrap()
}

fn types(options: &LaunchOptions) -> Vec<&str> {
    let mut names: Vec<_> = options.choices.iter().map(|choice| choice.instance_type.name.as_str()).collect();
    names.dedup();
    names
}

#[test]
fn disks_make_one_large_node_cheaper_than_many_small() {
    let plan = |disks| with_disks(disks).with(pool("default")).with(pod("p").replicas(8)).plan();
    assert_eq!(plan(0.0).fleet(), ["small"; 8]);
    assert_eq!(plan(0.02).fleet(), ["large"]);
    assert_dollars(plan(0.02).price(), 0.42);
}

#[test]
fn consolidation_merges_nodes_to_save_their_disks() {
    let mut cluster = with_disks(0.04).with(pool("default"));
    for name in (0..8).map(|n| format!("n{n}")) {
        cluster = cluster.with(node(&name).of_type("small")).with(pod("p").named(&name).on(&name));
    }
    assert_dollars(cluster.cost(), 0.68);
    cluster.consolidate().proposals.iter().for_each(|proposal| cluster.enact(proposal));
    assert_dollars(cluster.cost(), 0.44);
}

#[test]
fn an_address_is_paid_only_in_the_zone_that_gives_one() {
    let cluster = cluster_selling([instance_type("m.1", 1, 4, 0.05).public_in("a", 0.005)]).with(pod("p"));
    assert_dollars(cluster.clone().with(pool("default").zones(&["a"])).plan().price(), 0.055);
    assert_eq!(request(&cluster.with(pool("default"))).choices[0].zone, "b");
}

#[test]
fn an_overlay_changes_the_instance_alone() {
    let half = overlay("deal").require(INSTANCE_TYPE, "In", &["large"]).price("0.2");
    let cluster = with_disks(0.02).with(pool("default")).with(half).with(node("a").of_type("large"));
    let bill = cluster.catalog().bill_of(&cluster.snapshot, &cluster.claim("a"));
    assert_eq!(bill, Some(Bill { instance: 0.2, disks: 0.02, ..Bill::default() }));
}

#[test]
fn a_commitment_pays_for_the_instance_alone() {
    let pool = annotated(json!({ "joiner.sh/commitment-a": "savings-plan hourly=0.60 discount=25%" }));
    let plan = with_disks(0.02).with(pool).with(pod("p").cpu("8")).plan();
    assert!((plan.price() - plan.covered - 0.02).abs() < 1e-3, "{} of {}", plan.covered, plan.price());
}

#[test]
fn a_limit_in_dollars_counts_the_instance_alone() {
    let pool = annotated(json!({ "joiner.sh/limit-group": "g", "joiner.sh/limit-group-max": "dollars-per-hour=0.8" }));
    let plan = with_disks(0.02).with(pool).with(pod("p").cpu("8").replicas(3)).plan();
    assert_eq!(plan.fleet(), ["large"; 2]);
}

#[test]
fn light_pods_get_burstable_types_and_busy_pods_do_not() {
    for (cpu, kind, price) in [("300m", "t.2", 0.03), ("1", "t.2", 0.06), ("1800m", "c.2", 0.08)] {
        let cluster = burstable_and_fixed().with(pool("default")).with(pod("p").cpu(cpu));
        assert_dollars(cluster.plan().price(), price);
        assert_eq!(types(&request(&cluster))[0], kind, "{cpu}");
    }
}

#[test]
fn daemons_use_up_the_baseline() {
    let cluster = burstable_and_fixed().with(pool("default")).with(daemon_set(pod("agent").cpu("400m")));
    assert_dollars(cluster.with(pod("p").cpu("200m")).plan().price(), 0.04);
}

#[test]
fn a_burstable_node_is_filled_only_to_its_baseline_where_more_would_cost_more() {
    let types = [instance_type("t.2", 2, 4, 0.01).burstable(400, 0.05), instance_type("c.2", 2, 4, 0.08)];
    let plan = cluster_selling(types).with(pool("default")).with(pod("p").cpu("200m").replicas(20)).plan();
    assert_dollars(plan.price(), 0.1);
    assert_dollars(plan.lower_bound, 0.1);
}

#[test]
fn the_cloud_is_told_the_order_only_when_credits_change_it() {
    let is_told = |cpu| request(&burstable_and_fixed().with(pool("default")).with(pod("p").cpu(cpu))).overlaid;
    assert_eq!(["300m", "1800m"].map(is_told), [false, true]);
}

#[test]
fn a_busy_burstable_node_is_replaced_once_and_by_no_type_like_it() {
    let mut cluster = burstable_and_fixed().with(pool("default")).with(bought_for("a", "t.2", "2"));
    cluster.add(pod("p").cpu("2").on("a"));
    let proposal = cluster.consolidate().proposals.remove(0);
    assert_dollars(proposal.price_before, 0.11);
    assert_eq!(cluster.orders(&proposal.launches)[0].types(), ["c.2"]);
    cluster.enact(&proposal);
    assert!(cluster.consolidate().proposals.is_empty());
}

#[test]
fn the_bill_that_is_shown_follows_the_pods_that_a_node_has_now() {
    let cluster = burstable_and_fixed().with(pool("default")).with(bought_for("a", "t.2", "100m"));
    let cluster = cluster.with(pod("p").cpu("1400m").on("a"));
    assert_dollars(cluster.catalog().bill_of(&cluster.snapshot, &cluster.claim("a")).unwrap().credits, 0.05);
    assert_dollars(cluster.cost(), 0.03);
}

/// `nano` has the cheapest pod slots, and next to no memory.
fn nano_and_roomy() -> Cluster {
    let nano = instance_type("nano", 2, 1, 0.004).resource(MEMORY, 15 << 20).resource(PODS, 4);
    cluster_selling([nano, instance_type("roomy", 2, 4, 0.08)])
}

#[test]
fn pods_without_requests_get_room_on_new_nodes_and_keep_it() {
    let mut cluster = nano_and_roomy().with(pool("default")).with(pod("p").cpu("0").replicas(20));
    let plan = cluster.plan();
    assert_eq!(plan.fleet(), ["roomy"]);
    cluster.fulfil(&plan.launches, &plan.placements);
    assert!(cluster.consolidate().proposals.is_empty());
}

#[test]
fn a_pod_without_requests_is_refused_nowhere_for_room_that_it_did_not_ask_for() {
    let full = nano_and_roomy().with(pool("default")).with(node("a").of_type("nano")).with(pod("q").cpu("2").on("a"));
    assert_eq!(full.with(pod("p").cpu("0")).plan().host_of("p"), Some("a"));
    assert_eq!(
        nano_and_roomy().with(pool("default").types(&["nano"])).with(pod("p").cpu("0")).plan().fleet(),
        ["nano"]
    );
}

#[test]
fn scarce_node_slots_are_not_spent_on_small_nodes_nor_split_again() {
    let limited = |nodes| with_disks(0.0).with(pool("default").limit("nodes", nodes)).with(pod("p").replicas(7));
    assert_eq!(limited("1000").plan().fleet(), ["small"; 7]);
    let mut cluster = limited("8");
    let plan = cluster.plan();
    assert_eq!(plan.fleet(), ["large"]);
    cluster.fulfil(&plan.launches, &plan.placements);
    assert!(cluster.consolidate().proposals.is_empty());
}

#[test]
fn a_spot_request_takes_far_dearer_types_only_until_it_has_fifteen() {
    let listed = |step: f64| {
        let kinds = (0..40).map(|n| instance_type(&format!("m.{n}"), 4, 16, 1.0 + f64::from(n) * step));
        let options = request(&cluster_selling(kinds).with(pool("default").capacity_types(&["spot"])).with(pod("p")));
        assert_eq!(options.capacity_type, CapacityType::Spot);
        types(&options).len()
    };
    assert_eq!([0.5, 0.014, 0.001].map(listed), [15, 22, 40]);
}

#[test]
fn a_spot_request_leaves_out_a_type_that_only_looks_cheapest() {
    let cluster = burstable_and_fixed().with(pool("default").capacity_types(&["spot"])).with(pod("p").cpu("2"));
    assert_eq!(types(&request(&cluster)), ["c.2"]);
}
