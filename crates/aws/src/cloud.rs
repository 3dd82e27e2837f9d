//! Connects to AWS, and hands each call of the `Cloud` trait to the part that owns it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Requirements};
use joiner_cloud::{
    ClassFindings, Cloud, CloudError, HealthReport, Instance, LaunchError, LaunchRequest, Launched, LookupError,
    PlacementGroup, PriceList, PriceSource, QueueMessage, RebootError, Survey, Termination,
};

use crate::api::Api;
use crate::catalog::Catalog;
use crate::class::{Images, Network, Profiles, Reservations};
use crate::cluster::Cluster;
use crate::instances::Instances;
use crate::launch::{Launcher, Templates};
use crate::queue::Queue;
use crate::validation::Validator;
use crate::zonal_shift::ZonalShifts;
use crate::{AwsSettings, Clients, ConnectError, connect, health};

pub struct AwsCloud {
    pub(crate) api: Arc<Api>,
    catalog: Arc<Catalog>,
    instances: Arc<Instances>,
    network: Arc<Network>,
    pub(crate) templates: Arc<Templates>,
    images: Images,
    profiles: Profiles,
    reservations: Reservations,
    zonal_shifts: Option<ZonalShifts>,
    validator: Validator,
    launcher: Launcher,
    queue: Option<Queue>,
}

impl AwsCloud {
    /// Finds the region and credentials as the AWS CLI does, then loads the cluster's details, the types and the
    /// prices. The runtime that calls this must outlive the cloud.
    pub async fn connect(settings: AwsSettings) -> Result<Self, ConnectError> {
        Self::with_clients(settings, connect::clients().await?).await
    }

    pub async fn with_clients(settings: AwsSettings, clients: Clients) -> Result<Self, ConnectError> {
        let api = Arc::new(Api::new(clients));
        let name = || settings.cluster_name.clone();
        let (cluster, catalog) =
            tokio::join!(Cluster::discover(api.clone(), &settings), Catalog::load(&api, &settings));
        let cluster = Arc::new(cluster.map_err(|error| ConnectError::Cluster { name: name(), error })?);
        let catalog = Arc::new(catalog?);
        let zonal_shifts =
            OptionFuture::from(settings.zonal_shift.then(|| ZonalShifts::connect(api.clone(), &cluster)));
        let zonal_shifts = zonal_shifts.await.transpose().map_err(ConnectError::ZonalShift)?;
        let instances = Arc::new(Instances::start(api.clone(), name()));
        let network = Arc::new(Network::new(api.clone(), &settings));
        let templates = Arc::new(Templates::new(api.clone(), cluster.clone(), catalog.clone(), &settings));
        Ok(Self {
            images: Images::new(api.clone(), cluster, settings.ami_refresh_interval),
            profiles: Profiles::new(api.clone(), &settings),
            reservations: Reservations::new(api.clone(), settings.reserved_capacity),
            zonal_shifts,
            validator: Validator::new(api.clone(), catalog.clone(), instances.clone(), templates.clone(), &settings),
            launcher: Launcher::new(api.clone(), instances.clone(), network.clone(), templates.clone()),
            queue: settings
                .interruption_queue
                .filter(|name| !name.is_empty())
                .map(|name| Queue::new(api.clone(), name)),
            api,
            catalog,
            instances,
            network,
            templates,
        })
    }
}

#[async_trait]
impl Cloud for AwsCloud {
    async fn refresh_catalog(&self) -> Result<(), CloudError> {
        self.catalog.refresh().await
    }

    fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.catalog.instance_types(class)
    }

    fn prices(&self) -> BTreeMap<CapacityType, PriceSource> {
        self.catalog.sources()
    }

    fn recall_prices(&self, capacity_type: CapacityType, list: &PriceList) {
        self.catalog.recall(capacity_type, list);
    }

    async fn survey(&self, class: &EC2NodeClass) -> Result<Survey, CloudError> {
        let shifts = OptionFuture::from(self.zonal_shifts.as_ref().map(ZonalShifts::zones));
        let (free, group, shifted, public_zones) = tokio::join!(
            self.reservations.free(&class.spec),
            self.templates.placement_groups.of(&class.spec),
            shifts,
            self.network.public_zones(&class.spec),
        );
        let group = match group {
            Err(LookupError::Unavailable(error)) => return Err(error),
            group => group.ok().flatten(),
        };
        let placement_group = group.map(|group| PlacementGroup {
            unfit_types: self.catalog.unfit_for(&group.strategy),
            partitions: group.partitions,
            id: group.id.into(),
        });
        Ok(Survey { free: free?, placement_group, shifted_zones: shifted.unwrap_or_default(), public_zones })
    }

    async fn resolve_class(&self, class: &EC2NodeClass, pools: &[Requirements]) -> ClassFindings {
        let (subnets, security_groups, images, reservations, group, instance_profile) = tokio::join!(
            self.network.subnets(&class.spec),
            self.network.security_groups(&class.spec),
            Box::pin(self.images.resolve(class)),
            self.reservations.resolve(&class.spec),
            self.templates.placement_groups.of(&class.spec),
            self.profiles.resolve(class),
        );
        let mut findings = ClassFindings {
            subnets,
            security_groups,
            releases: images.as_ref().map(|(_, releases)| releases.clone()).unwrap_or_default(),
            amis: images.map(|(amis, _)| amis),
            reservations: reservations.map_err(LookupError::from),
            placement_group: group.map(drop),
            instance_profile,
            validation: Ok(()),
            refused_pools: Vec::new(),
        };
        let validation = self.validator.validate(class, pools, &findings).await;
        findings.validation = validation.map(|refused| findings.refused_pools = refused);
        findings
    }

    async fn release_class(&self, class: &EC2NodeClass) -> Result<(), CloudError> {
        let (templates, profiles) = tokio::join!(self.templates.release(class), self.profiles.release(class));
        templates.and(profiles)
    }

    async fn sweep(&self, profiles_in_use: &[String]) -> Result<(), CloudError> {
        let (templates, profiles) = tokio::join!(self.templates.sweep(), self.profiles.sweep(profiles_in_use));
        templates.and(profiles)
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launched, LaunchError> {
        self.launcher.launch(request).await
    }

    async fn find_launched(&self, launch_id: &str) -> Result<Vec<Instance>, CloudError> {
        self.instances.launched_by(launch_id).await
    }

    async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        self.instances.list().await
    }

    async fn get(&self, instance_id: &str) -> Result<Option<Instance>, CloudError> {
        self.instances.get(instance_id).await
    }

    async fn end_reason(&self, instance_id: &str) -> Result<Option<String>, CloudError> {
        self.instances.end_reason(instance_id).await
    }

    async fn terminate(&self, instance_id: &str) -> Result<Termination, CloudError> {
        self.instances.terminate(instance_id).await
    }

    async fn reboot(&self, instance_id: &str) -> Result<(), RebootError> {
        self.instances.reboot(instance_id).await
    }

    async fn name_instance(&self, instance_id: &str, node: &str, claim: &str) -> Result<(), CloudError> {
        self.instances.name(instance_id, node, claim).await
    }

    async fn receive_notices(&self) -> Result<Option<Vec<QueueMessage>>, CloudError> {
        match &self.queue {
            Some(queue) => queue.receive().await.map(Some),
            None => Ok(None),
        }
    }

    async fn acknowledge(&self, receipts: &[String]) -> Result<(), CloudError> {
        match &self.queue {
            Some(queue) => queue.delete(receipts).await,
            None => Ok(()),
        }
    }

    async fn health(&self) -> Result<Vec<HealthReport>, CloudError> {
        health::reports(&self.api).await
    }

    fn share_limits(&self, replicas: u32) {
        self.api.limits.share(replicas);
    }
}
