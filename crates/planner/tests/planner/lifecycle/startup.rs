use std::time::Duration;

use joiner_api::labels::{self, annotations};
use joiner_api::{CapacityType, hash};
use joiner_planner::lifecycle::{Cause, LaunchState, Machine};
use joiner_planner::model::{INITIALIZATION_TIMEOUT, initialization_timeout};

use super::*;

/// Claim `a`, as Joiner stamps it.
fn ours(stage: Stage) -> NodeBuilder {
    node("a").stage(stage).created(ago(60)).annotate_claim(annotations::POOL_HASH_VERSION, hash::VERSION)
}

/// Its Node has just appeared.
fn joining() -> NodeBuilder {
    let unlabelled = json!({ "metadata": { "labels": { labels::REGISTERED: null } } });
    ours(Stage::Registered)
        .claim_condition("Registered", "Unknown", ago(60))
        .patch_node(unlabelled)
        .patch_node(json!({ "spec": { "taints": [{ "key": "karpenter.sh/unregistered", "effect": "NoExecute" }] } }))
}

fn patient(seconds: u64) -> Policy {
    Policy { initialization_timeout: Some(Duration::from_secs(seconds)), ..Policy::default() }
}

/// The cloud has launched a spot `m.2` in zone `b`.
fn launched(cluster: &Cluster) -> Facts {
    let machine = Machine {
        provider_id: "aws:///b/i-1".into(),
        image_id: "ami-1".into(),
        type_name: "m.2".into(),
        zone: "b".into(),
        capacity_type: CapacityType::Spot,
        reservation: None,
        partition: None,
        instance_type: cluster.type_table.types().iter().find(|kind| kind.name == "m.2").cloned(),
    };
    Facts { launch: LaunchState::Won(Box::new(machine)), ..Facts::default() }
}

fn refused(facts: Facts) -> Facts {
    Facts { refusal: Some("denied by policy".into()), ..facts }
}

#[test]
fn a_launch_is_recorded_labels_first_and_the_claims_own_labels_win() {
    let mut cluster = cluster().with(planned("a", "1").label(labels::OS, "mine"));
    let won = launched(&cluster);
    let Some(Step::Amend(amendment)) = decide(&cluster, won.clone(), Policy::default()).step else { panic!() };
    assert_eq!((&*amendment.labels[labels::ZONE_ID], amendment.labels.get(labels::OS)), ("id-b", None));

    let labelled = json!({ "metadata": { "labels": amendment.labels } });
    cluster.add(planned("a", "1").label(labels::OS, "mine").patch_claim(labelled));
    let step = decide(&cluster, won, Policy::default()).step;
    assert_eq!([says(&step, "Launched"), says(&step, "Registered")], ["True Launched", "Unknown NodeNotFound"]);
    let Some(Step::SetStatus(status)) = step else { panic!() };
    assert_eq!((status.provider_id.as_deref(), status.capacity["cpu"].0.as_str()), (Some("aws:///b/i-1"), "2"));
}

#[test]
fn registration_swaps_the_unregistered_taint_for_the_claims_own() {
    let pool = pool("default").taint("team=web:NoSchedule").startup_taint("cni:NoSchedule");
    let keys = |claim: NodeBuilder| match step(&cluster().with(pool.clone()).with(claim)) {
        Some(Step::Register(to)) => (
            to.taints.iter().map(|taint| taint.key.to_string()).collect::<Vec<_>>(),
            to.labels.contains_key(labels::INITIALIZED),
        ),
        other => panic!("{other:?}"),
    };
    assert_eq!(keys(joining()), (vec!["team".into(), "cni".into()], false));
    assert_eq!(keys(joining().label(labels::DO_NOT_SYNC_TAINTS, "true")), (vec![], true));
}

#[test]
fn initialization_names_its_first_obstacle() {
    let gpu = json!({ "spec": { "resources": { "requests": { "nvidia.com/gpu": "1" } } } });
    let claim = ours(Stage::Registered).patch_claim(gpu);
    for (pool, claim, reason) in [
        (pool("default").startup_taint("cni:NoSchedule"), claim.clone().not_ready(), "NodeNotReady"),
        (pool("default").startup_taint("cni:NoSchedule"), claim.clone(), "StartupTaintsExist"),
        (pool("default"), claim.clone().taint("readiness.k8s.io/x:NoSchedule"), "KnownEphemeralTaintsExist"),
        (pool("default"), claim, "ResourceNotRegistered"),
    ] {
        assert_eq!(says(&step(&cluster().with(pool).with(claim)), "Initialized"), format!("Unknown {reason}"));
    }
}

#[test]
fn a_node_initializes_once_each_driver_that_it_was_bought_for_has_published() {
    let claim = ours(Stage::Registered).annotate_claim(labels::annotations::DRA_DRIVERS, "dra.net,gpu.example.com");
    let mut cluster = cluster().with(claim);
    assert!(matches!(step(&cluster), Some(Step::MarkInitialized(_))), "slices are not even read");
    cluster.snapshot.devices.enabled = true;
    let slice = |name, driver: &str, node, slices: u32| {
        let pool = json!({ "resourceSliceCount": slices });
        device_slice(name, json!({ "driver": driver, "nodeName": node_name(node), "pool": pool }))
    };
    let cluster = cluster.with(slice("gpus", "gpu.example.com", "a", 1)).with(slice("theirs", "dra.net", "b", 1));
    for waiting in [cluster.clone(), cluster.clone().with(slice("half", "dra.net", "a", 2))] {
        assert_eq!(says(&step(&waiting), "Initialized"), "Unknown DRADriverPoolsNotPublished");
    }
    assert!(matches!(step(&cluster.with(slice("whole", "dra.net", "a", 1))), Some(Step::MarkInitialized(_))));
}

#[test]
fn the_node_is_labelled_before_its_claim_turns_ready() {
    assert!(matches!(step(&cluster().with(ours(Stage::Registered))), Some(Step::MarkInitialized(_))));
    let labelled =
        ours(Stage::Registered).patch_node(json!({ "metadata": { "labels": { labels::INITIALIZED: "true" } } }));
    let step = step(&cluster().with(labelled));
    assert_eq!(
        [says(&step, "Initialized"), says(&step, "ConsistentStateFound")],
        ["True Initialized", "True ConsistentStateFound"]
    );
}

#[test]
fn two_nodes_with_one_provider_id_never_register() {
    let twin = node("b").unmanaged().patch_node(json!({ "spec": { "providerID": "aws:///a/i-a" } }));
    assert_eq!(says(&step(&cluster().with(joining()).with(twin)), "Registered"), "False MultipleNodesFound");
}

#[test]
fn launch_and_registration_time_out() {
    assert_eq!(step(&cluster().with(planned("a", "1").created(ago(299)))), None);
    assert_eq!(step(&cluster().with(planned("a", "1").created(ago(300)))), Some(Step::Retire(Cause::LaunchTimeout)));
    assert_eq!(step(&cluster().with(ours(Stage::Launched).created(ago(899)))), None);
    let late = ours(Stage::Launched).created(ago(900));
    assert_eq!(says(&step(&cluster().with(late.clone())), "Registered"), "False RegistrationTimeout");
    let told = late.claim_condition("Registered", "False", NOW);
    assert_eq!(step(&cluster().with(told)), Some(Step::Retire(Cause::RegistrationTimeout)));
}

#[test]
fn a_node_that_appeared_while_no_controller_ran_still_registers() {
    assert!(matches!(step(&cluster().with(joining().created(ago(7200)))), Some(Step::Register(_))));
}

#[test]
fn nodes_that_never_initialize_are_replaced_and_those_with_pods_one_at_a_time() {
    let retires = |cluster: &Cluster, policy| {
        decide(cluster, Facts::default(), policy).step == Some(Step::Retire(Cause::InitializationTimeout))
    };
    let stuck = cluster().with(ours(Stage::Registered).not_ready());
    let shrinking = Policy { is_shrinking: true, ..patient(60) };
    assert!(!retires(&stuck, patient(61)) && !retires(&stuck, Policy::default()) && retires(&stuck, shrinking));
    let serving = stuck.with(pod("p").on("a"));
    assert!(retires(&serving, patient(60)) && !retires(&serving, shrinking));

    let protected = ours(Stage::Registered).not_ready().do_not_disrupt();
    assert!(!retires(&cluster().with(protected), patient(60)));
    assert!(!retires(&serving.clone().with(pod("p").on("a").do_not_disrupt()), patient(60)));
    assert!(retires(&serving.clone().with(pool("default").budget("10%")), patient(60)));
    assert!(!retires(&serving.with(pool("default").budget("0")), patient(60)));
}

#[test]
fn a_bad_timeout_annotation_is_reported_and_the_default_used() {
    let read = |text: &str| {
        let pool = pool("p").patch(json!({ "metadata": { "annotations": { INITIALIZATION_TIMEOUT: text } } })).build();
        let (timeout, fault) = initialization_timeout(Some(&pool));
        (timeout.map(|timeout| timeout.as_secs()), fault.is_some())
    };
    assert_eq!([read("1h"), read("Never"), read("soon")], [(Some(3600), false), (None, false), (Some(1800), true)]);
}

#[test]
fn expiry_and_a_deleted_node_end_a_claim_whatever_protects_it() {
    let aged = |span| ours(Stage::Initialized).do_not_disrupt().patch_claim(json!({ "spec": { "expireAfter": span } }));
    assert_eq!(step(&cluster().with(aged("1m"))), Some(Step::Retire(Cause::Expired)));
    assert!(!matches!(step(&cluster().with(aged("Never"))), Some(Step::Retire(_))));
    let deleted = aged("Never").patch_node(json!({ "metadata": { "deletionTimestamp": NOW } }));
    assert_eq!(step(&cluster().with(deleted)), Some(Step::Retire(Cause::NodeDeleted)));
}

#[test]
fn a_node_whose_registration_is_refused_times_out() {
    let at =
        |age| decide(&cluster().with(joining().created(ago(age))), refused(Facts::default()), Policy::default()).step;
    assert!(matches!(at(899), Some(Step::Register(_))));
    assert_eq!(says(&at(900), "Registered"), "False RegistrationTimeout");
    let told = joining().created(ago(900)).patch_claim(written(at(900)));
    assert_eq!(step(&cluster().with(told)), Some(Step::Retire(Cause::RegistrationTimeout)));
}

#[test]
fn a_launch_whose_labels_are_refused_times_out_and_its_instance_is_ended() {
    let won = launched(&cluster());
    let given = |claim: NodeBuilder, facts| decide(&cluster().with(claim), facts, Policy::default()).step;
    let aged = |age| planned("a", "1").created(ago(age));
    assert!(matches!(given(aged(299), refused(won.clone())), Some(Step::Amend(_))));
    assert!(matches!(given(aged(300), won.clone()), Some(Step::Amend(_))), "a late launch is still recorded");
    assert_eq!(given(aged(300), refused(won.clone())), Some(Step::Retire(Cause::LaunchTimeout)));

    let recorded = written(given(aged(300).deleting(), refused(won.clone())));
    assert_eq!(given(aged(300).deleting().patch_claim(recorded), refused(won)), Some(Step::Terminate));
}

#[test]
fn a_claim_whose_node_has_vanished_is_retired_unless_the_node_returns() {
    let nodeless = |claim: NodeBuilder| {
        let mut cluster = cluster().with(claim);
        cluster.snapshot.remove_node("node-a");
        cluster
    };
    let after = |cluster: &Cluster, seconds: i64| {
        next(&cluster.snapshot, &cluster.claim("a"), &Facts::default(), Policy::default(), ago(-seconds)).step
    };
    let old = ours(Stage::Initialized).created(ago(7200)).claim_condition("ConsistentStateFound", "False", ago(7200));
    let noticed = step(&nodeless(old.clone()));
    assert_eq!(says(&noticed, "ConsistentStateFound"), "Unknown NodeNotFound");

    let marked = old.patch_claim(written(noticed));
    assert_eq!(after(&nodeless(marked.clone()), 899), None);
    assert_eq!(after(&nodeless(marked.clone()), 900), Some(Step::Retire(Cause::NodeNotFound)));
    assert_eq!(says(&after(&cluster().with(marked), 900), "ConsistentStateFound"), "True ConsistentStateFound");
}

/// The patch that a step makes to its claim's status.
#[track_caller]
fn written(step: Option<Step>) -> Value {
    let Some(Step::SetStatus(status)) = step else { panic!("not a status: {step:?}") };
    json!({ "status": status })
}
