//! AWS for a shadow: clients that refuse to change anything, and the checks of Joiner's launches against Karpenter's.

mod dry_run;
mod guard;
mod meaning;
mod template;
mod user_data;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_ec2::types::ResponseLaunchTemplateData;
use joiner_api::ec2_node_class::AmiFamily;
use joiner_api::{CapacityType, EC2NodeClass, labels, resources};
use joiner_cloud::{CloudError, Difference, DryRun, Inspector, Instance, LaunchRequest, LookupError, Tagging};
use smol_str::SmolStr;

use crate::api::{codes, incomplete};
use crate::catalog::prices;
use crate::memo::Memo;
use crate::{AwsCloud, AwsSettings, Clients, ConnectError, connect};

/// EC2 puts these on each instance that it launches from a template.
const TEMPLATE_TAGS: [&str; 2] = ["aws:ec2launchtemplate:id", "aws:ec2launchtemplate:version"];

pub struct ReadOnlyAws {
    cloud: Arc<AwsCloud>,
    has_pricing_api: bool,
    /// By id and version. The nodes of a burst share a few.
    templates: Memo<[String; 2], Option<Arc<ResponseLaunchTemplateData>>>,
    /// By type, and for spot by zone.
    quotes: Memo<(SmolStr, Option<SmolStr>), Option<f64>>,
}

impl ReadOnlyAws {
    pub async fn connect(settings: AwsSettings) -> Result<Self, ConnectError> {
        Self::with_clients(settings, connect::clients().await?).await
    }

    pub async fn with_clients(settings: AwsSettings, clients: Clients) -> Result<Self, ConnectError> {
        let has_pricing_api = clients.has_pricing_api() && !settings.isolated_vpc;
        // A class's own dry run begins by making a template.
        let settings = AwsSettings { disable_dry_run: true, interruption_queue: None, ..settings };
        let cloud = Arc::new(AwsCloud::with_clients(settings, guard::read_only(clients)).await?);
        let kept = Duration::from_mins(10);
        Ok(Self { cloud, has_pricing_api, templates: Memo::new(kept), quotes: Memo::new(kept) })
    }

    /// Each of its calls that would change something fails before it is sent.
    pub fn cloud(&self) -> Arc<AwsCloud> {
        self.cloud.clone()
    }

    async fn template(&self, [id, version]: &[String; 2]) -> Result<Option<ResponseLaunchTemplateData>, CloudError> {
        let api = &self.cloud.api;
        let request = api.ec2().describe_launch_template_versions().launch_template_id(id).versions(version);
        match api.call("DescribeLaunchTemplateVersions", request.send()).await {
            Err(error) if codes::is_missing_template(&error.code) => Ok(None),
            answer => Ok(answer?.launch_template_versions.into_iter().flatten().find_map(|it| it.launch_template_data)),
        }
    }
}

#[async_trait]
impl Inspector for ReadOnlyAws {
    async fn compare(
        &self,
        request: &LaunchRequest,
        instance: &Instance,
    ) -> Result<Option<Vec<Difference>>, LookupError> {
        let ([Some(id), Some(version)], Some(option)) =
            (TEMPLATE_TAGS.map(|key| instance.tags.get(key).cloned()), request.options.first())
        else {
            return Err(incomplete("DescribeInstances", "an instance has no tag that names its launch template").into());
        };
        let key = [id, version];
        let read = async { Ok(self.template(&key).await?.map(Arc::new)) };
        let Some(theirs) = self.templates.get(key.clone(), read).await? else { return Ok(None) };
        let templates = &self.cloud.templates;
        let shape = templates.shapes(request)?.into_iter().next().map(|(_, shape)| shape);
        let ours = templates.blueprint(request, shape.as_ref()).await?.data;

        let family = request.class.ami_family();
        let mut boot = user_data::read(family, ours.user_data());
        user_data::imply_max_pods(&mut boot, family, option.instance_type.capacity.get(resources::PODS));
        let mut differences = template::of_request(&ours).differences(&template::of_response(&theirs), false);
        differences.extend(boot.differences(&user_data::read(family, theirs.user_data()), true));
        differences.retain(|it| !is_of_an_older_release(it, &request.class));
        Ok(Some(differences))
    }

    async fn quote(&self, instance: &Instance) -> Result<Option<f64>, CloudError> {
        let (api, name, zone) = (&self.cloud.api, &instance.instance_type, &instance.zone);
        match instance.capacity_type {
            CapacityType::Spot => {
                let ask = async { Ok(prices::spot_of(api, Some(name)).await?.remove(&(name.clone(), zone.clone()))) };
                self.quotes.get((name.clone(), Some(zone.clone())), ask).await
            }
            CapacityType::OnDemand if self.has_pricing_api => {
                self.quotes.get((name.clone(), None), prices::on_demand_quote(api, name)).await
            }
            CapacityType::OnDemand | CapacityType::Reserved => Ok(None),
        }
    }

    async fn dry_run(&self, request: &LaunchRequest, tagging: Tagging) -> Result<DryRun, LookupError> {
        Box::pin(dry_run::launch(&self.cloud, request, tagging)).await
    }
}

/// Whether an upgrade of Karpenter would make the same change, with no edit of the class.
fn is_of_an_older_release(it: &Difference, class: &EC2NodeClass) -> bool {
    match (it.item.as_deref(), it.found.as_deref()) {
        (Some(labels::DO_NOT_SYNC_TAINTS), None) => true,
        // Bottlerocket's default root volume, before v1.15.
        (Some("/dev/xvda"), Some("4")) if it.field == "blockDevice.volumeSize" => {
            class.ami_family() == AmiFamily::Bottlerocket && class.spec.block_device_mappings.is_empty()
        }
        _ => false,
    }
}
