//! The Inventory actor: one listing of the cluster's instances, shared by all of a replica's pools.

use std::sync::Arc;

use actix::prelude::*;
use joiner_api::CapacityType;
use joiner_cloud::{Cloud, Instance};
use joiner_planner::disruption::drift::InstanceFacts;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

use crate::messages::{ListInstances, Listing};

pub(crate) struct Inventory {
    cloud: Arc<dyn Cloud>,
    listing: Listing,
    asked: Option<Instant>,
}

impl Inventory {
    pub fn new(cloud: Arc<dyn Cloud>) -> Self {
        Self { cloud, listing: Listing::default(), asked: None }
    }
}

impl Actor for Inventory {
    type Context = Context<Self>;
}

impl Handler<ListInstances> for Inventory {
    /// The next message waits for the cloud's answer, and so shares it.
    type Result = AtomicResponse<Self, Listing>;

    fn handle(&mut self, ListInstances(max_age): ListInstances, _: &mut Context<Self>) -> Self::Result {
        if self.asked.is_some_and(|asked| asked.elapsed() <= max_age) {
            return AtomicResponse::new(Box::pin(fut::ready(self.listing.clone())));
        }
        let cloud = self.cloud.clone();
        AtomicResponse::new(Box::pin(async move { cloud.list().await }.into_actor(self).map(|answer, this, _| {
            match answer {
                Ok(instances) => this.listing = Arc::new(instances.into_iter().map(facts).collect()),
                // The listing stays as it was.
                Err(error) => error!(controller = "nodeclaim.disruption", %error, "Reconciler error"),
            }
            this.asked = Some(Instant::now());
            this.listing.clone()
        })))
    }
}

pub(crate) fn facts(instance: Instance) -> (SmolStr, InstanceFacts) {
    let facts = InstanceFacts {
        subnet: instance.subnet_id,
        security_groups: instance.security_group_ids.into_iter().collect(),
        reserved: instance.capacity_type == CapacityType::Reserved,
    };
    (instance.id, facts)
}
