//! One CreateFleet request: the offerings it may buy, and the template, image and subnet for each.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_ec2::operation::create_fleet::builders::CreateFleetFluentBuilder;
use aws_sdk_ec2::types::{
    DefaultTargetCapacityType, FleetLaunchTemplateConfigRequest, FleetLaunchTemplateOverridesRequest,
    FleetLaunchTemplateSpecificationRequest, FleetOnDemandAllocationStrategy, FleetReservationType, FleetType,
    OnDemandOptionsRequest, ReservedCapacityOptionsRequest, ResourceType, SpotAllocationStrategy, SpotOptionsRequest,
    TargetCapacitySpecificationRequest,
};
use itertools::Itertools;
use joiner_api::ec2_node_class::Subnet;
use joiner_api::instance_type::{Reservation, ReservationKind};
use joiner_api::{CapacityType, resources};
use joiner_cloud::{LaunchRequest, LookupError};
use smol_str::SmolStr;

use super::Templates;
use super::blueprint::{self, Blueprint};
use crate::class::invalid;
use crate::tags::{self, Tags};

/// EC2's limit.
const MOST_TEMPLATES: usize = 50;
/// EC2 refuses a body above a size that it does not publish. 60 types in six zones are known to fit.
const MOST_CHOICES: usize = 360;

pub(crate) struct Fleet {
    id: SmolStr,
    pub pool: SmolStr,
    pub count: u32,
    pub capacity_type: CapacityType,
    pub partition: Option<u32>,
    /// Cheapest first.
    pub choices: Vec<Choice>,
    pub tags: Tags,
    /// EC2 is to go by the choices' prices rather than its own.
    prioritized: bool,
    is_atomic: bool,
    context: Option<String>,
}

pub(crate) struct Choice {
    pub blueprint: Arc<Blueprint>,
    pub instance_type: SmolStr,
    pub image_id: String,
    pub subnet: Subnet,
    pub pods: i64,
    pub vcpus: u32,
    pub reservation: Option<Reservation>,
    price: f64,
}

impl Fleet {
    /// Each zone uses the first of its `subnets`.
    pub async fn plan(request: &LaunchRequest, subnets: &[Subnet], templates: &Templates) -> Result<Self, LookupError> {
        let class = &request.class;
        if subnets.is_empty() {
            let message = format!("EC2NodeClass {} has no subnet", tags::class_name(class));
            return Err(invalid("SubnetResolutionFailed", message));
        }
        let (mut blueprints, mut images, mut choices) = (HashMap::new(), HashMap::new(), Vec::new());
        for (option, shape) in templates.shapes(request)? {
            let instance_type = &*option.instance_type;
            let image = *images.entry(&instance_type.name).or_insert_with(|| class.image_for(&instance_type.labels));
            let (Some(image), Some(subnet)) = (image, subnets.iter().find(|it| it.zone == option.zone)) else {
                continue;
            };
            if !blueprints.contains_key(&shape) && blueprints.len() < MOST_TEMPLATES {
                blueprints.insert(shape.clone(), Arc::new(templates.blueprint(request, Some(&shape)).await?));
            }
            choices.extend(blueprints.get(&shape).map(|blueprint| Choice {
                blueprint: blueprint.clone(),
                instance_type: instance_type.name.clone(),
                image_id: image.id.clone(),
                subnet: subnet.clone(),
                pods: instance_type.capacity.get(resources::PODS),
                vcpus: instance_type.vcpus(),
                reservation: option.reservation.clone(),
                price: option.price,
            }));
        }
        if choices.is_empty() {
            let message = format!("EC2NodeClass {} has no image or no subnet for these types", tags::class_name(class));
            return Err(invalid("InstanceTypeResolutionFailed", message));
        }
        choices.truncate(MOST_CHOICES);
        let mut tags = tags::of_pool(templates.cluster_name(), class, &request.pool);
        tags.insert(tags::LAUNCH_ID.into(), request.id.to_string());
        Ok(Self {
            id: request.id.clone(),
            pool: request.pool.clone(),
            count: request.count,
            capacity_type: request.capacity_type,
            partition: blueprint::partition(request),
            choices,
            tags,
            prioritized: request.overlaid,
            is_atomic: request.is_atomic(),
            // A context is an agreement with EC2 that assumes the full diversity of types.
            context: class.spec.context.clone().filter(|_| !request.min_values_relaxed),
        })
    }

    pub fn blueprints(&self) -> Vec<&Blueprint> {
        self.choices.iter().map(|choice| &*choice.blueprint).unique_by(|blueprint| &blueprint.name).collect()
    }

    pub fn request(&self, ec2: &aws_sdk_ec2::Client) -> CreateFleetFluentBuilder {
        let tagged = [ResourceType::Instance, ResourceType::Volume, ResourceType::Fleet];
        let request = (ec2.create_fleet().r#type(FleetType::Instant).client_token(self.id.as_str()))
            .set_context(self.context.clone())
            .set_launch_template_configs(Some(self.blueprints().into_iter().map(|it| self.config(it)).collect()))
            .set_tag_specifications(Some(tagged.map(|resource| tags::specification(resource, &self.tags)).into()));
        let count = i32::try_from(self.count).unwrap_or(i32::MAX);
        let target = |kind| {
            TargetCapacitySpecificationRequest::builder()
                .total_target_capacity(count)
                .default_target_capacity_type(kind)
                .build()
        };
        let (spot, on_demand) = if self.prioritized {
            (SpotAllocationStrategy::CapacityOptimizedPrioritized, FleetOnDemandAllocationStrategy::Prioritized)
        } else {
            (SpotAllocationStrategy::PriceCapacityOptimized, FleetOnDemandAllocationStrategy::LowestPrice)
        };
        // A minimum needs one of the two flags. One zone is the looser, as it leaves EC2 a choice of types.
        let minimum = self.is_atomic.then_some(count);
        let is_one_zone = self.choices.iter().map(|choice| &choice.subnet.zone).all_equal();
        let [one_zone, one_type] = [is_one_zone, !is_one_zone].map(|flag| (self.is_atomic && flag).then_some(true));
        let reserved = self.choices.first().and_then(|choice| choice.reservation.as_ref()).map(Reservation::sold_as);
        match (self.capacity_type, reserved) {
            (_, Some(ReservationKind::Block)) => {
                request.target_capacity_specification(target(DefaultTargetCapacityType::CapacityBlock))
            }
            (_, Some(ReservationKind::Interruptible)) => {
                let kind = FleetReservationType::InterruptibleCapacityReservation;
                request
                    .target_capacity_specification(target(DefaultTargetCapacityType::ReservedCapacity))
                    .reserved_capacity_options(
                        ReservedCapacityOptionsRequest::builder().reservation_types(kind).build(),
                    )
            }
            (CapacityType::Spot, _) => {
                request.target_capacity_specification(target(DefaultTargetCapacityType::Spot)).spot_options(
                    SpotOptionsRequest::builder()
                        .allocation_strategy(spot)
                        .set_min_target_capacity(minimum)
                        .set_single_availability_zone(one_zone)
                        .set_single_instance_type(one_type)
                        .build(),
                )
            }
            (CapacityType::OnDemand | CapacityType::Reserved, _) => {
                request.target_capacity_specification(target(DefaultTargetCapacityType::OnDemand)).on_demand_options(
                    OnDemandOptionsRequest::builder()
                        .allocation_strategy(on_demand)
                        .set_min_target_capacity(minimum)
                        .set_single_availability_zone(one_zone)
                        .set_single_instance_type(one_type)
                        .build(),
                )
            }
        }
    }

    /// EC2 documents priorities as whole numbers, so prices cannot serve. Equal prices share a rank.
    fn rank(&self, choice: &Choice) -> f64 {
        let cheaper = self.choices.iter().filter(|other| other.price < choice.price);
        cheaper.unique_by(|other| other.price.to_bits()).count() as f64
    }

    fn config(&self, blueprint: &Blueprint) -> FleetLaunchTemplateConfigRequest {
        let overrides = self.choices.iter().filter(|choice| choice.blueprint.name == blueprint.name).map(|choice| {
            (FleetLaunchTemplateOverridesRequest::builder().instance_type(choice.instance_type.as_str().into()))
                .subnet_id(&choice.subnet.id)
                .availability_zone(&choice.subnet.zone)
                .image_id(&choice.image_id)
                // Left out unless it counts, so that a successor with fresher prices still sends the same request.
                .set_priority(self.prioritized.then(|| self.rank(choice)))
                .build()
        });
        let template = FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(&blueprint.name);
        FleetLaunchTemplateConfigRequest::builder()
            .launch_template_specification(template.version("$Latest").build())
            .set_overrides(Some(overrides.collect()))
            .build()
    }
}
