use std::sync::LazyLock;

use joiner_api::{EC2NodeClass, InstanceType};
use joiner_cloud::bundled_types;
use joiner_cloud::{TypeFacts, TypeSettings, ZonePrices, instance_type};
use serde_json::{Value, json};

pub static TYPES: LazyLock<Vec<TypeFacts>> = LazyLock::new(bundled_types);

pub fn facts(name: &str) -> &'static TypeFacts {
    TYPES.iter().find(|facts| facts.name == name).expect("a bundled type")
}

/// A resolved AL2023 class with a subnet in us-east-1a. `fields` override its spec.
pub fn class(fields: Value) -> EC2NodeClass {
    let mut class = json!({
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": "default"},
        "spec": {
            "role": "node",
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": [{"id": "subnet-1"}],
            "securityGroupSelectorTerms": [{"id": "sg-1"}],
        },
        "status": {
            "subnets": [{"id": "subnet-1", "zone": "us-east-1a", "zoneID": "use1-az1"}],
            "amis": [{"id": "ami-1", "requirements": []}],
        },
    });
    class["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(class).unwrap()
}

pub fn priced(zone: &str) -> ZonePrices {
    ZonePrices { zone: zone.into(), on_demand: Some(0.1), spot: Some(0.04) }
}

pub fn shaped(name: &str, fields: Value) -> InstanceType {
    instance_type(facts(name), &[priced("us-east-1a")], &class(fields), &TypeSettings::default())
}

pub fn alias(alias: &str) -> Value {
    json!({"amiSelectorTerms": [{"alias": alias}]})
}
