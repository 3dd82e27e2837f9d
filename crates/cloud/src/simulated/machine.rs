//! How a launch becomes an instance and a Node, and how the instance is read back from that Node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_api::{CapacityType, Taint, labels};
use k8s_openapi::api::core::v1::{self as core, Node, NodeCondition, NodeSpec, NodeStatus, NodeSystemInfo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::PRICE_ANNOTATION;
use crate::{Instance, InstanceState, LaunchOption, LaunchRequest};

/// Real ids are hexadecimal, so none starts like this.
pub const ID_PREFIX: &str = "i-sim";

/// The Node is the only place where an instance outlives the process.
const RECORD_ANNOTATION: &str = "joiner.sh/simulated-instance";

#[derive(Serialize, Deserialize)]
#[serde(remote = "Instance", rename_all = "camelCase")]
struct Record {
    id: SmolStr,
    instance_type: SmolStr,
    zone: SmolStr,
    capacity_type: CapacityType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reservation: Option<SmolStr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    placement_group: Option<SmolStr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    image_id: SmolStr,
    subnet_id: SmolStr,
    security_group_ids: Vec<SmolStr>,
    #[serde(skip, default = "running")]
    state: InstanceState,
    launched_at: Timestamp,
    launch_id: Option<SmolStr>,
    tags: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Recorded(#[serde(with = "Record")] Instance);

fn running() -> InstanceState {
    InstanceState::Running
}

pub fn instance(id: SmolStr, request: &LaunchRequest, option: &LaunchOption, now: Timestamp) -> Instance {
    let class = &request.class;
    let status = class.status.iter();
    let subnet = status.clone().flat_map(|status| &status.subnets).find(|subnet| subnet.zone == option.zone);
    let mut tags = class.spec.tags.clone();
    tags.insert(labels::NODE_POOL.into(), request.pool.to_string());
    tags.insert(labels::NODE_CLASS.into(), class.metadata.name.clone().unwrap_or_default());
    Instance {
        id,
        instance_type: option.instance_type.name.clone(),
        zone: option.zone.clone(),
        capacity_type: request.capacity_type,
        reservation: option.reservation.as_ref().map(|held| held.id.clone()),
        placement_group: None,
        partition: None,
        image_id: class.image_for(&option.instance_type.labels).map(|ami| ami.id.as_str().into()).unwrap_or_default(),
        subnet_id: subnet.map(|subnet| subnet.id.as_str().into()).unwrap_or_default(),
        security_group_ids: status.flat_map(|status| &status.security_groups).map(|g| g.id.as_str().into()).collect(),
        state: InstanceState::Running,
        launched_at: now,
        launch_id: Some(request.id.clone()),
        tags,
    }
}

/// The Node that the instance's kubelet registers at `booted_at`.
pub fn node(
    instance: &Instance,
    request: &LaunchRequest,
    option: &LaunchOption,
    price: f64,
    booted_at: Timestamp,
) -> Node {
    let kind = &option.instance_type;
    let zone_id = kind.offerings.iter().find(|offering| offering.zone == option.zone).map(|o| o.zone_id.as_str());
    let own = [
        (labels::HOSTNAME, instance.id.as_str()),
        (labels::ZONE, &option.zone),
        (labels::ZONE_ID, zone_id.unwrap_or_default()),
        (labels::CAPACITY_TYPE, request.capacity_type.as_str()),
        (labels::DO_NOT_SYNC_TAINTS, "true"),
    ];
    let inherited = request.labels.iter().chain(&kind.labels).map(|(key, value)| (key.as_str(), value.as_str()));
    let label = |key| kind.labels.get(key).map(SmolStr::to_string).unwrap_or_default();
    let record = serde_json::to_string(&Recorded(instance.clone())).expect("an instance is plain data");
    Node {
        metadata: ObjectMeta {
            name: Some(instance.id.to_string()),
            labels: Some(inherited.chain(own).map(|(key, value)| (key.into(), value.into())).collect()),
            annotations: Some(
                [(PRICE_ANNOTATION.into(), price.to_string()), (RECORD_ANNOTATION.into(), record)].into(),
            ),
            ..ObjectMeta::default()
        },
        spec: Some(NodeSpec {
            provider_id: Some(instance.provider_id()),
            taints: Some(taints(&request.taints)),
            ..NodeSpec::default()
        }),
        status: Some(NodeStatus {
            capacity: Some(kind.capacity.to_quantities()),
            allocatable: Some(kind.allocatable.to_quantities()),
            conditions: Some(healthy_conditions(booted_at)),
            node_info: Some(NodeSystemInfo {
                architecture: label(labels::ARCH),
                operating_system: label(labels::OS),
                kubelet_version: "simulated".into(),
                os_image: instance.image_id.to_string(),
                ..NodeSystemInfo::default()
            }),
            ..NodeStatus::default()
        }),
    }
}

pub fn recorded_instance(node: &Node) -> Option<Instance> {
    let Recorded(instance) = serde_json::from_str(node.metadata.annotations.as_ref()?.get(RECORD_ANNOTATION)?).ok()?;
    (node.metadata.name.as_deref() == Some(&instance.id)).then_some(instance)
}

pub fn healthy_conditions(now: Timestamp) -> Vec<NodeCondition> {
    let condition = |(kind, status): (&str, &str)| NodeCondition {
        type_: kind.into(),
        status: status.into(),
        reason: Some("Simulated".into()),
        last_heartbeat_time: Some(Time(now)),
        last_transition_time: Some(Time(now)),
        ..NodeCondition::default()
    };
    [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")]
        .map(condition)
        .into()
}

fn taints(requested: &[Taint]) -> Vec<core::Taint> {
    let mut distinct: Vec<Taint> = Vec::new();
    for taint in requested.iter().cloned().chain([Taint::unregistered()]) {
        if !distinct.iter().any(|other| other.is_same(&taint)) {
            distinct.push(taint);
        }
    }
    let convert = |taint: Taint| core::Taint {
        key: taint.key.into(),
        value: (!taint.value.is_empty()).then(|| taint.value.into()),
        effect: format!("{:?}", taint.effect),
        time_added: None,
    };
    distinct.into_iter().map(convert).collect()
}
