//! Spot launches that steer away from what was reclaimed.

use std::collections::BTreeSet;

use joiner_api::labels::INSTANCE_TYPE;
use joiner_api::tuning::SPOT_AVOID_RECLAIMED;
use joiner_planner::catalog::Reclaim;
use joiner_planner::lifecycle::LaunchOptions;

use super::*;

/// With so many types, `m.0` and on, each dearer than the last.
fn launch(types: u32, steers: bool, requirement: Value, marks: Vec<Reclaim>) -> LaunchOptions {
    let pool =
        pool("default").patch(json!({ "metadata": { "annotations": { SPOT_AVOID_RECLAIMED: steers.to_string() } } }));
    let types = (0..types).map(|n| instance_type(&format!("m.{n}"), 4, 16, 1.0 + f64::from(n) / 100.0));
    let claim = requiring(planned("a", "1").of_type("m.0"), json!([requirement]));
    let cluster = cluster_selling(types).with(Class("True")).with(pool).with(claim);
    let mut catalog = cluster.catalog();
    catalog.reclaims = marks.into_iter().collect();
    admitting(&cluster, |admitter| Admitter { catalog: &catalog, ..admitter }.admit(&[cluster.claim("a")]))
        .batches
        .remove(0)
        .options
}

fn sold_as(capacity_type: &str) -> Value {
    expression(CAPACITY_TYPE, "In", &[capacity_type])
}

fn everywhere(types: std::ops::Range<u32>) -> Vec<Reclaim> {
    types.flat_map(|n| ZONES.map(|zone| Reclaim::marks(&format!("m.{n}"), zone))).flatten().collect()
}

fn types(options: &LaunchOptions) -> BTreeSet<&str> {
    options.choices.iter().map(|choice| choice.instance_type.name.as_str()).collect()
}

#[test]
fn only_the_spot_launches_of_a_pool_that_asks_are_steered() {
    for (steers, capacity_type, left) in [(true, "spot", 19), (false, "spot", 20), (true, "on-demand", 20)] {
        assert_eq!(types(&launch(20, steers, sold_as(capacity_type), everywhere(0..1))).len(), left);
    }
    let said = launch(20, true, sold_as("spot"), Reclaim::marks("m.0", "b").into()).avoided.to_string();
    assert!(said.starts_with("joiner.sh/spot-avoid-reclaimed left out m.0 in b,"), "{said}");
}

#[test]
fn fifteen_types_stay_or_all_where_there_are_fewer() {
    for (count, left) in [(20, 15), (15, 15), (3, 3), (1, 1)] {
        let options = launch(count, true, sold_as("spot"), everywhere(0..count));
        assert_eq!((types(&options).len(), options.choices.len()), (left, left));
    }
}

#[test]
fn the_most_lately_reclaimed_goes_first() {
    let mut marks = everywhere(0..2);
    marks.retain(|mark| mark.instance_type == "m.0" || mark.minutes == 60);
    let options = launch(16, true, sold_as("spot"), marks);
    assert!(!types(&options).contains("m.0") && types(&options).contains("m.1"));
}

#[test]
fn min_values_comes_before_steering() {
    let diverse = json!({ "key": INSTANCE_TYPE, "operator": "Exists", "minValues": 20 });
    assert_eq!(types(&launch(20, true, diverse, everywhere(0..2))).len(), 20);
}
