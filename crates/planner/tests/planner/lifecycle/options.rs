use std::collections::BTreeSet;

use joiner_api::{CapacityType, Shortage, labels};
use joiner_planner::lifecycle::{Cause, LaunchOptions};

use super::*;

const FAMILY: &str = "karpenter.k8s.aws/instance-family";

fn options(cluster: Cluster, claim: NodeBuilder) -> LaunchOptions {
    admit(&cluster.with(Class("True")).with(pool("default")).with(claim)).batches.remove(0).options
}

fn types(options: &LaunchOptions) -> BTreeSet<&str> {
    options.choices.iter().map(|choice| choice.instance_type.name.as_str()).collect()
}

fn any_capacity(cpus: &str) -> NodeBuilder {
    requiring(planned("a", cpus), json!([]))
}

fn shortage(capacity_type: Option<CapacityType>, zone: Option<&str>) -> Shortage {
    Shortage { capacity_type, instance_type: None, zone: zone.map(Into::into), node_class: None }
}

#[test]
fn only_types_that_hold_the_requests_are_offered_cheapest_first() {
    let options = options(cluster(), planned("a", "9"));
    assert_eq!(types(&options), ["m.16", "m.32"].into());
    assert!(options.choices.is_sorted_by_key(|choice| choice.price));
}

#[test]
fn spot_is_preferred_but_never_at_more_than_the_cheapest_on_demand_price() {
    let options = options(cluster(), any_capacity("4"));
    assert_eq!((options.capacity_type, types(&options)), (CapacityType::Spot, ["m.4", "m.8"].into()));
}

#[test]
fn sold_out_offerings_are_left_out() {
    let scarce = cluster().with(shortage(Some(CapacityType::Spot), None)).with(shortage(None, Some("b")));
    let options = options(scarce, any_capacity("4"));
    assert_eq!(options.capacity_type, CapacityType::OnDemand);
    assert!(options.choices.iter().all(|choice| choice.zone != "b"));
}

#[test]
fn a_claim_with_nothing_on_offer_is_refused() {
    let cluster =
        cluster().with(Class("True")).with(pool("default")).with(planned("a", "1")).with(shortage(None, None));
    assert!(matches!(admit(&cluster).refused[..], [(_, Cause::InsufficientCapacity(_))]));
}

#[test]
fn gpu_types_are_offered_only_when_nothing_else_will_do() {
    assert!(!types(&options(cluster_selling(assorted_types()), planned("a", "1"))).contains("g.8"));
    let trainer =
        planned("a", "1").patch_claim(json!({ "spec": { "resources": { "requests": { "nvidia.com/gpu": "1" } } } }));
    assert_eq!(types(&options(cluster_selling(assorted_types()), trainer)), ["g.8"].into());
}

fn seventy_of_one_family_then_two_dear_ones() -> Cluster {
    let cheap = (0..70).map(|n| instance_type(&format!("m.{n}"), 4, 16, 0.1 + f64::from(n) / 100.0));
    cluster_selling(cheap.chain([instance_type("x.4", 4, 16, 5.0), instance_type("y.4", 4, 16, 6.0)]))
}

#[test]
fn the_sixty_cheapest_types_are_kept() {
    let options = options(seventy_of_one_family_then_two_dear_ones(), planned("a", "1"));
    assert_eq!(types(&options).len(), 60);
    assert!(types(&options).contains("m.59") && !types(&options).contains("m.60"));
}

#[test]
fn the_cut_keeps_the_types_that_min_values_needs() {
    let diverse =
        |count| requiring(planned("a", "1"), json!([{ "key": FAMILY, "operator": "Exists", "minValues": count }]));
    let options = options(seventy_of_one_family_then_two_dear_ones(), diverse(3));
    assert_eq!((options.capacity_type, types(&options).len()), (CapacityType::Spot, 15));
    assert!(types(&options).is_superset(&["m.0", "x.4", "y.4"].into()));

    let cluster = seventy_of_one_family_then_two_dear_ones().with(Class("True")).with(pool("default")).with(diverse(4));
    assert!(matches!(&admit(&cluster).refused[..], [(_, Cause::InsufficientCapacity(why))] if why.contains(FAMILY)));
    let relaxed =
        admitting(&cluster, |admitter| Admitter { relax_min_values: true, ..admitter }.admit(&[cluster.claim("a")]));
    assert_eq!(relaxed.batches.len(), 1);
}

#[test]
fn a_sold_out_zone_still_counts_towards_min_values() {
    let claim = requiring(planned("a", "1"), json!([{ "key": labels::ZONE, "operator": "Exists", "minValues": 3 }]));
    let options = options(cluster().with(shortage(None, Some("c"))), claim);
    assert_eq!(options.choices.iter().map(|choice| choice.zone.as_str()).collect::<BTreeSet<_>>(), ["a", "b"].into());
}

#[test]
fn an_overlay_reorders_the_options_and_says_so() {
    let bargain = overlay("deal").require("node.kubernetes.io/instance-type", "In", &["m.32"]).price("0.01");
    let options = options(cluster().with(bargain), planned("a", "1"));
    assert!(options.overlaid);
    assert_eq!(options.choices[0].instance_type.name, "m.32");
}

#[test]
fn a_second_launch_agrees_with_the_labels_that_the_first_left() {
    let claim = any_capacity("1")
        .label(labels::INSTANCE_TYPE, "m.8")
        .label(labels::ZONE, "b")
        .label(CAPACITY_TYPE, "on-demand");
    let options = options(cluster(), claim);
    let places: Vec<_> = options.choices.iter().map(|it| (it.instance_type.name.as_str(), it.zone.as_str())).collect();
    assert_eq!((options.capacity_type, places), (CapacityType::OnDemand, vec![("m.8", "b")]));
}
