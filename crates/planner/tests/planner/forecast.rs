//! The stages of decision, taken in turn on a copy of the cluster.

use joiner_planner::decide::{Forecast, Settings, Stage};
use joiner_planner::disruption::Reason;
use serde_json::json;

use crate::fixtures::*;

fn with_static_capacity() -> Settings {
    Settings { static_capacity: true, ..Settings::default() }
}

/// The round and the reason of each disruption, and whether that was all.
fn disruptions(cluster: &Cluster, settings: &Settings, is_out_of_time: bool) -> (Vec<(usize, Reason)>, bool) {
    let catalog = cluster.catalog();
    let forecast = Forecast::settled(settings, &cluster.snapshot, &catalog, NOW, || is_out_of_time);
    (forecast.steps.iter().map(|step| (step.round, step.reason)).collect(), forecast.is_settled)
}

#[test]
fn pools_grow_before_any_node_is_disrupted() {
    let stages: Vec<_> = with_static_capacity().stages().collect();
    assert_eq!(stages[..3], [Stage::Scale, Stage::Provision, Stage::Disrupt(Reason::Empty)]);
    assert_eq!(Settings::default().stages().collect::<Vec<_>>(), stages[1..]);
}

#[test]
fn a_reason_is_stored_under_its_name() {
    for &reason in Reason::ALL {
        assert_eq!(json!(reason), reason.method().name);
        assert_eq!(Reason::named(reason.method().name), Some(reason));
    }
}

#[test]
fn a_waiting_pod_is_bound_to_the_node_that_is_bought_for_it() {
    let cluster = cluster().with(pool("default")).with(pod("web"));
    let (settings, catalog) = (Settings::default(), cluster.catalog());
    let forecast = Forecast::provisioned(&settings, &cluster.snapshot, &catalog, NOW);
    assert_eq!((forecast.waiting, forecast.bought.len()), (1, 1));
    assert_eq!(forecast.cluster.pods()[&cluster.pod("web").key].node.as_ref(), forecast.bought.keys().next());
}

#[test]
fn a_budget_of_one_takes_a_round_for_each_node_until_time_runs_out() {
    let cluster = cluster().with(pool("default").budget("1")).with(vec![node("a"), node("b")]);
    let settings = Settings::default();
    assert_eq!(disruptions(&cluster, &settings, false), (vec![(1, Reason::Empty), (2, Reason::Empty)], true));
    assert_eq!(disruptions(&cluster, &settings, true), (vec![(1, Reason::Empty)], false));
}

#[test]
fn a_static_pool_is_rolled_only_with_its_feature_gate() {
    let cluster = cluster().with(pool("default").replicas(1)).with(node("a").drifted());
    assert_eq!(disruptions(&cluster, &with_static_capacity(), false), (vec![(1, Reason::Drifted)], true));
    assert_eq!(disruptions(&cluster, &Settings::default(), false), (Vec::new(), true));
}
