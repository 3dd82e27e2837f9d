//! The calls of one launch as dry runs, for a caller that may not make the template that the real ones would name.

use aws_sdk_ec2::types::{
    BlockDeviceMapping, EbsBlockDevice, IamInstanceProfileSpecification, InstanceMetadataOptionsRequest,
    LaunchTemplateBlockDeviceMappingRequest, LaunchTemplateSpecification, Placement, ResourceType,
};
use joiner_api::labels;
use joiner_cloud::{CloudError, DryRun, LaunchRequest, LookupError, Tagging};

use crate::api::{Api, codes, filter};
use crate::launch::{Fleet, interfaces};
use crate::{AwsCloud, tags};

pub async fn launch(cloud: &AwsCloud, request: &LaunchRequest, tagging: Tagging) -> Result<DryRun, LookupError> {
    let subnets = request.class.status.as_ref().map_or(&[][..], |status| &status.subnets);
    let mut fleet = Fleet::plan(request, subnets, &cloud.templates).await?;
    if tagging == Tagging::Karpenters {
        fleet.tags.remove(tags::LAUNCH_ID);
    }
    let lent = any_template(cloud, request).await?;
    match calls(&cloud.api, &fleet, lent.as_deref()).await {
        Ok(()) if lent.is_none() => {
            let message = "Karpenter has none for the pool now".into();
            Err(CloudError { action: "CreateFleet", code: "NoTemplateToBorrow".into(), message }.into())
        }
        Ok(()) => Ok(DryRun::Passed),
        Err(error) if codes::is_transient(&error.code) || codes::is_missing_template(&error.code) => Err(error.into()),
        Err(mut error) => {
            // The encoded part is a kilobyte of noise that changes with every call.
            let end = error.message.find("Encoded authorization failure message").unwrap_or(error.message.len());
            error.message = error.message[..end].trim().into();
            Ok(DryRun::Refused(error))
        }
    }
}

/// One of Karpenter's for the pool. It has the tags that Joiner's would have, which is what a policy goes by.
async fn any_template(cloud: &AwsCloud, request: &LaunchRequest) -> Result<Option<String>, CloudError> {
    let listing = (cloud.api.ec2().describe_launch_templates())
        .filters(filter(format!("tag:{}", tags::CLUSTER), [cloud.templates.cluster_name()]))
        .filters(filter(format!("tag:{}", labels::NODE_CLASS), [tags::class_name(&request.class)]))
        .filters(filter(format!("tag:{}", labels::NODE_POOL), [request.pool.as_str()]));
    let pages = listing.max_results(200).into_paginator().send();
    let all = cloud.api.pages("DescribeLaunchTemplates", pages, |page| page.launch_templates).await?;
    Ok(all.into_iter().max_by_key(|it| it.create_time.map(|time| time.secs())).and_then(|it| it.launch_template_name))
}

/// A fleet must name a template that exists, so without one it is not tried. It comes last, so that any answer about
/// it means that the others have passed.
async fn calls(api: &Api, fleet: &Fleet, lent: Option<&str>) -> Result<(), CloudError> {
    let Some(choice) = fleet.choices.first() else { return Ok(()) };
    let (blueprint, data) = (&choice.blueprint, &choice.blueprint.data);
    let template = (api.ec2().create_launch_template().dry_run(true).launch_template_name(&blueprint.name))
        .launch_template_data(data.clone())
        .tag_specifications(tags::specification(ResourceType::LaunchTemplate, &blueprint.tags));
    passed(api.call("CreateLaunchTemplate", template.send()).await)?;

    // A fleet launches with the caller's right to run instances. What policies look at is sent in the call itself.
    let profile = data.iam_instance_profile().and_then(|it| it.name.clone());
    let metadata = data.metadata_options().map(|options| {
        InstanceMetadataOptionsRequest::builder()
            .set_http_endpoint(options.http_endpoint().map(|it| it.as_str().into()))
            .set_http_tokens(options.http_tokens().map(|it| it.as_str().into()))
            .set_http_put_response_hop_limit(options.http_put_response_hop_limit)
            .build()
    });
    let in_subnet = data.network_interfaces().iter().map(|it| interfaces::in_subnet(it, &choice.subnet.id));
    let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
    let run = (api.ec2().run_instances().dry_run(true).min_count(1).max_count(1))
        .set_launch_template(lent.map(|name| LaunchTemplateSpecification::builder().launch_template_name(name).build()))
        .image_id(&choice.image_id)
        .instance_type(choice.instance_type.as_str().into())
        .iam_instance_profile(IamInstanceProfileSpecification::builder().set_name(profile).build())
        .set_metadata_options(metadata)
        .placement(Placement::builder().set_tenancy(data.placement().and_then(|it| it.tenancy.clone())).build())
        .set_block_device_mappings(Some(data.block_device_mappings().iter().map(disk).collect()))
        .set_network_interfaces(Some(in_subnet.collect()))
        .set_tag_specifications(Some(tagged.map(|resource| tags::specification(resource, &fleet.tags)).into()));
    passed(api.call("RunInstances", run.send()).await)?;

    let Some(name) = lent else { return Ok(()) };
    let request = fleet.request(api.ec2()).dry_run(true);
    let mut configs = request.get_launch_template_configs().clone();
    for template in configs.iter_mut().flatten().flat_map(|config| &mut config.launch_template_specification) {
        template.launch_template_name = Some(name.into());
    }
    passed(api.call("CreateFleet", request.set_launch_template_configs(configs).send()).await)
}

fn passed<T>(outcome: Result<T, CloudError>) -> Result<(), CloudError> {
    codes::unless("DryRunOperation", outcome).map(drop)
}

fn disk(mapping: &LaunchTemplateBlockDeviceMappingRequest) -> BlockDeviceMapping {
    let ebs = mapping.ebs.clone().map(|own| {
        EbsBlockDevice::builder()
            .set_volume_size(own.volume_size)
            .set_volume_type(own.volume_type)
            .set_iops(own.iops)
            .set_throughput(own.throughput)
            .set_encrypted(own.encrypted)
            .set_kms_key_id(own.kms_key_id)
            .set_snapshot_id(own.snapshot_id)
            .build()
    });
    BlockDeviceMapping::builder().set_device_name(mapping.device_name.clone()).set_ebs(ebs).build()
}
