//! The content of a launch template. It names no image, type or subnet, so that one serves a whole launch.

use aws_sdk_ec2::types::{
    CapacityReservationPreference, CapacityReservationTarget, LaunchTemplateCapacityReservationSpecificationRequest,
    LaunchTemplateCpuOptionsRequest, LaunchTemplateEnclaveOptionsRequest,
    LaunchTemplateIamInstanceProfileSpecificationRequest, LaunchTemplateInstanceMarketOptionsRequest,
    LaunchTemplateInstanceMetadataOptionsRequest, LaunchTemplateInstanceMetadataTagsState,
    LaunchTemplatePlacementRequest, LaunchTemplateTagSpecificationRequest, LaunchTemplatesMonitoringRequest,
    MarketType, RequestLaunchTemplateData, ResourceType, Tenancy,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_api::ec2_node_class::{Computed, MetadataOptions};
use joiner_api::instance_type::ReservationKind;
use joiner_api::{CapacityType, labels};
use joiner_cloud::LaunchRequest;
use serde_json::json;
use smol_str::SmolStr;

use super::{disks, interfaces};
use crate::hash;
use crate::tags::{self, Tags};

pub const NAME_PREFIX: &str = "karpenter.k8s.aws/";

pub(crate) struct Blueprint {
    pub name: String,
    pub data: RequestLaunchTemplateData,
    pub tags: Tags,
    /// Its instances go into a placement group or onto dedicated hardware.
    pub is_confined: bool,
}

/// The part of a template that depends on the offering.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub computed: Computed,
    /// `None` leaves it to the class and the image.
    pub max_pods: Option<i64>,
    pub efa_interfaces: i64,
    pub reservation: Option<(SmolStr, ReservationKind)>,
}

pub struct Inputs<'a> {
    pub request: &'a LaunchRequest,
    pub user_data: String,
    pub tags: Tags,
    pub efa_interfaces: i64,
    pub placement_group: Option<String>,
    pub region: &'a str,
    pub ipv6: bool,
    pub avoids_reservations: bool,
    pub reservation: Option<(SmolStr, ReservationKind)>,
}

impl Blueprint {
    pub(super) fn new(inputs: &Inputs) -> Self {
        let data = data(inputs);
        // The SDK hides the user data when it prints. A new SDK that prints otherwise only costs new templates.
        let hash = hash::of(&json!([format!("{data:?}"), inputs.user_data]));
        let is_confined = inputs.placement_group.is_some() || inputs.request.dedicated;
        Self { name: format!("{NAME_PREFIX}{hash}"), data, tags: inputs.tags.clone(), is_confined }
    }
}

fn data(inputs: &Inputs) -> RequestLaunchTemplateData {
    let class = &inputs.request.class;
    let (spec, status) = (&class.spec, class.status.as_ref());
    let groups: Vec<_> = status.iter().flat_map(|status| &status.security_groups).map(|it| it.id.clone()).collect();
    let profile = status.and_then(|status| status.instance_profile.clone());
    let nested = spec.cpu_options.as_ref().and_then(|cpu| cpu.nested_virtualization.as_deref());
    let cpu =
        nested.map(|nested| LaunchTemplateCpuOptionsRequest::builder().nested_virtualization(nested.into()).build());
    let has_enclave = spec.enclave_options.map_or(inputs.request.enclave, |options| options.enabled);
    let enclave = has_enclave.then(|| LaunchTemplateEnclaveOptionsRequest::builder().enabled(true).build());
    RequestLaunchTemplateData::builder()
        .set_user_data((!inputs.user_data.is_empty()).then(|| BASE64_STANDARD.encode(&inputs.user_data)))
        .iam_instance_profile(LaunchTemplateIamInstanceProfileSpecificationRequest::builder().set_name(profile).build())
        .set_block_device_mappings(disks::of(spec))
        .set_network_interfaces(Some(interfaces::of(spec, &groups, inputs.efa_interfaces, inputs.ipv6)))
        .metadata_options(metadata_options(&spec.metadata_options, inputs.region))
        .monitoring(LaunchTemplatesMonitoringRequest::builder().enabled(spec.detailed_monitoring == Some(true)).build())
        .placement(placement(inputs))
        .set_cpu_options(cpu)
        .set_enclave_options(enclave)
        .set_capacity_reservation_specification(reservation(inputs))
        .set_instance_market_options(market(inputs))
        .set_tag_specifications(Some(tag_specifications(inputs)))
        .build()
}

/// Left to itself, EC2 puts any instance into an open reservation that matches it, whoever that was made for.
fn reservation(inputs: &Inputs) -> Option<LaunchTemplateCapacityReservationSpecificationRequest> {
    let preferring = |preference| {
        LaunchTemplateCapacityReservationSpecificationRequest::builder().capacity_reservation_preference(preference)
    };
    let Some((id, _)) = &inputs.reservation else {
        return inputs.avoids_reservations.then(|| preferring(CapacityReservationPreference::None).build());
    };
    let target = CapacityReservationTarget::builder().capacity_reservation_id(id.as_str()).build();
    Some(
        preferring(CapacityReservationPreference::CapacityReservationsOnly).capacity_reservation_target(target).build(),
    )
}

fn market(inputs: &Inputs) -> Option<LaunchTemplateInstanceMarketOptionsRequest> {
    let market = match inputs.reservation.as_ref()?.1 {
        ReservationKind::Ordinary => return None,
        ReservationKind::Block => MarketType::CapacityBlock,
        ReservationKind::Interruptible => MarketType::InterruptibleCapacityReservation,
    };
    Some(LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market).build())
}

fn metadata_options(options: &MetadataOptions, region: &str) -> LaunchTemplateInstanceMetadataOptionsRequest {
    // The isolated regions refuse the IPv6 setting, whatever its value.
    let ipv6 = (!region.starts_with("us-iso")).then(|| options.http_protocol_ipv6.as_str().into());
    LaunchTemplateInstanceMetadataOptionsRequest::builder()
        .http_endpoint(options.http_endpoint.as_str().into())
        .http_tokens(options.http_tokens.as_str().into())
        .set_http_put_response_hop_limit(options.http_put_response_hop_limit.try_into().ok())
        .set_http_protocol_ipv6(ipv6)
        // With it on, EC2 refuses tag keys that hold a slash.
        .instance_metadata_tags(LaunchTemplateInstanceMetadataTagsState::Disabled)
        .build()
}

pub fn partition(request: &LaunchRequest) -> Option<u32> {
    request.labels.get(labels::PLACEMENT_GROUP_PARTITION)?.parse().ok()
}

fn placement(inputs: &Inputs) -> LaunchTemplatePlacementRequest {
    let partition = partition(inputs.request).and_then(|number| number.try_into().ok());
    LaunchTemplatePlacementRequest::builder()
        .tenancy(if inputs.request.dedicated { Tenancy::Dedicated } else { Tenancy::Default })
        .set_group_id(inputs.placement_group.clone())
        .set_partition_number(partition.filter(|_| inputs.placement_group.is_some()))
        .build()
}

/// CreateFleet can tag only instances, volumes and itself.
fn tag_specifications(inputs: &Inputs) -> Vec<LaunchTemplateTagSpecificationRequest> {
    let spot = (inputs.request.capacity_type == CapacityType::Spot).then_some(ResourceType::SpotInstancesRequest);
    let specification = |resource| {
        let tags = Some(tags::to_ec2(&inputs.tags));
        LaunchTemplateTagSpecificationRequest::builder().resource_type(resource).set_tags(tags).build()
    };
    [ResourceType::NetworkInterface].into_iter().chain(spot).map(specification).collect()
}
