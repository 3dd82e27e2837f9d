//! The CustomResourceDefinitions, from which the files in `config/crd` are written.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition as Column, CustomResourceDefinition, CustomResourceValidation,
};
use kube::CustomResourceExt;
use kube::core::object::{HasSpec, HasStatus};
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::Value;

use crate::provisioning_request::{FAILED, PROVISIONED};
use crate::{CapacityBuffer, EC2NodeClass, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest, conditions, labels};

pub fn all() -> [CustomResourceDefinition; 5] {
    [node_pool(), node_claim(), node_overlay(), capacity_buffer(), ec2_node_class()]
}

/// Not among [`all`]: Cluster Autoscaler may have installed it, and installing it turns the feature on.
pub fn provisioning_request() -> CustomResourceDefinition {
    let columns = vec![
        condition(PROVISIONED),
        condition(FAILED),
        text("Zone", ".status.provisioningClassDetails.zone"),
        age(),
        wide(text("Class", ".spec.provisioningClassName")),
    ];
    let description = "A ProvisioningRequest asks for room for a group of pods, all or nothing.";
    define::<ProvisioningRequest>(description, columns)
}

fn node_pool() -> CustomResourceDefinition {
    let columns = vec![
        text("NodeClass", ".spec.template.spec.nodeClassRef.name"),
        text("Nodes", ".status.nodes"),
        condition(conditions::READY),
        age(),
        wide(integer("Weight", ".spec.weight")),
        wide(text("CPU", ".status.resources.cpu")),
        wide(text("Memory", ".status.resources.memory")),
    ];
    define::<NodePool>("A NodePool says which nodes may be launched for pending pods.", columns)
}

fn node_claim() -> CustomResourceDefinition {
    let columns = vec![
        label("Type", labels::INSTANCE_TYPE),
        label("Capacity", labels::CAPACITY_TYPE),
        label("Zone", labels::ZONE),
        text("Node", ".status.nodeName"),
        condition(conditions::READY),
        age(),
        wide(text("ImageID", ".status.imageID")),
        wide(text("ID", ".status.providerID")),
        wide(label("NodePool", labels::NODE_POOL)),
        wide(text("NodeClass", ".spec.nodeClassRef.name")),
        wide(condition(conditions::DRIFTED)),
    ];
    define::<NodeClaim>("A NodeClaim is the request for one node, and the record of its life.", columns)
}

fn node_overlay() -> CustomResourceDefinition {
    let columns = vec![condition(conditions::READY), age(), wide(integer("Weight", ".spec.weight"))];
    define::<NodeOverlay>("A NodeOverlay corrects the prices or the capacity of instance types.", columns)
}

fn capacity_buffer() -> CustomResourceDefinition {
    let columns = vec![
        text("Strategy", ".spec.provisioningStrategy"),
        text("PodTemplate", ".status.podTemplateRef.name"),
        integer("Replicas", ".status.replicas"),
        text("ConditionsType", ".status.conditions[*].type"),
        text("ConditionsStatus", ".status.conditions[*].status"),
        text("ConditionsReason", ".status.conditions[*].reason"),
        age(),
    ];
    define::<CapacityBuffer>("A CapacityBuffer keeps room for pods that do not exist yet.", columns)
}

fn ec2_node_class() -> CustomResourceDefinition {
    let columns = vec![condition(conditions::READY), age(), wide(text("Role", ".spec.role"))];
    define::<EC2NodeClass>("An EC2NodeClass holds the AWS settings that a pool's nodes share.", columns)
}

fn define<K>(description: &str, columns: Vec<Column>) -> CustomResourceDefinition
where
    K: CustomResourceExt + HasSpec<Spec: JsonSchema> + HasStatus<Status: JsonSchema>,
{
    let mut generator = SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = json_schema!({
        "description": description,
        "type": "object",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": generator.subschema_for::<K::Spec>(),
            "status": generator.subschema_for::<K::Status>(),
        },
    });
    RecursiveTransform(forbid_null).transform(&mut schema);
    let schema = serde_json::from_value(schema.to_value()).expect("the schemas keep to what a CRD can say");
    let mut definition = K::crd();
    let version = &mut definition.spec.versions[0];
    version.schema = Some(CustomResourceValidation { open_api_v3_schema: Some(schema) });
    version.additional_printer_columns = Some(columns);
    definition
}

/// An optional field is absent, never null: the API server drops a null before it validates.
fn forbid_null(schema: &mut Schema) {
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(kind) = schema.get_mut("type")
        && let Some(first) = kind.get(0)
    {
        *kind = first.clone();
    }
}

fn text(name: &str, path: &str) -> Column {
    Column { name: name.into(), type_: "string".into(), json_path: path.into(), ..Column::default() }
}

fn integer(name: &str, path: &str) -> Column {
    Column { type_: "integer".into(), ..text(name, path) }
}

fn age() -> Column {
    Column { type_: "date".into(), ..text("Age", ".metadata.creationTimestamp") }
}

fn label(name: &str, key: &str) -> Column {
    text(name, &format!(".metadata.labels.{}", key.replace('.', r"\.")))
}

fn condition(kind: &str) -> Column {
    text(kind, &format!(r#".status.conditions[?(@.type=="{kind}")].status"#))
}

fn wide(column: Column) -> Column {
    Column { priority: Some(1), ..column }
}
