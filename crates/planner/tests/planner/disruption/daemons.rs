//! Nodes that are too full for a DaemonSet's pod.

use joiner_api::hash;
use joiner_api::labels::annotations::{DAEMONS_SINCE, POOL_HASH_VERSION, ROOM_FOR};
use joiner_planner::disruption::drift::{Drift, Refused, daemons_since_is_due, room_for};
use joiner_planner::lifecycle::POOL_STAMP;
use joiner_planner::model::Key;

use super::*;

fn agent(cpu: &str) -> PodBuilder {
    pod("agent").owned_by("DaemonSet", "agent").cpu(cpu)
}

fn meant_for(node: &str, pod: PodBuilder) -> PodBuilder {
    pod.node_term(json!({ "matchFields": [expression("metadata.name", "In", &[&node_name(node)])] }))
}

/// Node `a` has four CPUs and three are taken. The DaemonSet's pod for it has waited for ten minutes.
fn crowded(pool: PoolBuilder, agent: PodBuilder) -> Cluster {
    let full = cluster().with(pool).with(node("a")).with(pod("web").cpu("3").on("a"));
    full.with(daemon_set(agent.clone())).with(meant_for("a", agent))
}

fn taken_over(seconds: i64) -> PoolBuilder {
    let notes = json!({ POOL_HASH_VERSION: hash::VERSION, DAEMONS_SINCE: ago(seconds) });
    pool("default").patch(json!({ "metadata": { "annotations": notes } }))
}

fn ours() -> PoolBuilder {
    taken_over(3600)
}

fn no_room() -> DriftStatus {
    DriftStatus::Drifted(Drift::DaemonSet { set: Key::new(NAMESPACE, "agent") })
}

#[test]
fn a_node_too_full_for_a_daemon_gives_way_to_one_with_room() {
    let cluster = crowded(ours(), agent("2"));
    assert_eq!(verdict_on(&cluster, "a"), no_room());
    assert_eq!(verdict_on(&cluster.clone().with(marked("a", &command(Reason::Drifted, &[]))), "a"), no_room());
    let proposal = round(&cluster.with(node("a").drifted()), Reason::Drifted).proposals.remove(0);
    assert_dollars(proposal.price_after, 0.4);
}

#[test]
fn no_node_drifts_for_a_daemon_that_a_new_one_would_not_help() {
    let cases = [
        ("it fits", crowded(ours(), agent("1"))),
        ("it is for other nodes", crowded(ours(), agent("2").select("gpu", "yes"))),
        ("it is preempting", crowded(ours(), agent("2").nominated_for("a"))),
        ("it runs there", crowded(ours(), agent("2")).with(agent("1").named("older").on("a"))),
        ("no type holds it", crowded(ours(), agent("33"))),
        ("no type of the pool holds it", crowded(ours().types(&["m.4"]), agent("5"))),
        ("a static pool would buy the same again", crowded(ours().replicas(1), agent("5"))),
    ];
    for (case, cluster) in cases {
        assert_eq!(verdict_on(&cluster, "a"), DriftStatus::Current, "{case}");
    }
}

#[test]
fn a_replacement_is_not_replaced_for_the_same_template() {
    let first = crowded(ours(), agent("2"));
    let note = room_for(&first.snapshot, &[first.claim("a")]).unwrap();
    let replacement = node("a").annotate_claim(ROOM_FOR, &note);
    assert_eq!(verdict_on(&first.with(replacement.clone()), "a"), DriftStatus::Current);
    assert_ne!(verdict_on(&crowded(ours(), agent("3")).with(replacement), "a"), DriftStatus::Current);
}

#[test]
fn a_pod_that_waited_before_a_swap_or_an_upgrade_is_named_and_starts_no_roll() {
    let back_under_karpenter = ours().patch(json!({ "metadata": { "annotations": { POOL_HASH_VERSION: "v3" } } }));
    let newer = meant_for("b", agent("2").named("newer")).patch(json!({ "metadata": { "creationTimestamp": NOW } }));
    for pool in [pool("default"), taken_over(60), back_under_karpenter] {
        let cluster = crowded(pool, agent("2")).with(newer.clone());
        assert_eq!(verdict_on(&cluster, "a"), DriftStatus::Current);
        let inherited = Refused::find(&cluster.snapshot).inherited(&cluster.snapshot);
        assert_eq!(inherited.iter().map(|pod| pod.key.name.as_str()).collect::<Vec<_>>(), ["agent"]);
    }
    let rolling = crowded(taken_over(60), agent("2")).with(drifted_for("DaemonSetDrift", node("a")));
    assert_eq!(verdict_on(&rolling, "a"), no_room());
}

#[test]
fn a_second_swap_voids_the_time_of_the_first() {
    let theirs = ours().patch(json!({ "metadata": { "annotations": { POOL_HASH_VERSION: "v3" } } }));
    let cluster = cluster().with(theirs.clone()).with(node("a").annotate_claim(POOL_HASH_VERSION, hash::VERSION));
    let stamp = POOL_STAMP.for_owner(&theirs.build().object.metadata, "1", [&*cluster.claim("a")]).unwrap();
    assert!(daemons_since_is_due(&theirs.patch(json!({ "metadata": { "annotations": stamp } })).build()));
    assert!(!daemons_since_is_due(&ours().build()));
}
