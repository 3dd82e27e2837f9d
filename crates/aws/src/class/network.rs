//! Subnets and security groups.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use itertools::Itertools;
use joiner_api::ec2_node_class::{EC2NodeClassSpec, SecurityGroup, Subnet};
use joiner_cloud::{CloudError, LookupError};
use smol_str::SmolStr;

use super::query::{Query, stated};
use super::{Addresses, non_empty};
use crate::AwsSettings;
use crate::api::Api;
use crate::memo::{Memo, just_under};

/// Every replica asks which subnets are public, and the answer all but never changes.
const PUBLIC_KEPT: Duration = Duration::from_hours(1);
/// It only prices an address, so it must not make the rest of a survey late.
const PUBLIC_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Found {
    subnet: Subnet,
    free_addresses: i32,
    gives_public_address: bool,
}

pub(crate) struct Network {
    api: Arc<Api>,
    subnets: Memo<Query, Vec<Found>>,
    public_zones: Memo<Query, Vec<SmolStr>>,
    groups: Memo<Query, Vec<SecurityGroup>>,
    pub addresses: Addresses,
}

impl Network {
    pub fn new(api: Arc<Api>, settings: &AwsSettings) -> Self {
        Self {
            api,
            subnets: Memo::new(just_under(settings.subnet_refresh_interval)),
            public_zones: Memo::new(PUBLIC_KEPT),
            groups: Memo::new(just_under(settings.security_group_refresh_interval)),
            addresses: Addresses::default(),
        }
    }

    /// Also brings the subnets' address counts up to date.
    pub async fn subnets(&self, spec: &EC2NodeClassSpec) -> Result<Vec<Subnet>, LookupError> {
        let lookups = subnet_queries(spec).map(|query| self.subnets.get(query.clone(), self.describe_subnets(query)));
        let found = try_join_all(lookups.collect_vec()).await?.into_iter().flatten();
        let found = found.sorted_by_key(|it| (Reverse(it.free_addresses), it.subnet.id.clone()));
        let subnets = found.map(|it| it.subnet).unique_by(|subnet| subnet.id.clone());
        non_empty(subnets.collect(), "SubnetsNotFound", "subnetSelectorTerms")
    }

    /// The zones where the class leaves a public address to its subnets, and one of them gives it. Empty while EC2 does
    /// not answer.
    pub async fn public_zones(&self, spec: &EC2NodeClassSpec) -> BTreeSet<SmolStr> {
        let queries = subnet_queries(spec).filter(|_| spec.associate_public_ip_address.is_none());
        let lookups = queries.map(|query| self.public_zones.get(query.clone(), self.find_public_zones(query)));
        let answer = tokio::time::timeout(PUBLIC_DEADLINE, try_join_all(lookups.collect_vec())).await;
        answer.ok().and_then(Result::ok).into_iter().flatten().flatten().collect()
    }

    async fn find_public_zones(&self, query: Query) -> Result<Vec<SmolStr>, CloudError> {
        let found = self.subnets.get(query.clone(), self.describe_subnets(query)).await?;
        Ok(found.into_iter().filter(|it| it.gives_public_address).map(|it| it.subnet.zone.into()).collect())
    }

    async fn describe_subnets(&self, query: Query) -> Result<Vec<Found>, CloudError> {
        let pages = self.api.ec2().describe_subnets().set_filters(query.filters()).max_results(1000).into_paginator();
        let found = self.api.pages("DescribeSubnets", pages.send(), |page| page.subnets).await?;
        let subnets = found.into_iter().filter_map(|found| {
            let zone_id = found.availability_zone_id.unwrap_or_default();
            let subnet = Subnet { id: found.subnet_id?, zone: found.availability_zone?, zone_id };
            let free_addresses = found.available_ip_address_count.unwrap_or(0);
            Some(Found { subnet, free_addresses, gives_public_address: found.map_public_ip_on_launch == Some(true) })
        });
        Ok(subnets.inspect(|it| self.addresses.set(&it.subnet.id, it.free_addresses.into())).collect())
    }

    pub async fn security_groups(&self, spec: &EC2NodeClassSpec) -> Result<Vec<SecurityGroup>, LookupError> {
        let terms = &spec.security_group_selector_terms;
        let without_id = || terms.iter().filter(|term| stated(&term.id).is_none());
        let by_id = Query::any_of("group-id", terms.iter().filter_map(|term| stated(&term.id)));
        let by_name = Query::any_of("group-name", without_id().filter_map(|term| stated(&term.name)));
        let by_tags = without_id().filter(|term| stated(&term.name).is_none()).map(|term| Query::tags(&term.tags));
        let queries = by_tags.chain([by_id, by_name]).filter(|query| !query.is_empty());
        let lookups = queries.map(|query| self.groups.get(query.clone(), self.describe_groups(query))).collect_vec();
        let groups = try_join_all(lookups).await?.into_iter().flatten().sorted_by(|a, b| a.id.cmp(&b.id)).dedup();
        non_empty(groups.collect(), "SecurityGroupsNotFound", "securityGroupSelectorTerms")
    }

    async fn describe_groups(&self, query: Query) -> Result<Vec<SecurityGroup>, CloudError> {
        let request = self.api.ec2().describe_security_groups().set_filters(query.filters()).max_results(1000);
        let found = self.api.pages("DescribeSecurityGroups", request.into_paginator().send(), |it| it.security_groups);
        let groups = found.await?.into_iter();
        Ok(groups
            .filter_map(|it| Some(SecurityGroup { id: it.group_id?, name: it.group_name.unwrap_or_default() }))
            .collect())
    }
}

fn subnet_queries(spec: &EC2NodeClassSpec) -> impl Iterator<Item = Query> + use<> {
    let terms = &spec.subnet_selector_terms;
    let by_id = Query::any_of("subnet-id", terms.iter().filter_map(|term| stated(&term.id)));
    let by_tags = terms.iter().filter(|term| stated(&term.id).is_none()).map(|term| Query::tags(&term.tags));
    by_tags.chain([by_id]).filter(|query| !query.is_empty()).collect_vec().into_iter()
}
