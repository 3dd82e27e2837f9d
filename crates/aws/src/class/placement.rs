//! Placement groups. A class's status has no field for one, so each replica looks it up for itself.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use joiner_api::ec2_node_class::PlacementGroupSelector;
use joiner_cloud::{CloudError, LookupError};

use super::invalid;
use crate::api::{Api, filter};
use crate::memo::{Memo, just_under};

/// The selector's field and its value.
type Key = (&'static str, String);

pub(crate) struct PlacementGroups {
    api: Arc<Api>,
    lookups: Memo<Key, Option<String>>,
    /// Serves launches while lookups fail. EC2 refuses the id of a group that has gone since.
    last_found: DashMap<Key, Option<String>>,
}

impl PlacementGroups {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, lookups: Memo::new(just_under(Duration::from_secs(60))), last_found: DashMap::new() }
    }

    pub async fn id(&self, selector: &PlacementGroupSelector) -> Result<String, LookupError> {
        let key = match (&selector.id, &selector.name) {
            (Some(id), _) => ("id", id.clone()),
            (None, name) => ("name", name.clone().unwrap_or_default()),
        };
        let found = match self.lookups.get(key.clone(), self.describe(&key)).await {
            Ok(found) => self.last_found.entry(key.clone()).insert(found).clone(),
            Err(error) => self.last_found.get(&key).ok_or(error)?.clone(),
        };
        let (field, value) = key;
        found.ok_or_else(|| {
            invalid("PlacementGroupNotFound", format!("no available placement group has {field} {value:?}"))
        })
    }

    async fn describe(&self, (field, value): &Key) -> Result<Option<String>, CloudError> {
        let request = self.api.ec2().describe_placement_groups().filters(filter("state", ["available"]));
        let request = if *field == "id" { request.group_ids(value) } else { request.group_names(value) };
        match self.api.call("DescribePlacementGroups", request.send()).await {
            Err(error) if error.code.starts_with("InvalidPlacementGroup") => Ok(None),
            answer => Ok(answer?.placement_groups.into_iter().flatten().find_map(|group| group.group_id)),
        }
    }
}
