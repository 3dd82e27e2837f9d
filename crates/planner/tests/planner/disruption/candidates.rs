use joiner_planner::disruption::{Blocker, Screen};
use joiner_planner::model::{Key, Move};
use serde_json::json;

use super::*;

fn check(cluster: &Cluster, reason: Reason) -> Result<(), Blocker> {
    with_inputs(cluster, |inputs| Screen::new(inputs).check(&cluster.claim("a"), reason))
}

fn one_node() -> Cluster {
    cluster().with(pool("default")).with(node("a").drifted())
}

fn key(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

#[test]
fn daemons_finished_pods_and_worthless_pods_leave_a_node_empty() {
    let worthless = pod("filler").annotate("controller.kubernetes.io/pod-deletion-cost", "-2147483647");
    let pods = [pod("agent").owned_by("DaemonSet", "agent"), pod("old").terminating(), worthless];
    let cluster = one_node().with(Vec::from(pods.map(|pod| pod.on("a")))).with(pod("job").on("a").phase("Succeeded"));
    assert_eq!(leaving(&cluster, Reason::Empty), [""; 0], "a node would only be bought for the worthless pod");
    let cluster = cluster.with(node("spare").unmanaged());
    assert_eq!(leaving(&cluster, Reason::Empty), ["a"]);
    assert_eq!(check(&cluster.with(pod("web").on("a")), Reason::Empty), Err(Blocker::NotEmpty));
}

#[test]
fn policy_and_timer_hold_back_consolidation_but_not_drift() {
    let cases = [
        (pool("default").consolidate_after("Never"), node("a"), Blocker::NeverConsolidated),
        (pool("default").replicas(1), node("a"), Blocker::NeverConsolidated),
        (pool("default").policy("WhenEmpty"), node("a"), Blocker::OnlyWhenEmpty),
        (pool("default"), node("a").not_consolidatable(), Blocker::RecentlyActive),
        (pool("default"), node("a").created(ago(3)), Blocker::Settling),
    ];
    for (pool, node, blocker) in cases {
        let cluster = cluster().with(pool).with(node.drifted()).with(pod("web").on("a"));
        assert_eq!(check(&cluster, Reason::Underutilized), Err(blocker));
        assert_eq!(check(&cluster, Reason::Drifted), Ok(()));
    }
}

#[test]
fn a_protected_daemon_keeps_an_empty_node() {
    let cluster = one_node().with(pod("agent").owned_by("DaemonSet", "agent").do_not_disrupt().on("a"));
    assert_eq!(check(&cluster, Reason::Empty), Err(Blocker::PodProtected { pod: key("agent") }));
}

#[test]
fn a_timed_protection_runs_out() {
    let protected_for = |time| one_node().with(pod("job").annotate("karpenter.sh/do-not-disrupt", time).on("a"));
    assert_eq!(check(&protected_for("11m"), Reason::Drifted), Err(Blocker::PodProtected { pod: key("job") }));
    assert_eq!(check(&protected_for("9m"), Reason::Drifted), Ok(()));
}

#[test]
fn an_exhausted_pdb_keeps_the_node_and_is_named() {
    let cluster = one_node().with(pod("db").on("a")).with(pdb("db", 0));
    let round = round(&cluster, Reason::Drifted);
    assert!(round.proposals.is_empty());
    assert_eq!(round.stays[0].1.to_string(), "Pdb prevents pod evictions (PodDisruptionBudget=[default/db])");
}

#[test]
fn an_unhealthy_pod_passes_one_lenient_pdb_but_not_two() {
    let lenient = pdb("db", 0).patch(json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } }));
    let cluster = one_node().with(pod("db").on("a").not_ready()).with(lenient.clone());
    assert_eq!(check(&cluster, Reason::Drifted), Ok(()));
    assert!(matches!(check(&cluster.with(lenient.named("more")), Reason::Drifted), Err(Blocker::SeveralPdbs { .. })));
}

#[test]
fn a_grace_period_lets_drift_past_pods_but_not_past_the_node() {
    let graced = cluster().with(pool("default").template(json!({ "terminationGracePeriod": "1h" })));
    let cluster = graced.with(node("a").drifted()).with(pod("db").do_not_disrupt().on("a")).with(pdb("db", 0));
    assert_eq!(check(&cluster, Reason::Drifted), Ok(()));
    assert_eq!(check(&cluster, Reason::Underutilized), Err(Blocker::PodProtected { pod: key("db") }));
    assert_eq!(
        check(&cluster.with(node("a").drifted().do_not_disrupt()), Reason::Drifted),
        Err(Blocker::NodeProtected)
    );
}

#[test]
fn an_empty_node_stays_for_pods_that_are_about_to_use_it() {
    for waiting in [pod("web"), pod("web").nominated_for("a")] {
        assert_eq!(check(&one_node().with(waiting), Reason::Empty), Err(Blocker::Nominated));
    }
    assert_eq!(check(&one_node().with(pod("huge").cpu("500")), Reason::Empty), Ok(()));
}

#[test]
fn a_node_stays_until_the_pods_that_are_sent_to_it_have_left_their_own() {
    let moves = vec![Move { class: pod("web").build().class.id, kin: None, count: 1, to: "a".into() }];
    let old = marked("old", &Command { moves, ..command(Reason::Underutilized, &[]) }).deleting();
    let drained = one_node().with(old);
    let draining = drained.clone().with(pod("web").on("old").terminating());
    assert_eq!(check(&draining, Reason::Empty), Err(Blocker::Receiving { from: "old".into() }));
    assert_eq!(check(&drained, Reason::Empty), Ok(()));
}

#[test]
fn drift_takes_empty_nodes_first_and_then_the_longest_drifted() {
    let since = |name, seconds| node(name).claim_condition("Drifted", "True", ago(seconds));
    let cluster = cluster()
        .with(pool("default").budget("2"))
        .with(vec![since("a", 20), since("b", 30), since("c", 10)])
        .with(vec![pod("p").cpu("4").on("a"), pod("q").cpu("4").on("b")]);
    assert_eq!(leaving(&cluster, Reason::Drifted), ["c", "b"]);
}

#[test]
fn an_oversized_node_is_proposed_for_a_cheaper_one() {
    let cluster = cluster().with(pool("default")).with(node("a").of_type("m.16")).with(pod("web").on("a"));
    let proposals = round(&cluster, Reason::Underutilized).proposals;
    let [proposal] = &proposals[..] else { panic!("one proposal") };
    assert_eq!(proposal.launches[0].instance_types().next().unwrap().name, "m.1");
}

#[test]
fn a_worthless_pod_moves_to_a_smaller_node() {
    let worthless = pod("filler").annotate("controller.kubernetes.io/pod-deletion-cost", "-2147483647");
    let cluster = one_node().with(worthless.on("a"));
    assert_eq!(round(&cluster, Reason::Empty).stays[0].1.to_string(), Blocker::NeedsSuccessor.to_string());
    assert_eq!(leaving(&cluster, Reason::Underutilized), ["a"]);
}
