//! Commands take turns at a PodDisruptionBudget.

use joiner_api::labels::annotations::DRAINS_NEXT;
use joiner_planner::disruption::{Blocker, Cancel, Queued, Screen, Step, next_step};
use joiner_planner::model::Key;

use super::*;

/// Node `a` is in command `a`, which is the older, and so on.
fn of(node: &str) -> Command {
    Command { id: node.into(), started: ago(3000), ..command(Reason::Drifted, &[]) }
}

fn ready(name: &str) -> NodeBuilder {
    marked(name, &of(name)).drifted()
}

fn noted(name: &str) -> NodeBuilder {
    ready(name).annotate_claim(DRAINS_NEXT, name)
}

fn budget(allowed: u32, healthy: u32) -> PdbBuilder {
    pdb("web", allowed).patch(json!({ "status": { "currentHealthy": healthy, "expectedPods": 2 } }))
}

fn shut_for(seconds: i64, healthy: u32) -> PdbBuilder {
    let shut = json!({
        "type": "DisruptionAllowed", "status": "False", "reason": "", "message": "", "lastTransitionTime": ago(seconds),
    });
    budget(0, healthy).patch(json!({ "status": { "conditions": [shut] } }))
}

fn pair(pool: PoolBuilder, a: NodeBuilder, b: NodeBuilder) -> Cluster {
    let pods = vec![pod("web").named("one").on("a"), pod("web").named("two").on("b")];
    cluster().with(pool).with(vec![a, b]).with(pods).with(budget(1, 2))
}

fn pools() -> [PoolBuilder; 2] {
    [pool("default"), pool("default").template(json!({ "terminationGracePeriod": "15m" }))]
}

fn step(cluster: &Cluster, node: &str) -> Step {
    next_step(&reviewed(cluster, NOW).snapshot, &of(node), NOW)
}

fn delete(node: &str) -> Step {
    Step::Delete(vec![node.into()])
}

fn behind(node: &str) -> Step {
    Step::Queue(Queued::Behind { pdb: Key::new(NAMESPACE, "web"), node: node_name(node).into() })
}

fn exhausted() -> Step {
    Step::Queue(Queued::Exhausted { pdb: Key::new(NAMESPACE, "web") })
}

#[test]
fn of_two_commands_that_are_ready_at_once_only_one_goes() {
    let (take, give_way) = (Step::Turn { take: true }, Step::Turn { take: false });
    for pool in pools() {
        let steps = |a, b| {
            let cluster = pair(pool.clone(), a, b);
            [step(&cluster, "a"), step(&cluster, "b")]
        };
        assert_eq!(steps(ready("a"), ready("b")), [take.clone(), take.clone()]);
        assert_eq!(steps(noted("a"), noted("b")), [behind("b"), give_way.clone()]);
        assert_eq!(steps(noted("a"), ready("b")), [delete("a"), behind("a")]);
        assert_eq!(steps(ready("a"), noted("b")), [behind("b"), delete("b")]);
        let roomy = pair(pool.clone(), noted("a"), noted("b")).with(budget(2, 2));
        assert_eq!([step(&roomy, "a"), step(&roomy, "b")], [delete("a"), delete("b")]);
    }
}

#[test]
fn the_next_waits_through_the_drain_a_stale_status_and_the_new_pods_start() {
    for pool in pools() {
        let draining = pair(pool, node("a").deleting(), ready("b"));
        assert_eq!(step(&draining, "b"), behind("a"));
        let evicted = draining.with(pod("web").named("one").on("a").terminating());
        assert_eq!(step(&evicted, "b"), exhausted());
        assert_eq!(step(&evicted.clone().with(shut_for(60, 1)), "b"), exhausted());
        let back = evicted.with(node("c")).with(pod("web").named("three").on("c"));
        assert_eq!(step(&back.with(noted("b")), "b"), delete("b"));
    }
}

#[test]
fn a_grace_period_waits_only_for_a_budget_that_may_open() {
    let [_, pool] = pools();
    let alone = pair(pool, node("a"), noted("b"));
    assert_eq!(step(&alone.clone().with(shut_for(60, 2)), "b"), delete("b"));
    assert_eq!(step(&alone.clone().with(shut_for(700, 1)), "b"), delete("b"));
    assert_eq!(step(&alone.with(node("a").deleting()).with(budget(0, 2).forbidding_all()), "b"), delete("b"));
}

#[test]
fn a_drain_that_may_never_end_holds_back_only_the_last_pod_that_serves() {
    let stuck = pair(pool("default"), node("a").deleting(), ready("b"));
    let stuck = stuck.with(pod("web").named("one").do_not_disrupt().on("a"));
    assert_eq!(next_step(&stuck.snapshot, &Command { started: ago(599), ..of("b") }, NOW), behind("a"));
    let blocker = Blocker::PdbExhausted { pdb: Key::new(NAMESPACE, "web") };
    assert_eq!(step(&stuck, "b"), Step::Cancel(Cancel::Blocked { claim: "b".into(), blocker: blocker.clone() }));
    let (undone, catalog) = (stuck.clone().with(node("b").drifted()), stuck.catalog());
    assert_eq!(Screen::new(undone.inputs(&catalog)).check(&undone.claim("b"), Reason::Drifted), Err(blocker));
    assert_eq!(step(&stuck.with(node("c")).with(pod("web").named("three").on("c")), "b"), Step::Turn { take: true });
}
