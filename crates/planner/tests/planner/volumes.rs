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

fn local(host: &str) -> VolumeBuilder {
    volume("v").reached_by(HOSTNAME, host).patch_volume(json!({ "spec": { "csi": null, "local": { "path": "/d" } } }))
}

#[test]
fn no_node_is_bought_for_a_pod_whose_volume_is_on_one_node() {
    plan(local("full"), pod("p").mount("v")).assert_refused("p", &["only from node full"]);
    let selected = json!({ "metadata": { "annotations": { "volume.kubernetes.io/selected-node": "full" } } });
    plan(volume("v").unbound("east").patch_claim(selected), pod("p").mount("v")).assert_refused("p", &["node full"]);
}

#[test]
fn a_volume_pins_its_pod_if_one_node_has_it_and_it_outlives_the_pod() {
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "uid-p" });
    let ephemeral = local("a").patch_claim(json!({ "metadata": { "ownerReferences": [owner] } }));
    let cases = [
        (local("a"), true),
        (volume("v").reached_by("topology.topolvm.io/node", "a"), true),
        (volume("v").zone("a"), false),
        (ephemeral.clone(), false),
    ];
    for (volume, is_pinned) in cases {
        assert_eq!(cluster().with(volume).snapshot.storage.pins(&pod("p").mount("v").build()).is_some(), is_pinned);
    }
    let draining = cluster().with(pool("default")).with(node("a").deleting()).with(ephemeral);
    assert_eq!(draining.with(pod("p").mount("v").on("a")).plan().fleet(), ["m.1"]);
}

#[test]
fn a_volumes_zone_may_be_only_in_its_labels() {
    let labelled =
        |key: &str, value: &str| volume("v").patch_volume(json!({ "metadata": { "labels": { key: value } } }));
    let cases = [
        (labelled(ZONE, "b"), vec!["b"]),
        (labelled("failure-domain.beta.kubernetes.io/zone", "a__c"), vec!["a", "c"]),
        (labelled(ZONE, "a__b").zone("b").zone("c"), vec!["b"]),
        (labelled(ZONE, "a__"), vec!["a", "b", "c"]),
    ];
    for (volume, zones) in cases {
        assert_eq!(plan(volume, pod("p").mount("v")).order_for("p").zones(), zones);
    }
    let abroad = labelled("failure-domain.beta.kubernetes.io/region", "elsewhere");
    plan(abroad, pod("p").mount("v")).assert_refused("p", &["region"]);
}

#[test]
fn only_one_pod_is_planned_for_a_read_write_once_pod_claim() {
    let exclusive = volume("v").patch_claim(json!({ "spec": { "accessModes": ["ReadWriteOncePod"] } }));
    let cluster = cluster().with(pool("default")).with(exclusive).with(pod("p").cpu("4").mount("v").replicas(2));
    assert_eq!(cluster.plan().left_out(), ["p-1"]);
    let (cluster, holder) = (cluster.with(node("a")), pod("holder").mount("v").on("a"));
    cluster.clone().with(holder.clone()).plan().assert_refused("p-0", &["ReadWriteOncePod", "holder"]);
    assert_eq!(cluster.with(holder.terminating()).plan().left_out(), ["p-1"]);
}

#[test]
fn a_class_that_makes_no_volumes_needs_a_free_one_or_a_daemon_that_brings_them() {
    let class = json!({ "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer" });
    let class = joiner_planner::model::StorageClass::new(serde_json::from_value(class).expect("a class"));
    let mut cluster = cluster().with(pool("default")).with(volume("v").unbound("disks")).with(pod("p").mount("v"));
    cluster.snapshot.storage.classes.insert("disks".into(), class.into());
    cluster.plan().assert_refused("p", &["no volume is free"]);
    let free = volume("free").zone("b").patch_volume(json!({ "spec": { "storageClassName": "disks" } }));
    assert_eq!(cluster.clone().with(free).plan().order_for("p").zones(), ["b"]);
    assert_eq!(cluster.with(daemon_set(pod("local-static-provisioner"))).plan().launches.len(), 1);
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

#[test]
fn a_pod_joins_a_node_that_has_its_volume_attached_already() {
    let cluster = with_one_attachment_left().with(attach_limit("a", 1));
    assert_eq!(cluster.with(pod("p").mount("used")).plan().host_of("p"), Some("a"));
}

#[test]
fn many_shared_volumes_attach_once_each() {
    let add = |cluster: Cluster, index: usize| {
        let name = format!("v{index}");
        cluster.with(volume(&name)).with(pod(&name).cpu("10m").memory("10Mi").mount(&name).replicas(3))
    };
    assert_eq!((0..20).fold(cluster().with(pool("default")), add).plan().launches.len(), 1);
    let roomy = cluster().with(pool("default")).with(node("a")).with(attach_limit("a", 30));
    assert_eq!((0..30).fold(roomy, add).plan().placements.len(), 90);
}
