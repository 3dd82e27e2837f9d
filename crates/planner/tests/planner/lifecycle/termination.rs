use joiner_api::labels::{self, annotations};
use joiner_planner::lifecycle::{Fate, Holdup, LaunchState, Means, next_for_stray, strays};
use joiner_planner::model::{Attachment, Claim, ENDS_AT, due};

use super::*;

/// Claim `a`, ten seconds into its drain.
fn draining() -> NodeBuilder {
    draining_for(10)
}

fn draining_for(seconds: i64) -> NodeBuilder {
    let closed = json!({ "metadata": { "labels": { labels::EXCLUDE_FROM_LOAD_BALANCERS: "karpenter" } } });
    node("a").deleting().patch_node(closed).claim_condition("Drained", "Unknown", ago(seconds))
}

fn due_in(seconds: i64) -> NodeBuilder {
    draining().annotate_claim(annotations::TERMINATION_TIMESTAMP, &ago(-seconds).to_string())
}

fn upcoming(cluster: &Cluster) -> Next {
    decide(cluster, Facts::default(), Policy::default())
}

/// The step that follows the report of the drain's progress.
fn after_report(cluster: &Cluster) -> Option<Step> {
    let Some(Step::SetStatus(status)) = step(cluster) else { return step(cluster) };
    let (mut reported, mut claim) = (cluster.clone(), cluster.claim("a").object.clone());
    claim.status = Some(status);
    reported.snapshot.put_claim(Claim::new(claim).unwrap());
    step(&reported)
}

fn removals(cluster: &Cluster) -> Vec<(String, Means)> {
    upcoming(cluster).removals.iter().map(|removal| (removal.pod.key.name.to_string(), removal.means)).collect()
}

fn given(cluster: &Cluster, fate: Fate) -> Option<Step> {
    decide(cluster, Facts { fate, ..Facts::default() }, Policy::default()).step
}

fn grace(name: &str, seconds: i64) -> PodBuilder {
    pod(name).on("a").spec(json!({ "terminationGracePeriodSeconds": seconds }))
}

fn tolerant(name: &str) -> PodBuilder {
    pod(name).on("a").toleration(json!({ "operator": "Exists" }))
}

/// A pod of `web` that was bound so many seconds ago, to a node that has been draining for longer.
fn latecomer(name: &str, seconds: i64) -> PodBuilder {
    let bound = json!([{ "type": "PodScheduled", "status": "True", "lastTransitionTime": ago(seconds) }]);
    tolerant("web").named(name).patch(json!({ "status": { "conditions": bound } }))
}

fn sealed(node: NodeBuilder) -> NodeBuilder {
    let since = json!({ "metadata": { "deletionTimestamp": ago(100) } });
    node.patch_claim(since).patch_node(json!({ "status": { "allocatable": { "pods": "0" } } }))
}

#[test]
fn no_pod_is_evicted_before_the_node_is_tainted() {
    let deleted = node("a").patch_claim(json!({ "metadata": { "deletionTimestamp": NOW } }));
    let next = upcoming(&cluster().with(deleted).with(pod("p").on("a")));
    assert!(matches!(next.step, Some(Step::Close(_))) && next.removals.is_empty());
}

#[test]
fn pods_leave_in_four_waves() {
    let critical = |pod: PodBuilder| pod.spec(json!({ "priorityClassName": "system-node-critical" }));
    let daemon = |name| pod(name).on("a").owned_by("DaemonSet", name);
    let pods = vec![pod("web").on("a"), daemon("logs"), critical(pod("dns").on("a")), critical(daemon("cni"))];
    let mut cluster = cluster().with(draining()).with(pods);
    for name in ["web", "logs", "dns", "cni"] {
        assert_eq!(removals(&cluster), [(name.into(), Means::Evict)]);
        assert_ne!(step(&cluster), Some(Step::Terminate));
        cluster.snapshot.remove_pod(&cluster.pod(name).key);
    }
    assert_eq!(step(&cluster), Some(Step::Terminate));
}

#[test]
fn the_largest_pods_of_a_wave_go_first() {
    let sized = |name, cpu, memory| pod(name).on("a").cpu(cpu).memory(memory);
    let pods = vec![sized("p", "1", "1Gi"), sized("q", "1", "2Gi"), sized("r", "2", "1Gi")];
    let order: Vec<_> = removals(&cluster().with(draining()).with(pods)).into_iter().map(|(name, _)| name).collect();
    assert_eq!(order, ["r", "q", "p"]);
}

#[test]
fn a_protected_or_terminating_pod_holds_up_its_wave() {
    for blocker in [pod("p").on("a").do_not_disrupt(), pod("p").on("a").terminating()] {
        let next =
            upcoming(&cluster().with(draining()).with(blocker).with(pod("d").on("a").owned_by("DaemonSet", "d")));
        assert_eq!((next.removals, next.holdup), (vec![], Some(Holdup::Pods(2))));
    }
}

#[test]
fn finished_and_static_pods_and_tolerant_daemons_are_not_waited_for() {
    let on_a = |name| pod(name).on("a");
    let pods = vec![
        on_a("done").phase("Succeeded"),
        on_a("static").owned_by("Node", "n"),
        tolerant("t").owned_by("DaemonSet", "t"),
    ];
    assert_eq!(step(&cluster().with(draining()).with(pods)), Some(Step::Terminate));
}

#[test]
fn an_empty_node_still_drains_for_five_seconds() {
    assert_ne!(step(&cluster().with(draining_for(4))), Some(Step::Terminate));
}

#[test]
fn the_grace_period_becomes_a_deadline_and_an_earlier_one_is_kept() {
    let graced = |claim: NodeBuilder| claim.patch_claim(json!({ "spec": { "terminationGracePeriod": "1m" } }));
    assert_eq!(step(&cluster().with(graced(draining()))), Some(Step::SetDeadline(ago(-59))));
    assert_eq!(step(&cluster().with(graced(due_in(5)))), Some(Step::Terminate));
}

#[test]
fn a_deadline_deletes_each_pod_in_time_for_its_own_grace() {
    let pods =
        vec![grace("quick", 10).do_not_disrupt(), grace("slow", 600).do_not_disrupt().owned_by("DaemonSet", "d")];
    let delete = |name: &str, grace_seconds| (name.to_owned(), Means::Delete { grace_seconds });
    assert_eq!(removals(&cluster().with(due_in(60)).with(pods.clone())), [delete("slow", 60)]);
    assert_eq!(removals(&cluster().with(due_in(-5)).with(pods)), [delete("quick", 1), delete("slow", 1)]);
}

#[test]
fn a_terminating_pod_is_deleted_again_only_if_it_would_outlast_the_deadline() {
    let ending_in =
        |seconds: i64| pod("p").on("a").patch(json!({ "metadata": { "deletionTimestamp": ago(-seconds) } }));
    assert_eq!(removals(&cluster().with(due_in(20)).with(ending_in(20))), []);
    assert_eq!(removals(&cluster().with(due_in(20)).with(ending_in(300))).len(), 1);
}

#[test]
fn attached_volumes_delay_termination_until_the_deadline_unless_their_pod_stays() {
    let attached = |claim: NodeBuilder| {
        let mut cluster = cluster().with(claim).with(volume("data"));
        let attachment = Attachment { node: node_name("a").into(), volume: Some("data".into()) };
        cluster.snapshot.storage.attachments.insert("x".into(), attachment);
        cluster
    };
    assert_eq!(says(&step(&attached(due_in(60))), "VolumesDetached"), "Unknown AwaitingVolumeDetachment");
    assert_eq!(step(&attached(due_in(0))), Some(Step::Terminate));
    assert_eq!(
        says(&given(&attached(due_in(0)), Fate::Terminating), "VolumesDetached"),
        "False TerminationGracePeriodElapsed"
    );
    let daemon = tolerant("p").mount("data").owned_by("DaemonSet", "p");
    assert_eq!(step(&attached(draining()).with(daemon)), Some(Step::Terminate));
}

#[test]
fn finalizers_come_off_only_once_the_instance_is_gone_and_the_nodes_first() {
    let mut cluster = cluster().with(draining().claim_condition("InstanceTerminating", "True", ago(5)));
    assert_eq!(given(&cluster, Fate::Terminating), Some(Step::Terminate));
    assert!(matches!(given(&cluster, Fate::Gone), Some(Step::ReleaseNode(_))));
    cluster.snapshot.remove_node(&node_name("a"));
    assert_eq!(given(&cluster, Fate::Gone), Some(Step::ReleaseClaim));
}

#[test]
fn a_dead_instance_does_not_wait_for_its_pods() {
    let cluster = cluster().with(draining().not_ready()).with(pod("p").on("a").do_not_disrupt());
    assert!(matches!(given(&cluster, Fate::Gone), Some(Step::ReleaseNode(_))));
}

#[test]
fn a_claim_that_never_registered_skips_the_drain() {
    assert_eq!(step(&cluster().with(node("a").stage(Stage::Launched).deleting())), Some(Step::Terminate));
}

#[test]
fn a_deleted_claim_keeps_its_finalizer_while_its_launch_is_unresolved() {
    let ticket = r#"{"id":"x","count":1,"ordinal":0,"epoch":1}"#;
    let cluster = cluster().with(planned("a", "1").annotate_claim(annotations::LAUNCH, ticket).deleting());
    assert_eq!(step(&cluster), None);
    let void = Facts { launch: LaunchState::Void, ..Facts::default() };
    assert_eq!(decide(&cluster, void, Policy::default()).step, Some(Step::ReleaseClaim));
}

#[test]
fn an_instance_that_another_claim_names_is_left_running() {
    let twin = node("b").stage(Stage::Launched).patch_claim(json!({ "status": { "providerID": "aws:///a/i-a" } }));
    assert_eq!(step(&cluster().with(draining()).with(twin)), Some(Step::ReleaseClaim));
}

#[test]
fn a_deleted_node_with_no_claim_is_drained_and_then_let_go() {
    let old = draining().patch_node(json!({ "metadata": { "deletionTimestamp": ago(10) } }));
    let mut cluster = cluster().with(old).with(pod("p").on("a"));
    assert_eq!(strays(&cluster.snapshot).count(), 0);
    cluster.snapshot.remove_claim("a");
    let stray = strays(&cluster.snapshot).next().unwrap().clone();
    let next = next_for_stray(&cluster.snapshot, &stray, Fate::Alive, NOW);
    assert_eq!((next.step, next.removals.len()), (None, 1));
    cluster.snapshot.remove_pod(&cluster.pod("p").key);
    assert!(matches!(next_for_stray(&cluster.snapshot, &stray, Fate::Alive, NOW).step, Some(Step::ReleaseNode(_))));
}

#[test]
fn a_tolerant_pod_is_evicted_last_and_only_from_a_sealed_node() {
    let critical = pod("dns").on("a").spec(json!({ "priorityClassName": "system-cluster-critical" }));
    let both = cluster().with(draining()).with(tolerant("t")).with(critical);
    assert_eq!((after_report(&both), removals(&both)), (None, vec![("dns".into(), Means::Evict)]));

    let alone = cluster().with(draining()).with(tolerant("t"));
    assert!(matches!(after_report(&alone), Some(Step::Seal(_))) && removals(&alone).is_empty());
    assert_eq!(removals(&alone.with(sealed(draining()))), [("t".into(), Means::Evict)]);
    let stopping = cluster().with(draining()).with(tolerant("t").terminating());
    assert!(matches!(after_report(&stopping), Some(Step::Seal(_))), "the kubelet has undone the seal");
}

#[test]
fn a_guarded_tolerant_pod_keeps_its_node() {
    let draining = || cluster().with(draining());
    for guarded in [draining().with(tolerant("t").do_not_disrupt()), draining().with(tolerant("t")).with(pdb("t", 0))] {
        assert_eq!((after_report(&guarded), removals(&guarded)), (None, vec![]));
    }
}

#[test]
fn a_successor_that_slips_in_is_evicted_too_but_the_drain_does_not_chase_the_next() {
    let drain = || cluster().with(sealed(draining()));
    assert_eq!(removals(&drain().with(tolerant("web").terminating()).with(latecomer("second", 0))), []);
    assert_eq!(removals(&drain().with(latecomer("second", 50))), [("second".into(), Means::Evict)]);
    let stopping = drain().with(latecomer("second", 50).terminating());
    assert_eq!(after_report(&stopping), None);
    assert_eq!(step(&stopping.clone().with(latecomer("third", 0))), Some(Step::Terminate));
    assert_eq!(after_report(&stopping.with(latecomer("third", 0).do_not_disrupt())), None);
}

#[test]
fn the_end_of_an_instance_is_a_deadline_that_leaves_each_pod_its_whole_grace() {
    let ending_in = |seconds: i64| {
        let warned = draining().label(ENDS_AT, &ago(-seconds).as_second().to_string());
        cluster().with(warned.patch_claim(json!({ "spec": { "terminationGracePeriod": "1h" } })))
    };
    assert_eq!(step(&ending_in(120)), Some(Step::SetDeadline(ago(-115))));
    let told = due(&ending_in(120).snapshot, &ending_in(120).node("a"), NOW).unwrap().to_string();
    assert!(told.ends_with("12:01:55Z, because EC2 takes the instance at 2025-01-15T12:02:00Z"), "{told}");

    let at = |seconds| removals(&ending_in(seconds).with(grace("job", 100).do_not_disrupt()));
    assert_eq!([at(108), at(107)], [vec![], vec![("job".into(), Means::Delete { grace_seconds: 100 })]]);
}

#[test]
fn a_claim_stays_while_another_finalizer_holds_its_node() {
    let held = draining().patch_node(json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    assert_eq!(
        says(&given(&cluster().with(held.clone()), Fate::Gone), "InstanceTerminating"),
        "True InstanceTerminating"
    );
    let ended = cluster().with(held.claim_condition("InstanceTerminating", "True", ago(5)));
    let next = decide(&ended, Facts { fate: Fate::Gone, ..Facts::default() }, Policy::default());
    assert_eq!((next.step, next.holdup), (None, Some(Holdup::Finalizers(vec!["example.com/hold".into()]))));
}

/// A Service of type LoadBalancer with these annotations, whose keys lack their long prefix.
fn balancer(annotations: &[(&str, &str)]) -> Value {
    let key = |name| format!("service.beta.kubernetes.io/aws-load-balancer-{name}");
    let annotations: Value = annotations.iter().map(|(name, value)| (key(name), *value)).collect();
    json!({"metadata": {"annotations": annotations}, "spec": {"type": "LoadBalancer"}})
}

#[test]
fn a_drained_instance_waits_for_load_balancers_that_target_it_within_its_deadline() {
    use joiner_planner::model::{Balancers, Key, TargetGroupBinding};
    let waits = |node: NodeBuilder, excluded: i64, service: &Value, binding: Option<&str>| {
        let deleted = json!({"metadata": {"deletionTimestamp": ago(excluded)}});
        let mut cluster = cluster().with(pool("default")).with(node.patch_node(deleted.clone()).patch_claim(deleted));
        let (balancers, key) = (&mut cluster.snapshot.balancers, Key::new("web", "edge"));
        balancers.services.extend(Balancers::targets_of(service).map(|nodes| (key.clone(), nodes)));
        let of_kind = |kind| json!({"metadata": {"namespace": "web"}, "spec": {"targetType": kind, "serviceRef": {"name": "edge"}}});
        balancers.bindings.extend(binding.map(|kind| (key, TargetGroupBinding::new(&of_kind(kind)).unwrap())));
        matches!(upcoming(&cluster).holdup, Some(Holdup::Traffic(_)))
    };
    let nlb = balancer(&[("type", "nlb")]);
    assert_eq!([199, 200].map(|excluded| waits(draining(), excluded, &nlb, None)), [true, false]);
    assert_eq!([1, 0].map(|seconds| waits(due_in(seconds), 10, &nlb, None)), [true, false]);
    assert!(!waits(draining().not_ready(), 10, &nlb, None));
    for (service, binding, expected) in [
        (balancer(&[]), None, true),
        (balancer(&[("type", "external"), ("nlb-target-type", "ip")]), None, false),
        (balancer(&[("type", "nlb-ip")]), None, false),
        (balancer(&[("target-node-labels", "role=edge")]), None, false),
        (balancer(&[]), Some("ip"), false),
        (json!({"spec": {"type": "NodePort"}}), None, false),
        (json!({"spec": {"type": "NodePort"}}), Some("instance"), true),
    ] {
        assert_eq!(waits(draining(), 10, &service, binding), expected, "{service} with {binding:?}");
    }
}
