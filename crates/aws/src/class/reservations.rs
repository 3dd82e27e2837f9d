//! The capacity reservations that a class selects, and the room left in each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types as ec2;
use futures::future::try_join_all;
use itertools::Itertools;
use joiner_api::ec2_node_class::{CapacityReservation, CapacityReservationSelectorTerm, EC2NodeClassSpec};
use joiner_cloud::CloudError;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use smol_str::SmolStr;

use super::query::{Query, stated};
use crate::api::{Api, filter, timestamp};
use crate::memo::{Memo, just_under};

/// EC2 has no filter for ids, and fails a whole call for one that it does not know, so each gets a call.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Lookup {
    Id(String),
    Matching(Query),
}

/// Each with its free places.
type Found = Vec<(CapacityReservation, u32)>;

pub(crate) struct Reservations {
    api: Arc<Api>,
    is_enabled: bool,
    for_status: Memo<Lookup, Found>,
    /// A count goes stale with each launch, so it is shared only by classes that ask together.
    for_counts: Memo<Lookup, Found>,
}

impl Reservations {
    pub fn new(api: Arc<Api>, is_enabled: bool) -> Self {
        let for_status = Memo::new(just_under(Duration::from_secs(60)));
        Self { api, is_enabled, for_status, for_counts: Memo::new(Duration::from_secs(1)) }
    }

    /// By id.
    pub async fn resolve(&self, spec: &EC2NodeClassSpec) -> Result<Vec<CapacityReservation>, CloudError> {
        let found = self.find(spec, &self.for_status).await?.into_iter().map(|(held, _)| held);
        Ok(found.sorted_by(|a, b| a.id.cmp(&b.id)).dedup_by(|a, b| a.id == b.id).collect())
    }

    pub async fn free(&self, spec: &EC2NodeClassSpec) -> Result<BTreeMap<SmolStr, u32>, CloudError> {
        Ok(self.find(spec, &self.for_counts).await?.into_iter().map(|(held, free)| (held.id.into(), free)).collect())
    }

    async fn find(&self, spec: &EC2NodeClassSpec, memo: &Memo<Lookup, Found>) -> Result<Found, CloudError> {
        let terms = spec.capacity_reservation_selector_terms.iter().filter(|_| self.is_enabled);
        let asked = terms.flat_map(lookups).map(|lookup| memo.get(lookup.clone(), self.describe(lookup))).collect_vec();
        Ok(try_join_all(asked).await?.concat())
    }

    async fn describe(&self, lookup: Lookup) -> Result<Found, CloudError> {
        let request = match lookup {
            Lookup::Id(id) => self.api.ec2().describe_capacity_reservations().capacity_reservation_ids(id),
            Lookup::Matching(query) => {
                self.api.ec2().describe_capacity_reservations().set_filters(query.filters()).max_results(1000)
            }
        };
        let pages = request.filters(filter("state", ["active"])).into_paginator().send();
        let found = self.api.pages("DescribeCapacityReservations", pages, |page| {
            Some(page.capacity_reservations().iter().filter_map(reservation).collect())
        });
        match found.await {
            // Unknown or malformed.
            Err(error) if error.code.starts_with("InvalidCapacityReservationId") => Ok(Vec::new()),
            found => found,
        }
    }
}

/// A term with an id and also tags or criteria selects both.
fn lookups(term: &CapacityReservationSelectorTerm) -> Vec<Lookup> {
    let query = Query::tags(&term.tags).and("instance-match-criteria", stated(&term.instance_match_criteria));
    let matching = (!query.is_empty()).then(|| Lookup::Matching(query.and("owner-id", stated(&term.owner_id))));
    stated(&term.id).cloned().map(Lookup::Id).into_iter().chain(matching).collect()
}

/// `None` for one that the class's status could not hold, which would spoil the write of all the others.
fn reservation(found: &ec2::CapacityReservation) -> Option<(CapacityReservation, u32)> {
    let kind = found.reservation_type().map_or(CapacityReservation::DEFAULT, |kind| kind.as_str());
    let criteria = found.instance_match_criteria()?.as_str();
    let held = CapacityReservation {
        id: found.capacity_reservation_id()?.into(),
        availability_zone: found.availability_zone()?.into(),
        instance_type: found.instance_type()?.into(),
        owner_id: found.owner_id()?.into(),
        instance_match_criteria: criteria.into(),
        end_time: found.end_date().and_then(timestamp).map(Time),
        reservation_type: kind.into(),
        interruptible: found.interruptible().unwrap_or(false),
        state: String::new(),
    };
    let is_known = [CapacityReservation::DEFAULT, CapacityReservation::BLOCK].contains(&kind)
        && matches!(criteria, "open" | "targeted");
    is_known.then(|| (held, found.available_instance_count().and_then(|free| free.try_into().ok()).unwrap_or(0)))
}
