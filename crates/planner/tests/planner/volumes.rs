//! Where volumes let a pod run, and how many a node attaches.

use joiner_api::labels::{HOSTNAME, ZONE};
use serde_json::json;

use crate::fixtures::*;

fn plan(storage: impl Part, pod: PodBuilder) -> Planned {
    let classes = vec![storage_class("east").zones(&["a", "b"]), storage_class("eager").immediate()];
    cluster().with(pool("default")).with(classes).with(storage).with(pod).plan()
}

#[test]
fn a_bound_volume_holds_its_pod_in_a_zone_that_reaches_it() {
    assert_eq!(plan(volume("v").zone("b"), pod("p").mount("v")).order_for("p").zones(), ["b"]);
    assert_eq!(plan(volume("v").zone("z").zone("c"), pod("p").mount("v")).order_for("p").zones(), ["c"]);
}

#[test]
fn an_existing_node_in_another_zone_is_no_use() {
    let cluster = cluster().with(pool("default")).with(node("a")).with(volume("v").zone("b"));
    assert_eq!(cluster.with(pod("p").mount("v")).plan().order_for("p").zones(), ["b"]);
}

#[test]
fn an_unbound_volume_follows_its_class() {
    assert_eq!(plan(volume("v").unbound("east"), pod("p").mount("v")).order_for("p").zones(), ["a", "b"]);
}

#[test]
fn a_class_may_be_named_by_the_old_annotation() {
    let annotated = json!({ "metadata": { "annotations": { "volume.beta.kubernetes.io/storage-class": "east" } } });
    let claim = volume("v").unbound("").patch_claim(annotated);
    assert_eq!(plan(claim, pod("p").mount("v")).order_for("p").zones(), ["a", "b"]);
}

#[test]
fn an_ephemeral_volume_counts() {
    let pod = pod("p").spec(json!({ "volumes": [{ "name": "scratch", "ephemeral": {} }] }));
    assert_eq!(plan(volume("p-scratch").zone("c"), pod).order_for("p").zones(), ["c"]);
}

#[test]
fn a_local_volume_does_not_hold_its_pod_to_a_hostname() {
    let local = volume("v")
        .reached_by(HOSTNAME, "gone")
        .patch_volume(json!({ "spec": { "csi": null, "local": { "path": "/d" } } }));
    assert_eq!(plan(local, pod("p").mount("v")).fleet(), ["m.1"]);
}

#[test]
fn all_of_a_pods_volumes_must_hold_together() {
    let mounts = || pod("p").mount("v").mount("w");
    let overlapping = vec![volume("v").zone("b").zone("c"), volume("w").unbound("east")];
    assert_eq!(plan(overlapping, mounts()).order_for("p").zones(), ["b"]);
    plan(vec![volume("v").zone("a"), volume("w").zone("b")], mounts()).assert_refused("p", &["PersistentVolumeClaim"]);
}

#[test]
fn a_volume_is_never_relaxed() {
    plan(volume("v").zone("a"), pod("p").mount("v").select(ZONE, "b")).assert_refused("p", &[ZONE]);
    assert_eq!(plan(volume("v").zone("a"), pod("p").mount("v").prefer(1, ZONE, "b")).order_for("p").zones(), ["a"]);
}

#[test]
fn pods_of_one_class_follow_their_own_volumes() {
    let volumes = ZONES.map(|zone| volume(zone).zone(zone)).to_vec();
    let pods = ZONES.map(|zone| pod("db").named(zone).mount(zone)).to_vec();
    assert_eq!(cluster().with(pool("default")).with(volumes).with(pods).plan().pods_by_zone(), [1, 1, 1]);
}

#[test]
fn a_volume_does_not_narrow_the_zones_that_set_the_spreads_minimum() {
    let cluster =
        cluster().with(pool("default")).with(vec![node("a"), node("b").zone("b")]).with(volume("v").zone("a"));
    let cluster = cluster.with(pod("db").on("a")).with(pod("db").named("p").mount("v").spread(spread(ZONE, "db")));
    assert_eq!(cluster.plan().left_out(), ["p"]);
}

#[test]
fn a_pod_waits_while_its_volume_is_in_a_state_that_no_node_would_mend() {
    let deleting = || json!({ "metadata": { "deletionTimestamp": NOW } });
    let cases = [
        volume("another"),
        volume("v").patch_claim(deleting()),
        volume("v").patch_claim(json!({ "status": { "phase": "Lost" } })),
        volume("v").patch_claim(json!({ "spec": { "volumeName": "missing" } })),
        volume("v").patch_volume(deleting()),
        volume("v").patch_claim(json!({ "metadata": { "annotations": null } })),
        volume("v").unbound(""),
        volume("v").unbound("missing"),
        volume("v").unbound("eager"),
    ];
    for volume in cases {
        plan(volume, pod("p").mount("v")).assert_refused("p", &["PersistentVolumeClaim v"]);
    }
}

fn with_one_attachment_left() -> Cluster {
    let volumes = ["used", "v", "w"].map(volume).to_vec();
    let cluster = cluster().with(pool("default")).with(node("a")).with(attach_limit("a", 2)).with(volumes);
    cluster.with(pod("old").mount("used").on("a"))
}

#[test]
fn a_node_attaches_no_more_volumes_than_its_driver_allows() {
    let plan = with_one_attachment_left().with(vec![pod("p").mount("v"), pod("q").mount("w")]).plan();
    assert_eq!((plan.placements.len(), plan.launches.len()), (1, 1));
}

#[test]
fn a_volume_that_is_being_deleted_keeps_its_attachment_while_its_pod_runs() {
    let deleting = || json!({ "metadata": { "deletionTimestamp": NOW } });
    for used in [volume("used").patch_claim(deleting()), volume("used").patch_volume(deleting())] {
        let cluster = with_one_attachment_left().with(used);
        assert_eq!(cluster.with(pod("p").mount("v").mount("w")).plan().fleet(), ["m.1"]);
    }
}

#[test]
fn an_in_tree_ebs_volume_counts_against_the_ebs_driver() {
    let in_tree = json!({ "spec": { "csi": null, "awsElasticBlockStore": { "volumeID": "vol-1" } } });
    let cluster = with_one_attachment_left().with(volume("w").patch_volume(in_tree));
    assert_eq!(cluster.with(pod("p").mount("v").mount("w")).plan().host_of("p"), None);
}

#[test]
fn a_new_node_is_not_given_more_volumes_than_ec2_commonly_attaches() {
    let mut cluster = cluster().with(pool("default"));
    for name in (0..60).map(|index| format!("db-{index}")) {
        cluster = cluster.with(volume(&name)).with(pod("db").named(&name).cpu("10m").mount(&name));
    }
    let plan = cluster.plan();
    assert_eq!(plan.left_out().len(), 0);
    assert!(plan.launches.iter().all(|launch| launch.pods.len() <= 28));
}

#[test]
fn a_shared_volume_takes_one_attachment_of_a_node() {
    let readers = |claim| pod(claim).cpu("10m").mount(claim).replicas(30);
    let cluster = cluster().with(pool("default")).with(vec![volume("one"), volume("two")]).with(readers("one"));
    assert_eq!(cluster.plan().launches.len(), 1);

    let cluster = cluster.with(node("a")).with(attach_limit("a", 1));
    assert_eq!(cluster.plan().placements.len(), 30);
    let plan = cluster.with(readers("two")).with(pod("first").mount("two").on("a")).plan();
    assert_eq!((plan.host_of("two-29"), plan.host_of("one-0")), (Some("a"), None));
}
