//! When a saving pays for its evictions, and what a pod's earlier moves add to their price.

use jiff::SignedDuration;
use joiner_api::labels::ZONE;
use joiner_api::labels::annotations::{DISRUPTION_COST, POD_CLASSES, POD_DELETION_COST, STRANDED};
use joiner_api::tuning::EVICTION_PRICE;
use joiner_planner::model::{Phase, Surge, turnover};
use joiner_planner::relocate::{self, Stay};
use serde_json::json;

use crate::fixtures::*;

fn born(pod: PodBuilder, age: i64) -> PodBuilder {
    pod.patch(json!({ "metadata": { "creationTimestamp": ago(age) } }))
}

fn priced(dollars: &str) -> PoolBuilder {
    pool("default").patch(json!({ "metadata": { "annotations": { EVICTION_PRICE: dollars } } }))
}

/// Moving the four pods of node `a` saves $0.20 an hour.
fn oversized(pool: PoolBuilder, machine: NodeBuilder) -> Cluster {
    cluster().with(pool).with(machine.of_type("m.8")).with(born(pod("web"), 7200).on("a").replicas(4))
}

fn moves_a(cluster: &Cluster) -> bool {
    !cluster.relocate(relocate::consolidate, &[cluster.claim("a")], &cluster.allowing(1)).proposals.is_empty()
}

#[test]
fn a_saving_must_pay_for_its_evictions_within_six_hours() {
    assert_eq!(["$0", "$0.29", "0.31"].map(|price| moves_a(&oversized(priced(price), node("a")))), [true, true, false]);
    let said = oversized(priced("$1"), node("a")).consolidate().stays[0].1.to_string();
    assert!(["$0.2000/h", "6h", "$4.00", EVICTION_PRICE].iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn a_saving_on_a_node_that_has_just_come_has_to_wait() {
    let aged = |seconds| oversized(priced("$0.10"), node("a").created(ago(seconds)));
    assert!(matches!(aged(40).consolidate().stays[..], [(_, Stay::TooBrief { may_pay: true, .. })]));
    assert!(moves_a(&aged(52)));
}

/// Beside the oversized node runs a full one, whose pods have these ages.
fn with_arrivals(ages: impl Iterator<Item = i64>) -> Cluster {
    let pods = ages.enumerate().map(|(n, age)| born(pod(&format!("job-{n}")), age).cpu("1").on("b"));
    oversized(pool("default"), node("a")).with(node("b").of_type("m.16")).with(pods.collect::<Vec<_>>())
}

#[test]
fn a_saving_lasts_only_until_the_pools_pods_have_turned_over() {
    let (busy, rolled_once) = (with_arrivals((0..16).map(|n| 5 * n)), with_arrivals((0..16).map(|n| 5 + n)));
    assert_eq!(turnover(&busy.snapshot, "default", NOW), Some(SignedDuration::from_secs(100)));
    assert_eq!(turnover(&rolled_once.snapshot, "default", NOW), None);
    assert_eq!([moves_a(&busy), moves_a(&rolled_once)], [false, true]);
}

/// Evicts the pod `from` off a node that a command drains, and has its ReplicaSet make the pods `to`.
fn evict(cluster: &mut Cluster, web: &PodBuilder, from: &str, to: &[&str]) {
    cluster.add(node("old").command(&command("c", Phase::Committed, &[])).deleting());
    let running = born(web.clone().named(from).label(ZONE, "a"), 0).on("old");
    cluster.add(vec![running.clone(), running.terminating()]);
    to.iter().for_each(|name| cluster.add(born(web.clone().named(name), 0)));
}

#[test]
fn only_the_successor_of_an_evicted_pod_counts_as_moved() {
    let (mut cluster, web) = (cluster().with(pool("default")), pod("web").cpu("4").host_port(80));
    evict(&mut cluster, &web, "first", &["successor", "scale-up"]);
    let marks = cluster.plan().plan.launches.into_iter().map(|launch| {
        let claim = relocate::claim_for(&cluster.snapshot, &launch, "new", NOW);
        (launch.pods[0].key.name.to_string(), claim.metadata.annotations.unwrap().remove(STRANDED))
    });
    let marks: std::collections::BTreeMap<_, _> = marks.collect();
    assert_eq!((marks["successor"].as_deref(), marks["scale-up"].as_deref()), (Some("1"), None));
}

#[test]
fn each_move_in_a_row_makes_the_next_dearer_even_where_evictions_are_free() {
    let (mut cluster, web) = (cluster().with(priced("$0")).with(node("a").of_type("m.8")), pod("web").cpu("4"));
    let mut moves_again = |round: usize| {
        let next = format!("web-{}", round + 1);
        evict(&mut cluster, &web, &format!("web-{round}"), &[&next]);
        moves_a(&cluster.clone().with(born(web.clone().named(&next), 0).on("a")))
    };
    assert_eq!([0, 1, 2].map(&mut moves_again), [true, true, false]);
}

#[test]
fn a_stranded_pod_stays_dear_over_a_restart_and_for_ever_longer() {
    let seats = json!({ String::from(pod("web").build().class.id): 1 }).to_string();
    let moves = |(count, age)| {
        let marked = node("a").of_type("m.8").annotate_claim(STRANDED, count).annotate_claim(POD_CLASSES, &seats);
        moves_a(&cluster().with(pool("default")).with(marked.created(ago(age))).with(born(pod("web"), age).on("a")))
    };
    let cases = [("1", 600), ("4", 600), ("4", 15_000), ("5", 15_000), ("many", 600)];
    assert_eq!(cases.map(moves), [true, false, true, false, true]);
}

#[test]
fn a_stand_in_counts_as_a_move_of_the_pod_that_it_stands_in_for() {
    let old = pod("web").annotate(Surge::ANNOTATION, &ago(5).to_string()).on("b");
    let stand_in = pod("web").named("new").owned_by("Pod", "web").annotate(Surge::ANNOTATION, "stand-in");
    let cluster = cluster().with(pool("default")).with(node("b").deleting()).with(vec![old, stand_in]);
    assert_eq!(cluster.snapshot.moves_of(&cluster.pod("new"), NOW), 1);
}

#[test]
fn a_disruption_cost_outranks_a_deletion_cost_which_says_nothing_once_joiner_writes_it() {
    let weight = |pod: PodBuilder, writes| {
        let mut cluster = cluster().with(pod);
        cluster.snapshot.writes_deletion_costs = writes;
        cluster.snapshot.eviction_weight(&cluster.pod("web"))
    };
    let cheap = pod("web").annotate(POD_DELETION_COST, &(-1 << 27).to_string());
    let dear = cheap.clone().annotate(DISRUPTION_COST, &(1 << 27).to_string());
    assert_eq!([weight(cheap.clone(), false), weight(cheap, true), weight(dear, false)], [0.0, 1.0, 2.0]);
}

#[test]
fn a_pool_at_its_node_limit_merges_nodes_for_a_pod_that_waits() {
    let mut full = cluster().with(pool("default").limit("nodes", "3"));
    for name in ["a", "b", "c"] {
        full = full.with(node(name)).with(pod(name).cpu("4").on(name));
    }
    assert_eq!(full.consolidate().proposals.len(), 0);
    let mut cluster = full.with(pod("late").cpu("2"));
    let [merge] = &cluster.consolidate().proposals[..] else { panic!("one merge is enough") };
    assert_eq!((merge.candidates.len(), merge.launches.len()), (2, 1));
    cluster.enact(merge);
    assert_eq!(cluster.plan().left_out(), [""; 0]);
}
