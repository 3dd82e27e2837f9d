//! Pools: how big they are, what they cost and what they can buy.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{labels, resources};
use joiner_planner::catalog::{Bill, TypeTable};
use joiner_planner::lifecycle;
use smol_str::SmolStr;

use crate::Scope;
use crate::page::{self, Page};

pub(crate) fn render(scope: &Scope, page: &mut Page) {
    let catalog = &scope.catalog;
    for pool in scope.pools.keys().filter_map(|name| scope.cluster.pools.get(name)) {
        let of_pool = page::labels([("nodepool", pool.name.as_str())]);
        if catalog.is_failing(&scope.cluster, &pool.name, scope.now) {
            page.add("joiner_nodepool_failing", &of_pool, 1.0);
        }
        for (streak, _) in scope.cluster.setbacks(&pool.name).worst(scope.now) {
            let labels = of_pool.clone() + &page::labels([("cause", streak.fault.as_str())]);
            page.add("joiner_nodepool_setbacks", &labels, streak.rounds.into());
        }
        let usage = lifecycle::usage(&scope.cluster, &pool.name);
        let mut costs = BTreeMap::<&str, f64>::new();
        for claim in scope.cluster.claims_in(&pool.name).filter(|claim| claim.is_launched()) {
            *costs.entry(claim.label(labels::CAPACITY_TYPE).unwrap_or_default()).or_default() +=
                catalog.instance_price_of(claim).unwrap_or(0.0);
        }
        let claims = scope.cluster.claims_in(&pool.name).filter(|claim| claim.is_launched());
        let Bill { instance, disks, address, credits } =
            claims.filter_map(|claim| catalog.bill_of(&scope.cluster, claim)).sum();
        for (part, cost) in [("instances", instance), ("disks", disks), ("addresses", address), ("credits", credits)] {
            page.add("joiner_bill_dollars_per_hour", &(of_pool.clone() + &page::labels([("part", part)])), cost);
        }
        for (gauge, amounts) in [("karpenter_nodepools_usage", &usage), ("karpenter_nodepools_limit", &pool.limits)] {
            for (name, amount) in amounts.iter() {
                let labels = of_pool.clone() + &page::labels([("resource_type", page::resource_type(name).as_str())]);
                page.add(gauge, &labels, page::amount(name, amount));
            }
        }
        page.add("karpenter_nodepools_cost_total", &of_pool, costs.values().fold(0.0, |sum, cost| sum + cost));
        for (capacity_type, cost) in costs {
            page.add(
                "joiner_cost_dollars_per_hour",
                &(of_pool.clone() + &page::labels([("capacity_type", capacity_type)])),
                cost,
            );
        }
    }
}

/// An offering counts as available if any node class could launch it.
pub(crate) fn render_offerings(scope: &Scope, tables: &BTreeMap<SmolStr, Arc<TypeTable>>, page: &mut Page) {
    let (mut types, mut offerings) = (BTreeMap::new(), BTreeMap::new());
    for (class, table) in tables.iter().unique_by(|(_, table)| Arc::as_ptr(table)) {
        for kind in table.types() {
            types.insert(&kind.name, kind);
            for offering in &kind.offerings {
                let key = (&kind.name, offering.capacity_type, &offering.zone);
                let (available, _) = offerings.entry(key).or_insert((false, offering.price));
                *available |= offering.available && !scope.catalog.shortages.cover(class, &kind.name, offering);
            }
        }
    }
    for (name, kind) in types {
        let labels = page::labels([("instance_type", name.as_str())]);
        let mebibytes = kind.labels.get("karpenter.k8s.aws/instance-memory").and_then(|text| text.parse().ok());
        let cores = page::amount(resources::CPU, kind.capacity.get(resources::CPU));
        page.add("karpenter_cloudprovider_instance_type_cpu_cores", &labels, cores);
        page.add(
            "karpenter_cloudprovider_instance_type_memory_bytes",
            &labels,
            mebibytes.unwrap_or(0.0) * 1024.0 * 1024.0,
        );
    }
    for ((name, capacity_type, zone), (available, price)) in offerings {
        let labels =
            page::labels([("instance_type", name.as_str()), ("capacity_type", capacity_type.as_str()), ("zone", zone)]);
        page.add("karpenter_cloudprovider_instance_type_offering_available", &labels, available.into());
        page.add("karpenter_cloudprovider_instance_type_offering_price_estimate", &labels, price);
    }
}
