//! Savings Plans and Reserved Instances are filled first, and what overflows them costs its list price.

use joiner_api::labels::{CAPACITY_TYPE, HOSTNAME, ZONE};
use joiner_planner::check::{self, Rule};
use joiner_planner::model::bad_commitments;
use joiner_planner::schedule;
use serde_json::json;

use crate::fixtures::*;

/// Pays for $0.40 of use at list price, which is 8 CPUs of the `m` family.
const PLAN: &str = "savings-plan hourly=0.30 discount=25%";

fn declaring(pool: PoolBuilder, name: &str, text: &str) -> PoolBuilder {
    pool.patch(json!({ "metadata": { "annotations": { format!("joiner.sh/commitment-{name}"): text } } }))
}

fn flexible(name: &str) -> PoolBuilder {
    pool(name).capacity_types(&["spot", "on-demand"])
}

fn under(commitment: &str) -> Cluster {
    cluster_selling(assorted_types()).with(declaring(flexible("default"), "ours", commitment))
}

/// The cheapest type of each claim that can only be launched on demand.
fn on_demand(plan: &Planned) -> Vec<&str> {
    plan.orders.iter().filter(|order| order.values(CAPACITY_TYPE) == ["on-demand"]).map(Order::cheapest).collect()
}

#[test]
fn a_savings_plan_is_filled_and_the_rest_is_spot() {
    let plan = under(PLAN).with(pod("web").memory("4Gi").replicas(20)).plan();
    assert!((0.35..0.41).contains(&plan.covered), "{}", plan.covered);
    assert!(plan.price() - plan.covered < 12.5 * 0.02, "{:?}", plan.launches);
    assert!(plan.launches.iter().any(|launch| launch.commitment.as_deref() == Some("joiner.sh/commitment-ours")));
}

#[test]
fn reserved_instances_shape_the_nodes_and_hold_them_to_their_zone() {
    let plan = under("reserved-instances type=r.2 count=3 zone=b").with(pod("web").replicas(30)).plan();
    assert_eq!(on_demand(&plan), ["r.2"; 3]);
    for order in plan.orders.iter().filter(|order| order.cheapest() == "r.2") {
        assert_eq!((order.types(), order.zones()), (vec!["r.2"], vec!["b"]));
    }
}

#[test]
fn a_family_plan_buys_its_family() {
    let plan = under("savings-plan family=r hourly=0.14 discount=50%").with(pod("web").replicas(30)).plan();
    assert_eq!(on_demand(&plan), ["r.4"]);
}

#[test]
fn nodes_and_claims_of_every_pool_use_a_commitment_up() {
    let cluster = under("reserved-instances type=m.4 count=3").with(pool("other").taint("other:NoSchedule"));
    let cluster = cluster.with(node("a").in_pool("other").of_type("m.4")).with(pod("web").cpu("4").replicas(3));
    let plan = cluster.plan();
    assert_eq!(on_demand(&plan), ["m.4"; 2]);
    assert_eq!(on_demand(&cluster.with_claims_of(&plan).with(pod("late").cpu("4")).plan()), [""; 0]);
}

#[test]
fn what_reserved_instances_leave_over_passes_to_a_plan() {
    let pool = declaring(declaring(flexible("default"), "plan", PLAN), "ri", "reserved-instances type=m.4 count=1");
    let full = |name| (node(name).of_type("m.4"), pod(name).cpu("4").on(name));
    let mut cluster = cluster().with(pool).with(pod("web").cpu("4").replicas(3));
    for (node, pod) in [full("a"), full("b")] {
        cluster = cluster.with(node).with(pod);
    }
    assert_eq!(on_demand(&cluster.plan()), ["m.4"]);
}

#[test]
fn a_lighter_pool_fills_it_unless_the_pod_asks_for_spot() {
    let spot = pool("spot").capacity_types(&["spot"]).weight(100);
    let cluster = cluster().with(spot).with(declaring(pool("steady"), "ours", PLAN));
    let plan = cluster.with(pod("any").cpu("2")).with(pod("picky").select(CAPACITY_TYPE, "spot")).plan();
    assert_eq!((plan.pool_of("any"), plan.pool_of("picky")), ("steady", "spot"));
}

#[test]
fn topology_holds_on_committed_nodes() {
    let web = pod("web").spread(spread(ZONE, "web")).apart(term(HOSTNAME, "web"));
    let plan = under("reserved-instances type=m.2 count=5 zone=a").with(web.replicas(9)).plan();
    assert_eq!((plan.pods_by_zone(), on_demand(&plan).len()), ([3, 3, 3], 3));
}

#[test]
fn a_bad_declaration_is_named_and_changes_nothing() {
    let cases = [
        ("", "not savings-plan or reserved-instances"),
        ("savings-plan hourly=3", "needs discount="),
        ("savings-plan hourly=NaN discount=10%", "hourly \"NaN\""),
        ("savings-plan hourly=3 discount=100%", "discount \"100%\""),
        ("savings-plan hourly=3 discount=0.3", "discount \"0.3\""),
        ("savings-plan hourly=3 discount=30% zone=a", "takes no \"zone\""),
        ("reserved-instances type=m.4 count=-1", "count \"-1\""),
        ("reserved-instances type=m.4 count=1 count=2", "twice"),
    ];
    for (text, words) in cases {
        let cluster = under(text).with(pod("web"));
        let faults = bad_commitments(&cluster.snapshot, &cluster.snapshot.pools["default"]);
        assert!(faults[0].to_string().contains(words), "{faults:?}");
        assert_eq!(on_demand(&cluster.plan()), [""; 0]);
    }
}

#[test]
fn one_name_is_one_commitment() {
    let one = "reserved-instances type=m.4 count=1";
    let cluster =
        under(one).with(declaring(flexible("same"), "ours", one)).with(declaring(flexible("unlike"), "ours", PLAN));
    let faults = cluster.snapshot.pools.values().map(|pool| bad_commitments(&cluster.snapshot, pool).len());
    assert_eq!(faults.collect::<Vec<_>>(), [0, 0, 1]);
    assert_eq!(on_demand(&cluster.with(pod("web").cpu("4").replicas(3)).plan()), ["m.4"]);
}

#[test]
fn the_checker_catches_a_plan_that_overstates_its_cover() {
    let cluster = under(PLAN).with(pod("web").replicas(30));
    let (catalog, mut plan) = (cluster.catalog(), cluster.plan().plan);
    plan.covered *= 1.5;
    assert_eq!(check::plan(cluster.inputs(&catalog), &plan)[0].rule, Rule::Commitment);
}

#[test]
fn a_move_is_priced_again_with_the_other_commands_counted_as_done() {
    let cluster =
        under("reserved-instances type=m.4 count=1").with(node("a").of_type("m.4")).with(node("b").of_type("m.4"));
    let saved = |cluster: &Cluster| {
        let (catalog, removed) = (cluster.catalog(), [cluster.claim("a")]);
        let leaving_by = joiner_planner::model::Claim::leaving_by;
        schedule::committed_prices(cluster.inputs(&catalog), &removed, &[], &leaving_by).expect("a commitment").0
    };
    assert_dollars(saved(&cluster), 0.2);
    let other = command("c", joiner_planner::model::Phase::Tentative, &[]);
    assert!(saved(&cluster.with(node("b").of_type("m.4").command(&other))) < 0.001);
}

fn running(cluster: Cluster, name: &str, machine: NodeBuilder, cpu: &str) -> Cluster {
    cluster.with(machine).with(pod(name).cpu(cpu).on(name))
}

#[test]
fn consolidation_moves_spot_onto_an_unused_commitment_and_stays_there() {
    let mut cluster = running(under("reserved-instances type=m.4 count=1"), "a", node("a").of_type("c.4").spot(), "4");
    let outcome = cluster.consolidate();
    assert_eq!(outcome.proposals[0].to_string(), "1 node to 1, saves $0.064/h");
    cluster.enact(&outcome.proposals[0]);
    let outcome = cluster.consolidate();
    assert!(outcome.proposals.is_empty());
    assert!(outcome.stays[0].1.to_string().starts_with("joiner.sh/commitment-ours already pays for it"));
}

#[test]
fn only_the_overflow_leaves_for_spot() {
    let mut cluster = under("reserved-instances type=m.4 count=2");
    for name in ["a", "b", "c"] {
        cluster = running(cluster, name, node(name).of_type("m.4"), "4");
    }
    for _ in 0..3 {
        cluster.consolidate().proposals.iter().for_each(|proposal| cluster.enact(proposal));
    }
    let kept = cluster.snapshot.claims().values().filter(|claim| claim.label(CAPACITY_TYPE) == Some("on-demand"));
    assert_eq!((kept.count(), cluster.snapshot.claims().len()), (2, 3));
}

#[test]
fn consolidation_settles_under_any_mix_of_commitments() {
    use rand::{RngExt, SeedableRng};
    for seed in 0..40 {
        let mut dice = rand::rngs::Xoshiro256PlusPlus::seed_from_u64(seed);
        let declared = [
            format!("savings-plan hourly={} discount=30%", dice.random_range(0.0..0.8)),
            format!("savings-plan family=r hourly={} discount=40%", dice.random_range(0.0..0.4)),
            format!("reserved-instances type=m.4 count={}", dice.random_range(0..4)),
            format!("reserved-instances type=m.4 zone=b count={}", dice.random_range(0..3)),
        ];
        let pool =
            declared.iter().zip(0..).fold(flexible("default"), |pool, (text, n)| declaring(pool, &n.to_string(), text));
        let mut cluster = cluster_selling(assorted_types()).with(pool);
        for name in (0..10).map(|index| format!("n{index}")) {
            let machine = node(&name)
                .of_type(["m.4", "r.4", "c.8"][dice.random_range(0..3)])
                .zone(ZONES[dice.random_range(0..3)]);
            let machine = if dice.random() { machine.spot() } else { machine };
            cluster = running(cluster, &name, machine, &dice.random_range(1..5).to_string());
        }
        let is_settled = |_: &usize| {
            let proposals = cluster.consolidate().proposals;
            proposals.iter().for_each(|proposal| cluster.enact(proposal));
            proposals.is_empty()
        };
        assert!((0..20).find(is_settled).is_some(), "seed {seed}");
    }
}
