//! What holds for the plan of any cluster. `Cluster::plan` has the checker judge each one.

use joiner_planner::schedule::Plan;
use serde_json::{Value, json};

use crate::fixtures::*;

fn spelled_out(plan: &Plan) -> Value {
    let launch = |launch: &joiner_planner::schedule::Launch| {
        json!([launch.to_claim("claim"), launch.pods.iter().map(|pod| &pod.key).collect::<Vec<_>>()])
    };
    json!({
        "launches": plan.launches.iter().map(launch).collect::<Vec<_>>(),
        "placements": plan.placements.iter().map(|placed| (&placed.pod.key, &placed.host)).collect::<Vec<_>>(),
        "refusals": plan.unplaced.iter().map(|unplaced| unplaced.refusal.to_string()).collect::<Vec<_>>(),
        "order": plan.order,
    })
}

#[test]
fn equal_inputs_give_equal_plans() {
    for_seeds(60, |dice| {
        let seed = dice.below(1 << 30) as u64;
        let plan = || spelled_out(&Dice::new(seed).busy_cluster().plan());
        assert_eq!(plan(), plan());
    });
}

#[test]
fn the_planning_workload_is_placed_whole() {
    let plan = planning_workload(1000).plan();
    assert_eq!((plan.order.len(), plan.left_out().len()), (1000, 0));
}
