//! Placement groups. A class's status has no field for one, so each replica looks it up for itself.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use dashmap::DashMap;
use joiner_api::ec2_node_class::EC2NodeClassSpec;
use joiner_cloud::{CloudError, LookupError};
use smol_str::SmolStr;

use super::invalid;
use crate::api::{Api, filter};
use crate::memo::{Memo, just_under};

/// The selector's field and its value.
type Key = (&'static str, String);

#[derive(Clone)]
pub(crate) struct Group {
    pub id: String,
    /// `cluster`, `partition` or `spread`.
    pub strategy: SmolStr,
    pub partitions: u32,
}

pub(crate) struct PlacementGroups {
    api: Arc<Api>,
    lookups: Memo<Key, Option<Group>>,
    /// Serves launches while lookups fail. EC2 refuses the id of a group that has gone since.
    last_found: DashMap<Key, Option<Group>>,
}

impl PlacementGroups {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, lookups: Memo::new(just_under(Duration::from_secs(60))), last_found: DashMap::new() }
    }

    /// `None` for a class that selects none.
    pub async fn of(&self, spec: &EC2NodeClassSpec) -> Result<Option<Group>, LookupError> {
        let Some(selector) = &spec.placement_group_selector else { return Ok(None) };
        let key = match (&selector.id, &selector.name) {
            (Some(id), _) => ("id", id.clone()),
            (None, name) => ("name", name.clone().unwrap_or_default()),
        };
        let found = match self.lookups.get(key.clone(), self.describe(&key)).await {
            Ok(found) => self.last_found.entry(key.clone()).insert(found).clone(),
            Err(error) => self.last_found.get(&key).ok_or(error)?.clone(),
        };
        let (field, value) = key;
        found.map(Some).ok_or_else(|| {
            invalid("PlacementGroupNotFound", format!("no available placement group has {field} {value:?}"))
        })
    }

    async fn describe(&self, (field, value): &Key) -> Result<Option<Group>, CloudError> {
        let request = self.api.ec2().describe_placement_groups().filters(filter("state", ["available"]));
        let request = if *field == "id" { request.group_ids(value) } else { request.group_names(value) };
        match self.api.call("DescribePlacementGroups", request.send()).await {
            Err(error) if error.code.starts_with("InvalidPlacementGroup") => Ok(None),
            answer => Ok(answer?.placement_groups.into_iter().flatten().find_map(group)),
        }
    }
}

fn group(found: ec2::PlacementGroup) -> Option<Group> {
    let strategy = found.strategy().map(|strategy| SmolStr::from(strategy.as_str())).unwrap_or_default();
    let partitions = found.partition_count.filter(|_| strategy == "partition").and_then(|count| count.try_into().ok());
    Some(Group { id: found.group_id?, strategy, partitions: partitions.unwrap_or(0) })
}
