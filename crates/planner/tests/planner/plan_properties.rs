//! What holds for the plan of any cluster. `Cluster::plan` has the checker judge each one.

use joiner_api::labels::{HOSTNAME, NODE_POOL, ZONE};
use joiner_planner::model::PodClass;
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
fn the_checker_accepts_every_plan() {
    for_seeds(400, |dice| {
        let cluster = dice.busy_cluster();
        let catalog = cluster.catalog();
        let plan = joiner_planner::schedule::plan(cluster.inputs(&catalog), &|_| true);
        assert_accepted(&joiner_planner::check::plan(cluster.inputs(&catalog), &plan));
    });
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
fn a_pod_that_plainly_fits_some_pool_is_placed() {
    for_seeds(150, |dice| {
        let (zone, mut cluster) = (dice.pick(&ZONES), dice.busy_cluster());
        cluster.shortages.clear();
        let roomy = pool("roomy").label("roomy", "yes").zones(&[zone]);
        let plain = dice.sized_pod("plain").select("roomy", "yes").replicas(5);
        let plan = cluster.with(roomy).with(plain).plan();
        let missed = plan.left_out().into_iter().find(|name| name.starts_with("plain"));
        assert_eq!(missed.map(|name| plan.fate(name)), None);
    });
}

#[test]
fn planning_again_once_the_claims_are_written_launches_nothing() {
    for_seeds(150, |dice| {
        let mut cluster = dice.busy_cluster();
        let first = cluster.plan();
        // kube-scheduler fills the nodes that are open before any new one joins.
        let is_open = |host: &str| cluster.snapshot.claims().get(host).is_none_or(|claim| claim.is_initialized());
        let bound: Vec<_> = first.placements.iter().filter(|placed| is_open(&placed.host)).cloned().collect();
        cluster.fulfil(&[], &bound);
        let second = cluster.with_claims_of(&first).plan();
        assert!(second.launches.is_empty(), "{:#}\nand then {:#}", spelled_out(&first), spelled_out(&second));
    });
}

#[test]
fn whatever_the_cloud_picks_the_planned_pods_need_no_second_launch() {
    for_seeds(150, |dice| {
        let mut cluster = dice.busy_cluster();
        let first = cluster.plan();
        for pod in first.unplaced.iter().flat_map(|unplaced| &unplaced.pods) {
            cluster.snapshot.remove_pod(&pod.key);
        }
        for order in &first.orders {
            let stage = dice.pick(&[Stage::Launched, Stage::Registered]);
            cluster.add(order.machine(dice.below(order.choices.len())).stage(stage));
        }
        assert_eq!(cluster.plan().fleet(), [""; 0]);
    });
}

#[test]
fn the_planning_workload_is_placed_whole() {
    let plan = planning_workload(1000).plan();
    assert_eq!((plan.order.len(), plan.left_out().len()), (1000, 0));
}

#[test]
fn the_checker_accepts_every_plan_that_does_without_hints() {
    for_seeds(60, |dice| {
        let mut cluster = dice.busy_cluster();
        cluster.snapshot.unhinted = true;
        let cluster = cluster.with(pod("even").cpu("200m").spread(spread(ZONE, "even")).replicas(30));
        let mix: Vec<_> = (0..8).map(|index| dice.sized_pod(&format!("mix-{index}")).replicas(12)).collect();
        let cluster = cluster.with(mix).with(pod("loner").apart(term(HOSTNAME, "loner")).replicas(7));
        let mut hinted = cluster.clone();
        hinted.snapshot.unhinted = false;
        assert_eq!(cluster.plan().left_out(), hinted.plan().left_out());
    });
}

/// A pod that may run anywhere concerns every other, so the plan with it leaves out nobody. It fits nowhere.
#[test]
fn leaving_out_the_pods_of_other_pools_changes_no_plan() {
    const POOLS: [&str; 4] = ["p", "q", "r", "s"];
    let service = |dice: &mut Dice, name: &str| {
        let (app, other) = (dice.pick(&["web", "db", "api"]), dice.pick(&["web", "db", "api"]));
        let (home, away) = (dice.pick(&POOLS), dice.pick(&POOLS));
        let pod = pod(name).label("app", app).cpu(dice.pick(&["500m", "1", "3"]));
        let pod = pod.require(NODE_POOL, "In", &[home, if dice.below(4) == 0 { away } else { home }]);
        let pod = match dice.below(8) {
            0 => pod.spread_with(spread(ZONE, other), json!({ "nodeAffinityPolicy": "Ignore" })),
            1 => pod.apart(term(dice.pick(&[ZONE, HOSTNAME]), other)),
            2 => pod.near(term(dice.pick(&[ZONE, HOSTNAME]), other)),
            _ => pod,
        };
        pod.replicas(1 + dice.below(4))
    };
    for_seeds(200, |dice| {
        let mut cluster = cluster().with(POOLS.map(pool).to_vec());
        (0..6).for_each(|index| cluster.add(service(dice, &format!("theirs-{index}"))));
        for order in cluster.plan().orders {
            cluster.add(order.machine(dice.below(order.choices.len())).stage(Stage::Launched));
        }
        cluster.add(service(dice, "ours").into_iter().map(|pod| pod.label("ours", "yes")).collect::<Vec<_>>());
        let plan = |cluster: &Cluster| {
            let is_ours = |class: &PodClass| class.labels.contains_key("ours");
            let mut plan = joiner_planner::schedule::plan(cluster.inputs(&cluster.catalog()), &is_ours);
            plan.unplaced.clear();
            spelled_out(&plan)
        };
        assert_eq!(plan(&cluster), plan(&cluster.clone().with(pod("giant").label("ours", "yes").cpu("999"))));
    });
}
