use joiner_api::{InstanceType, resources};
use joiner_cloud::{Survey, TypeSettings, instance_type};
use serde_json::{Value, json};

use crate::fixtures::*;

fn disks_a_month(region: &str, fields: Value) -> f64 {
    let settings = TypeSettings { region: region.into(), ..TypeSettings::default() };
    let kind = instance_type(facts("m5.large"), &[], &class(fields), &settings);
    (kind.extras.disks * 730.0 * 100.0).round() / 100.0
}

fn mapping(device: &str, ebs: Value) -> Value {
    json!({"blockDeviceMappings": [{"deviceName": device, "ebs": ebs}]})
}

#[test]
fn disks_are_priced_by_size_type_iops_and_throughput() {
    for (ebs, dollars) in [
        (json!({"volumeSize": "100Gi", "volumeType": "gp3", "iops": 3000, "throughput": 125}), 8.0),
        (json!({"volumeSize": "100Gi", "volumeType": "gp3", "iops": 4000, "throughput": 225}), 17.0),
        (json!({"volumeSize": "100G"}), 9.4),
        (json!({"volumeSize": "100Gi", "volumeType": "io1", "iops": 1000}), 77.5),
        (json!({"volumeSize": "1000Gi", "volumeType": "io2", "iops": 65000}), 3709.0),
        (json!({"snapshotID": "snap-1", "volumeType": "gp3"}), 1.6),
    ] {
        assert_eq!(disks_a_month("us-east-1", mapping("/dev/xvda", ebs.clone())), dollars, "{ebs}");
    }
}

#[test]
fn a_family_keeps_the_default_disks_that_the_class_does_not_map() {
    let second = mapping("/dev/xvdb", json!({"volumeSize": "1000Gi", "volumeType": "st1"}));
    let classes = [json!({}), alias("bottlerocket@latest"), alias("windows2022@latest"), second];
    assert_eq!(classes.map(|fields| disks_a_month("us-east-1", fields)), [1.6, 2.08, 4.0, 46.6]);
}

#[test]
fn disks_follow_the_region_and_its_currency() {
    let regions = ["sa-east-1", "xx-new-1", "cn-north-1"];
    assert_eq!(regions.map(|region| disks_a_month(region, json!({}))), [3.04, 1.92, 14.4]);
}

#[test]
fn credits_start_at_the_baseline_less_what_the_kubelet_reserves() {
    for (name, baseline, rate) in [("t4g.medium", 400, 0.04), ("t3.2xlarge", 3200, 0.05), ("t2.xlarge", 900, 0.05)] {
        let InstanceType { capacity, allocatable, extras, .. } = shaped(name, json!({}));
        let reserved = capacity.get(resources::CPU) - allocatable.get(resources::CPU);
        assert_eq!((extras.credits.baseline + reserved, extras.credits.rate), (baseline, rate), "{name}");
    }
    assert_eq!(["m5.large", "trn1.2xlarge"].map(|name| shaped(name, json!({})).extras.credits.cost(2000)), [0.0; 2]);
}

#[test]
fn a_node_is_public_only_if_its_class_or_its_subnet_says_so() {
    let is_public = |fields: Value, zone: &str| {
        let survey = Survey { public_zones: [zone.into()].into(), ..Survey::default() };
        survey.apply(&class(fields.clone()), vec![shaped("m5.large", fields)])[0].offerings[0].public
    };
    assert!(!is_public(json!({}), "us-east-1b"));
    assert!(is_public(json!({}), "us-east-1a"));
    assert!(is_public(json!({"associatePublicIPAddress": true}), "us-east-1b"));
}
