use joiner_api::InstanceType;
use joiner_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use joiner_cloud::{Shaper, TypeSettings, instance_type};
use serde_json::{Value, json};

use crate::fixtures::*;

fn gated() -> TypeSettings {
    TypeSettings { kubelet_formulas: true, ..TypeSettings::default() }
}

fn with(name: &str, kubelet: &Value) -> InstanceType {
    instance_type(facts(name), &[priced("us-east-1a")], &class(json!({"kubelet": kubelet})), &gated())
}

#[test]
fn each_type_has_the_room_that_its_own_values_would_leave() {
    let formulas = json!({
        "maxPods": "min(100, max_pods * 2)",
        "kubeReserved": {"cpu": "vcpus * 25", "memory": "max_pods * 8", "ephemeral-storage": "vcpus / 2"},
        "systemReserved": {"memory": "memory_mib / 32"},
    });
    for (name, pods, cpu, memory, disk, system) in
        [("m5.large", 58, "50m", "464Mi", "1Gi", "256Mi"), ("m5.4xlarge", 100, "400m", "800Mi", "8Gi", "2Gi")]
    {
        let reserved = json!({"cpu": cpu, "memory": memory, "ephemeral-storage": disk});
        let plain = json!({"maxPods": pods, "kubeReserved": reserved, "systemReserved": {"memory": system}});
        assert_eq!(with(name, &formulas), with(name, &plain));
        let (own, usual) = (with(name, &formulas).allocatable, shaped(name, json!({})).allocatable);
        assert!([PODS, CPU, MEMORY].iter().all(|resource| own.get(resource) != usual.get(resource)), "{own}");
    }
}

#[test]
fn a_reservation_sees_the_limit_on_pods_however_that_is_set() {
    let held = |mut kubelet: Value| {
        kubelet["kubeReserved"] = json!({"cpu": "max_pods * 10"});
        2000 - with("m5.large", &kubelet).allocatable.get(CPU)
    };
    assert_eq!([json!({}), json!({"maxPods": 12}), json!({"podsPerCore": 4})].map(held), [290, 120, 80]);
}

#[test]
fn a_type_for_which_a_formula_fails_is_not_sold_and_is_named() {
    let kubelet = json!({"maxPods": "vcpus - 3"});
    assert_eq!(["m5.large", "m5.xlarge"].map(|name| with(name, &kubelet).offerings[0].available), [false, true]);
    let (class, settings) = (class(json!({"kubelet": kubelet})), gated());
    let check = |names: &[&str]| Shaper::new(&class, &settings).check_kubelet(names.iter().map(|name| facts(name)));
    assert_eq!(check(&["m5.xlarge"]), Ok(()));
    assert!(check(&["m5.xlarge", "m5.large"]).unwrap_err().to_string().contains("fails for m5.large"));
    assert!(!shaped("m5.xlarge", json!({"kubelet": kubelet})).offerings[0].available, "the gate is off");
}

#[test]
fn reserved_cpus_take_the_place_of_other_reservations_and_must_exist() {
    let kubelet = json!({"reservedSystemCPUs": "0,2", "kubeReserved": {"cpu": "500m"}});
    assert_eq!(with("m5.xlarge", &kubelet).allocatable.get(CPU), 2000);
    assert_eq!(["m5.large", "m5.xlarge"].map(|name| with(name, &kubelet).offerings[0].available), [false, true]);
}

#[test]
fn a_kubelet_that_does_not_isolate_storage_offers_none() {
    assert_eq!(
        with("m5.large", &json!({"localStorageCapacityIsolation": false})).allocatable.get(EPHEMERAL_STORAGE),
        0
    );
}

#[test]
fn bottlerockets_root_volume_holds_no_pod_storage() {
    assert_eq!(shaped("m5.large", alias("bottlerocket@latest")).capacity.get(EPHEMERAL_STORAGE), 20 << 30);
}
