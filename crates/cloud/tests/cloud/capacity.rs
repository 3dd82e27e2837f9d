use joiner_api::resources::*;
use joiner_cloud::{TypeFacts, TypeSettings, instance_type};
use serde_json::json;

use crate::fixtures::{alias, class, facts, shaped};

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;

#[test]
fn default_class_leaves_what_the_image_leaves() {
    let allocatable = shaped("m5.large", json!({})).allocatable;
    assert_eq!(
        [CPU, MEMORY, PODS, EPHEMERAL_STORAGE].map(|name| allocatable.get(name)),
        [1930, 6903 * MIB, 29, 17 * GIB]
    );
}

#[test]
fn graviton_has_less_memory() {
    let memory = |name| shaped(name, json!({})).capacity.get(MEMORY) / MIB;
    assert_eq!([memory("m6i.large"), memory("m6g.large")], [7577, 7518]);
}

#[test]
fn pod_limits_follow_the_family() {
    for (family, kubelet, pods, reserved_for) in [
        ("al2023@latest", json!({"maxPods": 100}), 100, 29),
        ("al2@latest", json!({"podsPerCore": 4}), 8, 29),
        ("al2023@latest", json!({"podsPerCore": 0}), 29, 29),
        ("bottlerocket@latest", json!({"maxPods": 100, "podsPerCore": 4}), 100, 100),
        ("windows2022@latest", json!({}), 110, 110),
    ] {
        let mut fields = alias(family);
        fields["kubelet"] = kubelet;
        let allocatable = shaped("m5.large", fields).allocatable;
        let memory = (7577 - 100 - 255 - 11 * reserved_for) * MIB;
        assert_eq!((allocatable.get(PODS), allocatable.get(MEMORY)), (pods, memory), "{family}");
    }
}

#[test]
fn reserved_interfaces_hold_no_pods() {
    let pods = |reserved_enis| {
        let settings = TypeSettings { reserved_enis, ..TypeSettings::default() };
        instance_type(facts("m5.large"), &[], &class(json!({})), &settings).capacity.get(PODS)
    };
    assert_eq!([1, 3, u32::MAX].map(pods), [20, 0, 0]);
}

#[test]
fn kubelet_block_overrides_by_key() {
    let kubelet = json!({
        "kubeReserved": {"memory": "1Gi"},
        "systemReserved": {"cpu": "100m"},
        "evictionHard": {"memory.available": "12.5%", "nodefs.available": "100%"},
    });
    let allocatable = shaped("m5.large", json!({"kubelet": kubelet})).allocatable;
    let memory = 7577 * MIB / 8 * 7 - GIB;
    assert_eq!([CPU, MEMORY, EPHEMERAL_STORAGE].map(|name| allocatable.get(name)), [1830, memory, 19 * GIB]);
}

#[test]
fn absurd_reservations_leave_nothing_and_unreadable_ones_the_default() {
    let kubelet = json!({"kubeReserved": {"memory": "99Ei", "cpu": "lots"}, "systemReserved": {"memory": "99Ei"}});
    let allocatable = shaped("m5.large", json!({"kubelet": kubelet})).allocatable;
    assert_eq!([CPU, MEMORY].map(|name| allocatable.get(name)), [1930, 0]);
}

#[test]
fn storage_comes_from_the_device_that_holds_pods() {
    let volume = |device, size| json!({"deviceName": device, "ebs": {"volumeSize": size}});
    let two = json!([volume("/dev/xvda", "30Gi"), volume("/dev/xvdb", "40Gi")]);
    let rooted = json!([volume("/dev/xvda", "30Gi"), {"rootVolume": true, "ebs": {"volumeSize": "60Gi"}}]);
    for (family, mappings, gib) in [
        ("AL2023", two.clone(), 30),
        ("Bottlerocket", two.clone(), 40),
        ("Custom", two.clone(), 40),
        ("Windows2022", two, 50),
        ("AL2023", rooted, 60),
        ("AL2", json!([{"deviceName": "/dev/xvda", "ebs": {"snapshotID": "snap-1"}}]), 20),
    ] {
        let fields =
            json!({"amiFamily": family, "amiSelectorTerms": [{"id": "ami-1"}], "blockDeviceMappings": mappings});
        assert_eq!(shaped("m5.large", fields).capacity.get(EPHEMERAL_STORAGE), gib * GIB, "{family}");
    }
}

#[test]
fn raid0_uses_the_instance_store_where_there_is_one() {
    let storage = |name| shaped(name, json!({"instanceStorePolicy": "RAID0"})).capacity.get(EPHEMERAL_STORAGE);
    assert_eq!([storage("m5d.large"), storage("m5.large")], [75_000_000_000, 20 * GIB]);
}

#[test]
fn devices_are_counted() {
    for (name, resource, count) in [
        ("g5.12xlarge", NVIDIA_GPU, 4),
        ("g6f.large", NVIDIA_GPU, 0),
        ("inf2.24xlarge", NEURON, 6),
        ("inf2.24xlarge", NEURON_CORE, 12),
        ("p4d.24xlarge", EFA, 4),
        ("m5.xlarge", POD_ENI, 18),
        ("m9g.xlarge", POD_ENI, 18),
        ("t3.xlarge", POD_ENI, 0),
        ("m4.xlarge", POD_ENI, 0),
    ] {
        assert_eq!(shaped(name, json!({})).allocatable.get(resource), count, "{name} {resource}");
    }
}

#[test]
fn a_type_that_ec2_says_nothing_about_holds_nothing() {
    let blank = instance_type(&TypeFacts::default(), &[], &class(json!({})), &TypeSettings::default());
    assert_eq!([CPU, MEMORY, PODS].map(|name| blank.allocatable.get(name)), [0; 3]);
}
