//! Subnets and security groups.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use itertools::Itertools;
use joiner_api::ec2_node_class::{EC2NodeClassSpec, SecurityGroup, Subnet};
use joiner_cloud::{CloudError, LookupError};

use super::query::{Query, stated};
use super::{Addresses, non_empty};
use crate::api::Api;
use crate::memo::{Memo, just_under};

pub(crate) struct Network {
    api: Arc<Api>,
    /// Each with its free addresses.
    subnets: Memo<Query, Vec<(Subnet, i32)>>,
    groups: Memo<Query, Vec<SecurityGroup>>,
    pub addresses: Addresses,
}

impl Network {
    pub fn new(api: Arc<Api>, subnet_refresh_interval: Duration) -> Self {
        Self {
            api,
            subnets: Memo::new(just_under(subnet_refresh_interval)),
            groups: Memo::new(just_under(Duration::from_secs(60))),
            addresses: Addresses::default(),
        }
    }

    /// Also brings the subnets' address counts up to date.
    pub async fn subnets(&self, spec: &EC2NodeClassSpec) -> Result<Vec<Subnet>, LookupError> {
        let terms = &spec.subnet_selector_terms;
        let by_id = Query::any_of("subnet-id", terms.iter().filter_map(|term| stated(&term.id)));
        let by_tags = terms.iter().filter(|term| stated(&term.id).is_none()).map(|term| Query::tags(&term.tags));
        let queries = by_tags.chain([by_id]).filter(|query| !query.is_empty());
        let lookups = queries.map(|query| self.subnets.get(query.clone(), self.describe_subnets(query)));
        let found = try_join_all(lookups.collect_vec()).await?.into_iter().flatten();
        let found = found.sorted_by_key(|(subnet, free)| (Reverse(*free), subnet.id.clone()));
        let subnets = found.map(|(subnet, _)| subnet).unique_by(|subnet| subnet.id.clone());
        non_empty(subnets.collect(), "SubnetsNotFound", "subnetSelectorTerms")
    }

    async fn describe_subnets(&self, query: Query) -> Result<Vec<(Subnet, i32)>, CloudError> {
        let pages = self.api.ec2().describe_subnets().set_filters(query.filters()).max_results(1000).into_paginator();
        let found = self.api.pages("DescribeSubnets", pages.send(), |page| page.subnets).await?;
        let subnets = found.into_iter().filter_map(|found| {
            let zone_id = found.availability_zone_id.unwrap_or_default();
            let subnet = Subnet { id: found.subnet_id?, zone: found.availability_zone?, zone_id };
            Some((subnet, found.available_ip_address_count.unwrap_or(0)))
        });
        Ok(subnets.inspect(|(subnet, free)| self.addresses.set(&subnet.id, i64::from(*free))).collect())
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
