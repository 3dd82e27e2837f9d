//! Finds the offerings that keep failing for a reason other than capacity, whatever EC2 calls it.
//!
//! The cause may lie in the pool's own tags or user data, so what is found holds for that pool alone.

use std::collections::HashMap;
use std::time::Duration;

use dashmap::DashMap;
use itertools::Itertools;
use joiner_api::{CapacityType, Shortage};
use joiner_cloud::Instance;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::Fleet;
use super::misses::Miss;
use crate::api::codes;

/// Longer than a shortage lasts, so that one failure after it is enough to renew it.
const REMEMBERED: Duration = Duration::from_mins(5);
/// So many types that fail while none works share a cause in their market. Trying the other hundreds would take minutes.
const TYPES_OF_A_MARKET: usize = 10;

/// By pool and market.
#[derive(Default)]
pub struct Strikes(DashMap<(SmolStr, CapacityType), Record>);

#[derive(Default)]
struct Record {
    /// When each offering first failed, and when it last did.
    failed: HashMap<Shortage, (Instant, Instant)>,
    worked: Option<Instant>,
}

impl Strikes {
    /// Takes note of the answer to a call that was `sent` then, and gives what the pool should now avoid.
    pub fn note(&self, fleet: &Fleet, sent: Instant, instances: &[Instance], misses: &[Miss]) -> Vec<Shortage> {
        self.0.retain(|_, record| record.forget_old());
        let (now, market) = (Instant::now(), fleet.capacity_type);
        let mut record = self.0.entry((fleet.pool.clone(), market)).or_default();
        for instance in instances {
            let bought = (Some(&instance.instance_type), Some(&instance.zone));
            record.failed.retain(|offering, _| (offering.instance_type.as_ref(), offering.zone.as_ref()) != bought);
            record.worked = Some(now);
        }
        // Other offerings of the same request got further, so the request itself is sound.
        let stands_out = !instances.is_empty() || misses.iter().any(|miss| !miss.is_fault());
        let mut failing = Vec::new();
        for miss in misses.iter().filter(|miss| miss.is_fault() && !codes::is_passing(miss.code, miss.message)) {
            let Some(offering) = miss.offering(fleet).filter(|_| stands_out || !blames_request(miss, market)) else {
                continue;
            };
            let (first, last) = record.failed.entry(offering.clone()).or_insert((now, now));
            *last = now;
            // Calls that were under way together have seen one failure, not several.
            if stands_out || *first < sent {
                failing.push(offering);
            }
        }
        let types = record.failed.keys().map(|offering| &offering.instance_type).unique().count();
        // On-demand is the last resort. When all of it fails the pool has failed, and must go on saying why.
        if market == CapacityType::Spot && !failing.is_empty() && record.worked.is_none() && types >= TYPES_OF_A_MARKET
        {
            return vec![Shortage { capacity_type: Some(market), instance_type: None, zone: None, node_class: None }];
        }
        failing
    }
}

impl Record {
    /// Answers whether anything is left.
    fn forget_old(&mut self) -> bool {
        self.failed.retain(|_, (_, last)| last.elapsed() < REMEMBERED);
        self.worked.take_if(|then| then.elapsed() >= REMEMBERED);
        self.worked.is_some() || !self.failed.is_empty()
    }
}

/// Whether any other offering would fail alike.
fn blames_request(miss: &Miss, market: CapacityType) -> bool {
    match codes::launch_reason(&miss.text()) {
        // A policy may forbid one market and allow on-demand.
        "Unauthorized" => market == CapacityType::OnDemand,
        "LaunchFailed" => codes::is_transient(miss.code) || codes::is_about_class_or_account(miss.code),
        _ => true,
    }
}
