use std::collections::BTreeSet;

use joiner_api::EC2NodeClass;
use joiner_api::hash::{VERSION, baseline, class_hash, class_stamp, pool_hash};
use joiner_api::labels::annotations::{CLASS_HASH, CLASS_HASH_VERSION, HASH_BASELINE};

use crate::{class, pool, yaml};

/// If this fails, an upgrade would replace every node. Undo the change, or change `VERSION` with it.
#[test]
fn hashes_of_this_version_never_change() {
    let mut full_pool = pool(
        "taints: [{key: a, value: b, effect: NoSchedule}], startupTaints: [{key: c, effect: NoExecute}], \
         expireAfter: 24h, terminationGracePeriod: 1h",
    );
    full_pool.template.metadata = yaml("{labels: {team: web}, annotations: {note: hello}}");
    let full_class = class(
        "tags: {team: web}, userData: echo, kubelet: {maxPods: 58, kubeReserved: {cpu: 100m}}, \
         blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 40Gi, encrypted: true}}], \
         instanceStorePolicy: RAID0, detailedMonitoring: true, associatePublicIPAddress: false, context: c, \
         networkInterfaces: [{networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}], \
         connectionTracking: {udpTimeout: 30}, cpuOptions: {nestedVirtualization: enabled}, \
         placementGroupSelector: {name: close}",
    );
    let hashes = [pool_hash(&pool("")), pool_hash(&full_pool), class_hash(&class("")), class_hash(&full_class)];
    assert_eq!(VERSION, "joiner-1");
    assert_eq!(hashes, ["8057692920117645864", "7247601943260944053", "14012437505441482652", "659889572137296277"]);
}

#[test]
fn pool_hash_ignores_spelling_order_and_requirements() {
    let (a, b) = ("{key: a, effect: NoSchedule}", "{key: b, effect: NoSchedule}");
    let original = pool(&format!("taints: [{a}, {b}]"));
    let mut respelled = pool(&format!(
        "taints: [{b}, {a}], startupTaints: [], expireAfter: 719h60m, requirements: [{{key: k, operator: Exists}}]"
    ));
    respelled.weight = Some(5);
    assert_eq!(pool_hash(&original), pool_hash(&respelled));
}

#[test]
fn each_change_to_the_template_gives_another_hash() {
    let changes = [
        "",
        "expireAfter: Never",
        "expireAfter: 0s",
        "terminationGracePeriod: 0s",
        "taints: [{key: a, effect: NoSchedule}]",
        "startupTaints: [{key: a, effect: NoSchedule}]",
    ];
    let mut pools = changes.map(pool).to_vec();
    for metadata in ["labels: {a: ''}", "labels: {a: b}", "annotations: {a: b}"] {
        pools.push(pool(""));
        pools.last_mut().unwrap().template.metadata = yaml(metadata);
    }
    assert_eq!(pools.iter().map(pool_hash).collect::<BTreeSet<_>>().len(), pools.len());
}

#[test]
fn class_hash_ignores_selectors_and_spelled_out_defaults() {
    let respelled = class(
        "amiFamily: AL2023, subnetSelectorTerms: [{id: subnet-1}], ipPrefixCount: 1, kubelet: {}, tags: {}, \
         metadataOptions: {httpTokens: required}, detailedMonitoring: false",
    );
    assert_eq!(class_hash(&class("")), class_hash(&respelled));
    let [one, other] = ["{featureGates: {A: true, B: false}, port: 1}", "{port: 1, featureGates: {B: false, A: true}}"];
    assert_eq!(class_hash(&class(&format!("kubelet: {one}"))), class_hash(&class(&format!("kubelet: {other}"))));
}

#[test]
fn each_launch_setting_gives_another_class_hash() {
    let changes = [
        "",
        "amiFamily: Custom",
        "associatePublicIPAddress: false",
        "kubelet: {maxPods: 0}",
        "kubelet: {cpuCFSQuota: false}",
        "kubelet: {maxPods: vcpus}",
        "kubelet: {maxPods: vcpus * 2}",
        "kubelet: {registryPullQPS: 5}",
        "kubelet: {registryPullQPS: 6}",
        "kubelet: {enforceNodeAllocatable: []}",
        "kubelet: {tlsCipherSuites: [a, b]}",
        "kubelet: {tlsCipherSuites: [b, a]}",
        "enclaveOptions: {enabled: false}",
        "enclaveOptions: {enabled: true}",
        "metadataOptions: {httpPutResponseHopLimit: 2}",
        "tags: {a: ''}",
        "userData: echo",
    ];
    assert_eq!(BTreeSet::from(changes.map(|fields| class_hash(&class(fields)))).len(), changes.len());
}

fn annotated(fields: &str, annotations: &[(&str, &str)]) -> EC2NodeClass {
    let mut object = EC2NodeClass::new("default", class(fields));
    object.metadata.annotations = Some(annotations.iter().map(|&(key, value)| (key.into(), value.into())).collect());
    object
}

#[test]
fn fields_that_an_older_release_passed_over_count_only_once_they_are_edited() {
    let (fields, old) = ("kubelet: {registryPullQPS: 5}, enclaveOptions: {enabled: false}", class_hash(&class("")));
    let stamp = [(CLASS_HASH, old.as_str()), (CLASS_HASH_VERSION, VERSION)];
    assert_eq!(class_stamp(&annotated(fields, &stamp)), old);
    for first in [fields, ""] {
        let recorded = baseline(&annotated(first, &stamp));
        let stays = |fields| class_stamp(&annotated(fields, &[stamp[0], stamp[1], (HASH_BASELINE, &recorded)])) == old;
        for edited in [fields, "", "kubelet: {registryPullQPS: 6}"] {
            assert_eq!(stays(edited), edited == first, "from {first:?} to {edited:?}");
        }
    }
    assert_eq!(class_stamp(&annotated(fields, &[])), class_hash(&class(fields)), "a new class has no baseline");
}

#[test]
fn a_setting_that_the_family_ignores_is_let_be_until_the_hash_changes() {
    let fields = "amiFamily: Bottlerocket, kubelet: {podsPerCore: 4}";
    let hash = class_hash(&class(fields));
    let passes = |fields, annotations: &[_]| annotated(fields, annotations).check_kubelet().is_ok();
    let (ours, foreign) = ([(CLASS_HASH, hash.as_str()), (CLASS_HASH_VERSION, VERSION)], [(CLASS_HASH_VERSION, "v4")]);
    assert!(passes(fields, &ours) && passes(fields, &foreign));
    assert!(!passes(fields, &[]) && !passes("amiFamily: Bottlerocket, kubelet: {podsPerCore: 5}", &ours));
    assert!(!passes("kubelet: {maxPod: 5}", &foreign));
}
