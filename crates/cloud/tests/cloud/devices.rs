use joiner_cloud::{TypeSettings, instance_type};
use serde_json::{Value, json};

use crate::fixtures::*;

/// Each driver, with how many devices it is to publish.
fn foreseen(name: &str, fields: Value, nvidia_devices: bool, efa_devices: bool) -> Vec<String> {
    let settings = TypeSettings { nvidia_devices, efa_devices, ..TypeSettings::default() };
    let slices = instance_type(facts(name), &[], &class(fields), &settings).slices;
    slices.into_iter().map(|slice| format!("{} {}", slice.driver, slice.devices.unwrap().len())).collect()
}

#[test]
fn each_gate_foresees_its_own_driver() {
    let with = |nvidia, efa| foreseen("p5.48xlarge", json!({}), nvidia, efa);
    assert_eq!(with(true, true), ["gpu.nvidia.com 8", "dra.net 32"]);
    assert_eq!([with(true, false), with(false, true)], [["gpu.nvidia.com 8"], ["dra.net 32"]]);
    assert!(with(false, false).is_empty());
}

#[test]
fn only_known_hardware_is_foreseen() {
    let of = |name, fields| foreseen(name, fields, true, true);
    assert_eq!(of("g6f.large", json!({})), ["gpu.nvidia.com 1"], "a fraction of a GPU is one device");
    assert_eq!(of("c5n.18xlarge", json!({})), ["dra.net 1"]);
    assert!(of("m5.large", json!({})).is_empty() && of("g7e.2xlarge", json!({})).is_empty());
    assert!(of("g5.8xlarge", alias("windows2022@latest")).is_empty());
    let plain = json!({"networkInterfaces": [{"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"}]});
    assert_eq!(of("p5.48xlarge", plain), ["gpu.nvidia.com 8"], "the class attaches no adapter");
}
