//! Launch templates, named after their content. Any replica may create or delete one: a launch that finds its
//! template gone makes it again.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{Filter, LaunchTemplate, ResourceType};
use dashmap::DashMap;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use joiner_api::ec2_node_class::AmiFamily;
use joiner_api::{EC2NodeClass, labels, resources};
use joiner_cloud::{CloudError, LaunchOption, LaunchRequest, LookupError};
use tokio::time::Instant;

use super::blueprint::{Blueprint, Inputs, NAME_PREFIX, Shape};
use crate::api::{Api, codes, filter, timestamp};
use crate::catalog::Catalog;
use crate::class::{PlacementGroups, invalid};
use crate::cluster::Cluster;
use crate::memo::Memo;
use crate::user_data::{self, Node};
use crate::{AwsSettings, tags};

/// Replicas share templates, so one is kept well past its last use here.
const IDLE: SignedDuration = SignedDuration::from_mins(10);

pub(crate) struct Templates {
    api: Arc<Api>,
    cluster: Arc<Cluster>,
    catalog: Arc<Catalog>,
    reserved_enis: u32,
    reserved_capacity: bool,
    created: Memo<String, ()>,
    last_used: DashMap<String, Instant>,
    pub placement_groups: PlacementGroups,
}

impl Templates {
    pub fn new(api: Arc<Api>, cluster: Arc<Cluster>, catalog: Arc<Catalog>, settings: &AwsSettings) -> Self {
        Self {
            placement_groups: PlacementGroups::new(api.clone()),
            api,
            cluster,
            catalog,
            reserved_enis: settings.reserved_enis,
            reserved_capacity: settings.reserved_capacity,
            created: Memo::new(Duration::from_hours(1)),
            last_used: DashMap::new(),
        }
    }

    pub fn cluster_name(&self) -> &str {
        &self.cluster.address.name
    }

    /// Each option, with what sets its template apart from those of the others. Formulas are computed anew, because
    /// the options may have been shaped for the class as it was before an edit.
    pub fn shapes<'r>(&self, request: &'r LaunchRequest) -> Result<Vec<(&'r LaunchOption, Shape)>, LookupError> {
        let (spec, shaper) = (&request.class.spec, self.catalog.shaper(&request.class));
        let pods_are_implied = user_data::implies_max_pods(spec) && self.reserved_enis == 0;
        let attaches_efa = request.efa && spec.network_interfaces.is_empty();
        let mut shapes = Vec::new();
        for option in &request.options {
            let Some(computed) = self.catalog.compute(&shaper, &option.instance_type.name)? else { continue };
            let amount = |name| option.instance_type.capacity.get(name);
            let shape = Shape {
                computed,
                max_pods: (!pods_are_implied).then(|| amount(resources::PODS)),
                efa_interfaces: if attaches_efa { amount(resources::EFA) } else { 0 },
                reservation: option.reservation.as_ref().map(|held| (held.id.clone(), held.sold_as())),
            };
            shapes.push((option, shape));
        }
        Ok(shapes)
    }

    /// Without a shape, it serves to check the class.
    pub async fn blueprint(&self, request: &LaunchRequest, shape: Option<&Shape>) -> Result<Blueprint, LookupError> {
        let (class, shape) = (&*request.class, shape.cloned().unwrap_or_default());
        if request.enclave && class.spec.enclave_options.is_some_and(|options| !options.enabled) {
            let message = "the claim's pods ask for an enclave, and spec.enclaveOptions of its class turns them off";
            return Err(invalid("NitroEnclavesDisabled", message));
        }
        let service_cidr = match class.ami_family() {
            AmiFamily::AL2023 => Some(self.cluster.service_cidr().await.map_err(no_cidr)?),
            _ => None,
        };
        let placement_group = self.placement_groups.of(&class.spec).await?.map(|group| group.id);
        let node = Node::new(&self.cluster.address, service_cidr, request, &shape.computed, shape.max_pods);
        Ok(Blueprint::new(&Inputs {
            request,
            user_data: user_data::render(&node).map_err(|error| invalid(error.reason(), error.to_string()))?,
            tags: tags::of_pool(&self.cluster.address.name, class, &request.pool),
            efa_interfaces: shape.efa_interfaces,
            placement_group,
            region: &self.api.clients.region,
            ipv6: self.cluster.is_ipv6(),
            avoids_reservations: self.reserved_capacity,
            reservation: shape.reservation,
        }))
    }

    pub async fn ensure(&self, blueprints: &[&Blueprint]) -> Result<(), CloudError> {
        let mut creations = Vec::new();
        for blueprint in blueprints {
            self.last_used.insert(blueprint.name.clone(), Instant::now());
            creations.push(self.created.get(blueprint.name.clone(), self.create(blueprint)));
        }
        self.last_used.retain(|_, used| used.elapsed() < IDLE.unsigned_abs());
        join_all(creations).await.into_iter().collect()
    }

    async fn create(&self, blueprint: &Blueprint) -> Result<(), CloudError> {
        let request = (self.api.ec2().create_launch_template().launch_template_name(&blueprint.name))
            .launch_template_data(blueprint.data.clone())
            .tag_specifications(tags::specification(ResourceType::LaunchTemplate, &blueprint.tags));
        let outcome = self.api.call("CreateLaunchTemplate", request.send()).await;
        codes::unless("InvalidLaunchTemplateName.AlreadyExistsException", outcome).map(drop)
    }

    pub fn forget(&self, blueprints: &[&Blueprint]) {
        for blueprint in blueprints {
            self.created.forget(&blueprint.name);
        }
    }

    /// Another replica's use cannot be seen from here, so a template is also spared while it is young.
    pub async fn sweep(&self) -> Result<(), CloudError> {
        let is_idle = |template: &LaunchTemplate| {
            let used = template.launch_template_name().and_then(|name| self.last_used.get(name).map(|used| *used));
            template
                .create_time()
                .and_then(timestamp)
                .is_some_and(|created| created.duration_until(Timestamp::now()) > IDLE)
                && used.is_none_or(|used| used.elapsed() > IDLE.unsigned_abs())
        };
        self.delete_where(None, is_idle).await
    }

    pub async fn release(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        self.delete_where(Some(filter(format!("tag:{}", labels::NODE_CLASS), [tags::class_name(class)])), |_| true)
            .await
    }

    /// Tries them all, and then reports the first failure.
    async fn delete_where(
        &self,
        only: Option<Filter>,
        doomed: impl Fn(&LaunchTemplate) -> bool,
    ) -> Result<(), CloudError> {
        let request = (self.api.ec2().describe_launch_templates().set_filters(only.map(|only| vec![only])))
            .filters(filter(format!("tag:{}", tags::CLUSTER), [&self.cluster.address.name]))
            .filters(filter("launch-template-name", [format!("{NAME_PREFIX}*")]))
            .max_results(200);
        let pages = request.into_paginator().send();
        let mut outcome = Ok(());
        for template in self.api.pages("DescribeLaunchTemplates", pages, |page| page.launch_templates).await? {
            if let Some(name) = template.launch_template_name().filter(|_| doomed(&template)) {
                self.created.forget(&name.into());
                // By id, so that a template made again since the listing is left alone.
                let request =
                    self.api.ec2().delete_launch_template().set_launch_template_id(template.launch_template_id);
                match self.api.call("DeleteLaunchTemplate", request.send()).await {
                    Err(error) if !codes::is_missing_template(&error.code) => outcome = outcome.and(Err(error)),
                    _ => {}
                }
            }
        }
        outcome
    }
}

fn no_cidr(error: CloudError) -> LookupError {
    if codes::is_transient(&error.code) {
        return error.into();
    }
    invalid("ClusterCIDRResolutionFailed", format!("AL2023 needs the service CIDR from eks:DescribeCluster: {error}"))
}
