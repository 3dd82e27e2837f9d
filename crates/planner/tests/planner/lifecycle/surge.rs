use joiner_api::labels::{self, annotations};
use joiner_api::tuning::EVICT_SURGE;
use joiner_planner::lifecycle::Holdup;
use joiner_planner::lifecycle::surge::{self, Stage, Unfit};
use joiner_planner::model::{INTERRUPTED, Surge};
use joiner_planner::schedule::waiting_pods;

use super::*;

fn draining(name: &str) -> NodeBuilder {
    let closed = json!({ "metadata": { "labels": { labels::EXCLUDE_FROM_LOAD_BALANCERS: "karpenter" } } });
    node(name).deleting().patch_node(closed).claim_condition("Drained", "Unknown", ago(10))
}

fn surging() -> Cluster {
    let pool = pool("default").patch(json!({ "metadata": { "annotations": { EVICT_SURGE: "true" } } }));
    cluster().with(pool).with(draining("a")).with(node("b"))
}

fn old() -> PodBuilder {
    pod("web").owned_by("ReplicaSet", "web-1").label("pod-template-hash", "1").on("a")
}

fn begun(seconds_ago: i64) -> PodBuilder {
    old().annotate(Surge::ANNOTATION, &ago(seconds_ago).to_string())
}

fn stand_in() -> PodBuilder {
    let name = surge::stand_in_of(&old().build()).name;
    let metadata = json!({ "metadata": { "creationTimestamp": ago(5) } });
    pod("web").named(&name).owned_by("Pod", "web").annotate(Surge::ANNOTATION, "stand-in").patch(metadata).on("b")
}

/// What the drain of node `a` does next.
fn action(cluster: &Cluster) -> String {
    let next = decide(cluster, Facts::default(), Policy::default());
    let removals = next.removals.iter().map(|removal| format!("{:?}", removal.means));
    removals.chain(next.surges.iter().map(|(_, stage): &(_, Stage)| format!("{stage:?}"))).collect()
}

#[test]
fn only_a_deployments_pod_in_a_pool_that_asks_for_it_gets_a_stand_in() {
    assert_eq!(action(&surging().with(old())), "Begin");
    assert_eq!(action(&surging().with(old().owned_by("StatefulSet", "web"))), "Evict");
    assert_eq!(action(&surging().with(old()).with(pool("default"))), "Evict");
    assert_eq!(action(&surging().with(old().do_not_disrupt())), "");
}

#[test]
fn the_pod_stays_until_its_stand_in_is_ready_and_handed_over() {
    let waiting = surging().with(begun(5)).with(stand_in().not_ready());
    assert_eq!(action(&waiting), "");
    let Some(Holdup::Surge(wait)) = decide(&waiting, Facts::default(), Policy::default()).holdup else { panic!() };
    assert!(wait.until == ago(-1195) && wait.to_string().contains(EVICT_SURGE));
    assert_eq!(action(&waiting.clone().with(stand_in())), "HandOver");
    let adopted = old().named(&wait.stand_in.name).on("b");
    assert_eq!(action(&waiting.with(adopted)), "Evict");
}

#[test]
fn room_is_not_bought_for_both_pods() {
    assert_eq!(waiting_pods(&surging().with(old()).snapshot, NOW).len(), 1);
    assert_eq!(waiting_pods(&surging().with(begun(5)).with(stand_in()).snapshot, NOW).len(), 0);
}

#[test]
fn the_wait_ends_after_twenty_minutes_or_when_the_option_is_turned_off() {
    let slow = |since| surging().with(begun(since)).with(stand_in().not_ready());
    assert_eq!([1199, 1200, -86_400].map(|since| action(&slow(since))), ["", "GiveUp", "GiveUp"]);
    assert_eq!(action(&slow(5).with(pool("default"))), "GiveUp");
    assert_eq!(action(&surging().with(begun(1200))), "Evict");
}

#[test]
fn the_pod_has_its_grace_period_before_a_spot_warning_or_a_deadline_runs_out() {
    let slow = |node| surging().with(node).with(begun(5)).with(stand_in().not_ready());
    let warned = |since| draining("a").label(INTERRUPTED, &ago(since).as_second().to_string());
    assert_eq!([69, 70].map(|since| action(&slow(warned(since)))), ["", "GiveUp"]);
    let due = draining("a").annotate_claim(annotations::TERMINATION_TIMESTAMP, &ago(-29).to_string());
    assert!(action(&slow(due)).starts_with("Delete"));
}

#[test]
fn a_handover_respects_disruption_budgets() {
    let ready = surging().with(begun(5)).with(stand_in());
    assert_eq!([0, 1].map(|allowed| action(&ready.clone().with(pdb("web", allowed)))), ["", "HandOver"]);
    assert_eq!(action(&surging().with(old()).with(pdb("web", 0).forbidding_all())), "Evict");
}

#[test]
fn a_handover_and_an_eviction_do_not_spend_the_same_allowance() {
    let both = surging().with(begun(5)).with(stand_in()).with(pod("web").named("other").on("a"));
    assert_eq!([1, 2].map(|allowed| action(&both.clone().with(pdb("web", allowed)))), ["Evict", "EvictHandOver"]);
}

#[test]
fn a_stand_in_on_a_draining_node_stays_while_it_is_needed() {
    let here = surging().with(stand_in().on("a"));
    assert_eq!(action(&here.clone().with(begun(5).on("b"))), "");
    assert_eq!(action(&here), "Dismiss");
}

#[test]
fn a_workload_that_cannot_run_twice_gets_no_stand_in() {
    let check = |deployment: Value, template: Value| {
        let mut spec = json!({ "selector": {}, "template": template });
        let set = serde_json::from_value(json!({ "spec": spec })).unwrap();
        spec.as_object_mut().unwrap().extend(deployment.as_object().unwrap().clone());
        surge::check_workload(&serde_json::from_value(json!({ "spec": spec })).unwrap(), &set).map(|it| it.join(","))
    };
    let rolling = |surge: Value| json!({ "strategy": { "rollingUpdate": { "maxSurge": surge } } });
    for strategy in [json!({ "strategy": { "type": "Recreate" } }), rolling(0.into()), rolling("0%".into())] {
        assert_eq!(check(strategy, json!({})), Err(Unfit::NoSecondPod));
    }
    assert_eq!(check(json!({ "replicas": 2 }), json!({})), Err(Unfit::NotAlone));
    assert_eq!(
        check(json!({}), json!({ "metadata": { "annotations": { EVICT_SURGE: "false" } } })),
        Err(Unfit::OptedOut)
    );
    let volumes = json!([{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }]);
    assert_eq!(
        check(rolling("25%".into()), json!({ "spec": { "containers": [], "volumes": volumes } })).unwrap(),
        "data"
    );

    let is_shared = |mode| {
        surge::check_volume(&serde_json::from_value(json!({ "spec": { "accessModes": [mode] } })).unwrap()).is_ok()
    };
    assert_eq!(["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"].map(is_shared), [false, false, true]);
}
