//! How a pool holds back when what it buys keeps failing.

use jiff::Timestamp;
use joiner_api::labels::annotations::SETBACKS;
use joiner_api::{Resources, labels};
use joiner_planner::disruption::{Reason, propose_for_pool};
use joiner_planner::model::{ClassId, Fault, Miss, Setbacks};
use serde_json::json;

use crate::fixtures::*;

fn web() -> PodBuilder {
    pod("web").cpu("4")
}

fn kin() -> ClassId {
    web().build().class.kin
}

/// Of a claim for `web` that was created at this time, and failed at once.
fn miss(fault: Fault, created: Timestamp) -> Miss {
    let (shown, labels) = (created + jiff::SignedDuration::from_secs(1), [(labels::ZONE.into(), "a".into())].into());
    Miss {
        fault,
        message: "it broke".into(),
        kins: [kin()].into(),
        created,
        shown,
        labels,
        taken: Resources::default(),
    }
}

/// As the pool's annotation would have them after these misses, each of which came so many seconds ago.
fn after(pool: PoolBuilder, misses: impl IntoIterator<Item = (Miss, i64)>) -> PoolBuilder {
    let record = |all: &mut Setbacks| misses.into_iter().for_each(|(miss, age)| _ = all.record(&miss, ago(age)));
    let setbacks = cluster().with(pool.clone()).snapshot.amended_setbacks(&pool.build().name, NOW, record);
    pool.patch(json!({ "metadata": { "annotations": { SETBACKS: json!(setbacks).to_string() } } }))
}

fn rounds<const N: usize>(fault: Fault, ages: [i64; N]) -> [(Miss, i64); N] {
    ages.map(|age| (miss(fault, ago(age)), age))
}

#[test]
fn pauses_double_from_the_second_wasted_round_up_to_twenty_minutes() {
    let (mut setbacks, mut now, mut pauses) = (Setbacks::default(), NOW, Vec::new());
    for _ in 0..10 {
        assert!(setbacks.record(&miss(Fault::Unfit, now), now));
        assert!(!setbacks.record(&miss(Fault::Unfit, now), now), "the claims of one round count once");
        let until = setbacks.braking(kin(), now).map_or(now, |streak| streak.until());
        pauses.push(until.duration_since(now).as_secs());
        now = until + jiff::SignedDuration::from_secs(5);
    }
    assert_eq!(pauses, [0, 10, 20, 40, 80, 160, 320, 640, 1200, 1200]);
}

#[test]
fn a_refused_request_does_not_wipe_out_the_count_of_wasted_machines() {
    let mut setbacks = Setbacks::default();
    for (fault, age) in [(Fault::Unfit, 90), (Fault::Unfit, 60), (Fault::LaunchFailed, 30), (Fault::Unfit, 0)] {
        setbacks.record(&miss(fault, ago(age)), ago(age));
    }
    assert_eq!(setbacks.braking(kin(), NOW).map(|streak| streak.rounds), Some(4));
}

#[test]
fn a_pause_holds_up_only_the_pods_whose_nodes_missed_and_says_why() {
    let paused = cluster().with(after(pool("default"), rounds(Fault::Unfit, [30, 5])));
    let plan = paused.clone().with(vec![web(), pod("other")]).plan();
    plan.assert_refused("web", &["2 tries in a row have failed", "until 2025-01-15T12:00:05Z", "it broke"]);
    assert_eq!((plan.pool_of("other"), plan.resumes()), ("default", Some(ago(-5))));
    assert_eq!(paused.with(pool("a-lighter")).with(web()).plan().pool_of("web"), "a-lighter");
}

#[test]
fn after_a_pause_one_node_is_tried_and_the_rest_wait_for_its_verdict() {
    let resumed = after(pool("default").types(&["m.4"]), rounds(Fault::NeverStarted, [60, 30]));
    let cluster = cluster().with(resumed).with(web().replicas(5));
    let trial = cluster.plan();
    assert_eq!((trial.launches.len(), trial.left_out().len()), (1, 4));

    let mut written = trial.launches[0].to_claim("trial");
    written.metadata.creation_timestamp = Some(NOW.into());
    let claim = joiner_planner::model::Claim::new(written).unwrap();
    let mut cluster = cluster;
    cluster.snapshot.put_claim(claim.clone());
    assert!(cluster.plan().launches.is_empty());

    let succeed = |all: &mut Setbacks| all.succeed(&claim, &[kin()].into(), ..=Fault::Unfit, NOW);
    let cleared = cluster.snapshot.amended_setbacks("default", NOW, succeed).unwrap();
    let avoided: Vec<_> =
        cleared.avoided(&cluster.snapshot, &claim).map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(avoided, ["topology.kubernetes.io/zone=a"], "what the trial avoided, the rest avoid too");
    cluster.snapshot.unsaved_setbacks.insert("default".into(), cleared.into());
    assert_eq!(cluster.plan().launches.len(), 4);
}

#[test]
fn an_edit_of_the_pool_or_a_damaged_record_ends_the_pause() {
    let paused = after(pool("default"), rounds(Fault::Unfit, [30, 5]));
    for change in [json!({ "generation": 2 }), json!({ "annotations": { SETBACKS: "{" } })] {
        let pool = paused.clone().patch(json!({ "metadata": change }));
        assert_eq!(cluster().with(pool).with(web()).plan().launches.len(), 1);
    }
}

#[test]
fn a_pool_whose_launches_keep_failing_is_tried_last_for_all_pods_and_only_for_a_while() {
    let chosen = |ages| {
        let heavy = after(pool("heavy").weight(9), rounds(Fault::LaunchFailed, ages));
        cluster().with(vec![heavy, pool("light")]).with(pod("other")).plan().pool_of("other").to_owned()
    };
    assert_eq!([chosen([30, 20, 10]), chosen([430, 420, 410]), chosen([10, 10, 10])], ["light", "heavy", "heavy"]);
}

#[test]
fn room_that_something_unforeseen_keeps_taking_is_left_free_where_a_larger_type_exists() {
    let taken = |(miss, age)| (Miss { taken: [("cpu", 500)].into_iter().collect(), ..miss }, age);
    let fleet = |types| {
        let pool = after(pool("default").types(types), rounds(Fault::Unfit, [60, 30]).map(taken));
        cluster().with(pool).with(web()).plan().fleet().join(",")
    };
    assert_eq!([fleet(&["m.4", "m.8"]), fleet(&["m.4"])], ["m.8", "m.4"]);
}

#[test]
fn drift_pauses_while_its_replacements_keep_drifting() {
    let proposals = |ages| {
        let cluster = cluster().with(after(pool("default"), rounds(Fault::BornDrifted, ages)));
        let cluster = cluster.with(node("a").drifted()).with(web().on("a"));
        propose_for_pool(cluster.inputs(&cluster.catalog()), "default", Reason::Drifted).proposals.len()
    };
    assert_eq!([proposals([30, 5]), proposals([60, 30])], [0, 1]);
}

#[test]
fn a_pod_that_is_tied_to_a_zone_where_no_node_has_failed_does_not_wait() {
    let paused = cluster().with(after(pool("default"), rounds(Fault::NeverStarted, [30, 5])));
    let pods = ["a", "b"].map(|zone| web().named(zone).mount(zone));
    let plan = paused.with(Vec::from(["a", "b"].map(|zone| volume(zone).zone(zone)))).with(Vec::from(pods)).plan();
    assert_eq!((plan.left_out(), plan.order_for("b").zones()), (vec!["a"], vec!["b"]));
}

#[test]
fn the_refused_claims_of_one_plan_count_once_after_a_wasted_machine_too() {
    let mut setbacks = Setbacks::default();
    setbacks.record(&miss(Fault::Unfit, ago(60)), ago(60));
    for _ in 0..10 {
        setbacks.record(&Miss { shown: ago(30), ..miss(Fault::ClaimRefused, NOW) }, NOW);
    }
    assert_eq!(setbacks.braking(kin(), NOW).map(|streak| streak.rounds), Some(2));
}

#[test]
fn a_node_that_comes_right_after_it_missed_ends_the_pause() {
    let mut setbacks = Setbacks::default();
    rounds(Fault::Unfit, [30, 5]).into_iter().for_each(|(miss, age)| _ = setbacks.record(&miss, ago(age)));
    assert!(setbacks.braking(kin(), NOW).is_some());
    setbacks.pardon(&[kin()].into());
    assert!(setbacks.is_empty());
}
