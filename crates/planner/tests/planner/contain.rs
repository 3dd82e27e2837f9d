//! A panic costs only the objects that cause it.

use std::cell::Cell;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_planner::Snapshot;
use joiner_planner::contain::{Culprit, Quarantine};
use joiner_planner::disruption::{self, Reason};
use joiner_planner::schedule::{self, Inputs, Plan};
use joiner_planner::unwind;

use crate::fixtures::*;

fn services(count: usize) -> Cluster {
    let pods: Vec<_> = (0..count).map(|index| pod(&format!("s{index}"))).collect();
    cluster().with(pool("default")).with(pods)
}

/// Stands for a bug that the plan meets when `is_fatal`.
fn plan_unless(cluster: &Cluster, is_fatal: impl Fn(&Plan) -> bool) -> impl Fn(&Snapshot) -> Plan {
    let catalog = cluster.catalog();
    move |part| {
        let plan = schedule::plan(Inputs { cluster: part, ..cluster.inputs(&catalog) }, &|_| true);
        assert!(!is_fatal(&plan), "a bug");
        plan
    }
}

fn places(name: &str) -> impl Fn(&Plan) -> bool {
    move |plan| plan.order.iter().any(|key| key.name.starts_with(name))
}

#[test]
fn the_pods_that_cause_a_panic_are_left_out_and_the_others_of_their_pool_get_nodes() {
    // As in a StatefulSet, each has labels of its own.
    let stateful = (0..20).map(|index| format!("bad-{index}")).map(|name| pod("bad").named(&name).label("is", &name));
    let cluster = services(30).with(stateful.collect_vec()).with(pod("bad-too"));
    let mut quarantine = Quarantine::default();
    let plan = quarantine.decide(&cluster.snapshot, NOW, plan_unless(&cluster, places("bad"))).unwrap();
    assert_eq!((plan.order.len(), quarantine.pods(&cluster.snapshot).len()), (30, 21));
    assert!(quarantine.panic.unwrap().to_string().contains("a bug"));
}

#[test]
fn a_culprit_is_tried_again_only_after_a_while() {
    let (cluster, panics) = (services(5).with(pod("bad")), Cell::new(0));
    let work = plan_unless(&cluster, |plan| places("bad")(plan) && panics.replace(panics.get() + 1) < 1000);
    let mut quarantine = Quarantine::default();
    quarantine.decide(&cluster.snapshot, NOW, &work);
    let at_first = panics.replace(1000);
    let mut placed_after = |minutes| {
        let plan = quarantine.decide(&cluster.snapshot, NOW + SignedDuration::from_mins(minutes), &work);
        plan.unwrap().order.len()
    };
    assert_eq!((at_first > 0, placed_after(4), panics.get(), placed_after(5)), (true, 5, 1000, 6));
    assert_eq!(quarantine.panic, None);
}

#[test]
fn a_pool_that_fails_for_every_pod_is_left_out_until_it_is_edited() {
    let (cluster, mut quarantine) = (services(12).with(pool("bad").weight(9)), Quarantine::default());
    let uses_it = |plan: &Plan| plan.launches.iter().any(|launch| launch.pool.name == "bad");
    let plan = quarantine.decide(&cluster.snapshot, NOW, plan_unless(&cluster, uses_it)).unwrap();
    assert_eq!((plan.order.len(), &quarantine.culprits[..]), (12, &[Culprit::Pool(("bad".into(), Some(1)))][..]));
    let cluster = cluster.with(pool("bad").weight(8).patch(serde_json::json!({ "metadata": { "generation": 2 } })));
    assert!(uses_it(&quarantine.decide(&cluster.snapshot, NOW, plan_unless(&cluster, |_| false)).unwrap()));
}

#[test]
fn a_running_culprit_keeps_its_node_and_the_search_goes_on() {
    let nodes = vec![node("a").drifted(), node("b").drifted()];
    let cluster = cluster().with(pool("default")).with(nodes).with(vec![pod("bad").on("a"), pod("good").on("b")]);
    let catalog = cluster.catalog();
    let leaving = Quarantine::default().decide(&cluster.snapshot, NOW, |part| {
        let inputs = Inputs { cluster: part, ..cluster.inputs(&catalog) };
        let proposals = disruption::propose(inputs, Reason::Drifted, &cluster.allowing(9)).proposals;
        let leaving = proposals.iter().flat_map(|it| &it.candidates).map(|claim| claim.name.clone()).collect_vec();
        assert!(!leaving.contains(&"a".into()), "a bug");
        leaving
    });
    assert_eq!(leaving.unwrap(), ["b"]);
}

#[test]
fn an_overlay_that_causes_a_panic_is_left_out() {
    let cluster = services(1).with(vec![overlay("bad"), overlay("good")]);
    let applied = Quarantine::default().decide(&cluster.snapshot, NOW, |part| {
        assert!(!part.overlays.contains_key("bad"), "a bug");
        (part.overlays.len(), part.pools.len(), part.pods().len())
    });
    assert_eq!(applied, Some((1, 1, 1)));
}

#[test]
fn with_no_culprit_the_decision_rests() {
    let (cluster, mut quarantine) = (services(3), Quarantine::default());
    assert!(quarantine.decide(&cluster.snapshot, NOW, plan_unless(&cluster, |_| true)).is_none());
    let answers = [10, 30].map(|seconds| quarantine.decide(&cluster.snapshot, ago(-seconds), |_| "answer"));
    assert_eq!(answers, [None, Some("answer")]);
}

#[test]
fn a_call_within_a_call_catches_its_own_panic() {
    let inner = unwind::call(|| unwind::call(|| assert_eq!(services(1).plan().order.len(), 0)));
    assert!(inner.is_ok_and(|inner| inner.is_err()));
}
