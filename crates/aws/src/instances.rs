//! Finding, naming, rebooting and terminating instances.

mod batcher;
mod termination;

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_ec2::types::{
    self as ec2, CapacityReservationPreference, Filter, InstanceLifecycleType, InstanceStateName,
};
use jiff::Timestamp;
use joiner_api::{CapacityType, labels};
use joiner_cloud::{CloudError, Instance, InstanceState, RebootError, Termination};
use smol_str::SmolStr;

use crate::api::{Api, codes, filter, timestamp};
use crate::tags::{self, Tags};
use batcher::Batcher;

const DESCRIBE: &str = "DescribeInstances";

pub(crate) struct Instances {
    api: Arc<Api>,
    cluster: String,
    lookups: Batcher<Option<Described>>,
    terminations: Batcher<Termination>,
}

#[derive(Clone)]
struct Described {
    instance: Instance,
    /// Set unless it is pending or running.
    end_reason: Option<String>,
}

impl Instances {
    pub fn start(api: Arc<Api>, cluster: String) -> Self {
        let shared = api.clone();
        let lookups = Batcher::spawn("describe_instances", DESCRIBE, move |ids| {
            let api = shared.clone();
            async move {
                let mut found = look_up(&api, &ids).await?;
                Ok(ids.into_iter().map(|id| (id.clone(), Ok(found.remove(&id)))).collect())
            }
        });
        let shared = (api.clone(), cluster.clone());
        let terminations = Batcher::spawn("terminate_instances", termination::ACTION, move |ids| {
            let (api, cluster) = shared.clone();
            async move { termination::terminate(&api, &cluster, ids).await }
        });
        Self { api, cluster, lookups, terminations }
    }

    pub async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        let filters = vec![
            self.in_cluster(),
            filter("tag-key", [labels::NODE_POOL]),
            filter("tag-key", [labels::NODE_CLASS]),
            filter("instance-state-name", ["pending", "running", "stopping", "stopped", "shutting-down"]),
        ];
        self.matching(filters).await
    }

    pub async fn launched_by(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError> {
        self.matching(vec![self.in_cluster(), filter(format!("tag:{}", tags::LAUNCH_ID), [launch_id])]).await
    }

    pub async fn get(&self, id: &str) -> Result<Option<Instance>, CloudError> {
        Ok(self.find(id).await?.map(|found| found.instance).filter(|it| it.state != InstanceState::Terminated))
    }

    pub async fn end_reason(&self, id: &str) -> Result<Option<String>, CloudError> {
        Ok(self.find(id).await?.and_then(|found| found.end_reason))
    }

    pub async fn terminate(&self, id: &str) -> Result<Termination, CloudError> {
        if is_instance_id(id) { self.terminations.ask(id).await } else { Ok(Termination::NotFound) }
    }

    /// Looks first, as a Node's provider id is written by the node, and the IAM policy may be wider than the stock one.
    pub async fn reboot(&self, id: &str) -> Result<(), RebootError> {
        let action = "RebootInstances";
        if !self.get(id).await?.is_some_and(|instance| tags::is_owned(&self.cluster, &instance.tags)) {
            let message = format!("cluster {} has no instance {id}", self.cluster);
            return Err(RebootError::Refused(CloudError { action, code: "NotOwned".into(), message }));
        }
        let is_final = |code: &str| {
            codes::is_denial(code) || code.starts_with("InvalidInstanceID") || code.starts_with("Unsupported")
        };
        match self.api.call(action, self.api.ec2().reboot_instances().instance_ids(id).send()).await {
            Ok(_) => Ok(()),
            Err(error) if is_final(&error.code) => Err(RebootError::Refused(error)),
            Err(error) => Err(RebootError::Failed(error)),
        }
    }

    /// Adds only the tags that are missing, because a class may set `Name` itself.
    pub async fn name(&self, id: &str, node: &str, claim: &str) -> Result<(), CloudError> {
        let Some(instance) = self.get(id).await? else {
            let message = format!("instance {id} does not exist");
            return Err(CloudError { action: "CreateTags", code: "InvalidInstanceID.NotFound".into(), message });
        };
        let wanted = [("Name", node), (tags::CLAIM, claim), (tags::CLUSTER, self.cluster.as_str())];
        let missing = wanted.into_iter().filter(|(key, _)| !instance.tags.contains_key(*key));
        let missing: Tags = missing.map(|(key, value)| (key.into(), value.into())).collect();
        if !missing.is_empty() {
            let request = self.api.ec2().create_tags().resources(id).set_tags(Some(tags::to_ec2(&missing)));
            self.api.call("CreateTags", request.send()).await?;
        }
        Ok(())
    }

    async fn find(&self, id: &str) -> Result<Option<Described>, CloudError> {
        if is_instance_id(id) { self.lookups.ask(id).await } else { Ok(None) }
    }

    async fn matching(&self, filters: Vec<Filter>) -> Result<Vec<Instance>, CloudError> {
        Ok(describe(&self.api, filters).await?.into_iter().map(|found| found.instance).collect())
    }

    fn in_cluster(&self) -> Filter {
        filter(format!("tag:{}", tags::CLUSTER), [&self.cluster])
    }
}

/// Ids come from Nodes. Anything else would be a wildcard in a filter, or spoil the batch it travels in.
fn is_instance_id(id: &str) -> bool {
    id.len() < 64 && id.strip_prefix("i-").is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Sends the ids as a filter, where an unknown one matches nothing instead of failing the call.
async fn look_up(api: &Api, ids: &[SmolStr]) -> Result<HashMap<SmolStr, Described>, CloudError> {
    let found = describe(api, vec![filter("instance-id", ids.iter().map(SmolStr::as_str))]).await?;
    Ok(found.into_iter().map(|found| (found.instance.id.clone(), found)).collect())
}

/// Sorted by id.
async fn describe(api: &Api, filters: Vec<Filter>) -> Result<Vec<Described>, CloudError> {
    let pages = api.ec2().describe_instances().set_filters(Some(filters)).max_results(1000).into_paginator().send();
    let instances = api.pages(DESCRIBE, pages, |page| {
        Some(page.reservations().iter().flat_map(|group| group.instances()).filter_map(described).collect())
    });
    let mut instances: Vec<Described> = instances.await?;
    instances.sort_by(|a, b| a.instance.id.cmp(&b.instance.id));
    instances.dedup_by(|a, b| a.instance.id == b.instance.id);
    Ok(instances)
}

fn described(found: &ec2::Instance) -> Option<Described> {
    let instance = instance(found)?;
    Some(Described { end_reason: (instance.state != InstanceState::Running).then(|| end_reason(found)), instance })
}

fn end_reason(found: &ec2::Instance) -> String {
    let reason = found.state_reason();
    let code = reason.and_then(|reason| reason.code()).unwrap_or_default();
    let said = [reason.and_then(|reason| reason.message()), found.state_transition_reason()];
    match said.into_iter().flatten().find(|text| !text.is_empty()) {
        // EC2's message usually begins with its code.
        Some(message) if message.starts_with(code) => message.into(),
        Some(message) => format!("{code}: {message}"),
        None if code.is_empty() => "EC2 gives no reason".into(),
        None => code.into(),
    }
}

fn instance(found: &ec2::Instance) -> Option<Instance> {
    let tags = tags::from_ec2(found.tags());
    let (capacity_type, placement) = (capacity_type(found), found.placement());
    Some(Instance {
        id: found.instance_id()?.into(),
        instance_type: found.instance_type().map(|name| name.as_str()).unwrap_or_default().into(),
        zone: placement.and_then(|placement| placement.availability_zone()).unwrap_or_default().into(),
        capacity_type,
        reservation: found
            .capacity_reservation_id()
            .filter(|_| capacity_type == CapacityType::Reserved)
            .map(Into::into),
        placement_group: placement.and_then(|it| it.group_id()).filter(|id| !id.is_empty()).map(Into::into),
        partition: placement.and_then(|it| it.partition_number()?.try_into().ok()).filter(|&number| number > 0),
        image_id: found.image_id().unwrap_or_default().into(),
        subnet_id: found.subnet_id().unwrap_or_default().into(),
        security_group_ids: found.security_groups().iter().filter_map(|group| Some(group.group_id()?.into())).collect(),
        state: match found.state().and_then(|state| state.name()) {
            Some(InstanceStateName::Terminated) => InstanceState::Terminated,
            Some(InstanceStateName::ShuttingDown) => InstanceState::ShuttingDown,
            Some(InstanceStateName::Stopping | InstanceStateName::Stopped) => InstanceState::Stopped,
            _ => InstanceState::Running,
        },
        // An instance of unknown age counts as new, which garbage collection spares.
        launched_at: found.launch_time().and_then(timestamp).unwrap_or_else(Timestamp::now),
        launch_id: tags.get(tags::LAUNCH_ID).map(SmolStr::from),
        tags,
    })
}

fn capacity_type(found: &ec2::Instance) -> CapacityType {
    let preference = found.capacity_reservation_specification().and_then(|it| it.capacity_reservation_preference());
    let is_sold_only_reserved = matches!(
        found.instance_lifecycle(),
        Some(InstanceLifecycleType::CapacityBlock | InstanceLifecycleType::InterruptibleCapacityReservation)
    );
    if found.spot_instance_request_id().is_some() {
        CapacityType::Spot
    } else if is_sold_only_reserved
        || (found.capacity_reservation_id().is_some()
            && preference == Some(&CapacityReservationPreference::CapacityReservationsOnly))
    {
        CapacityType::Reserved
    } else {
        CapacityType::OnDemand
    }
}
