//! Reads CreateFleet's answer, which lists instances and, beside them, an error for each offering that failed.

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use aws_sdk_ec2::types::{CreateFleetError, CreateFleetInstance, LaunchTemplateAndOverridesResponse};
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{CapacityType, EC2NodeClass, Shortage};
use joiner_cloud::{Instance, InstanceState, Launched, Refusal};
use smol_str::SmolStr;

use super::{Addresses, Fleet};
use crate::api::codes;
use crate::tags;

/// Distinct errors quoted in a refusal.
const MOST_QUOTED: usize = 3;

/// Also tells `addresses` what was spent, and which subnets are full.
pub fn read(output: &CreateFleetOutput, fleet: &Fleet, class: &EC2NodeClass, addresses: &Addresses) -> Launched {
    let mut instances = output.instances().iter().flat_map(|group| instances(group, fleet, class)).collect_vec();
    instances.sort_by(|a, b| a.id.cmp(&b.id));
    for instance in &instances {
        let choice = fleet.choices.iter().find(|choice| choice.instance_type == instance.instance_type);
        addresses.spend(&instance.subnet_id, choice.map_or(0, |choice| choice.pods));
    }
    let errors = output.errors();
    for error in errors {
        let place = Place::of(error.launch_template_and_overrides(), fleet);
        if let (codes::SUBNET_FULL, Some(subnet)) = (code(error), place.subnet) {
            addresses.set(subnet, 0);
        }
        count_failure(&place, fleet.capacity_type, code(error));
    }
    let shortages = errors.iter().filter_map(|error| shortage(error, fleet, class, addresses)).unique().collect();
    let refusal = (instances.len() < fleet.count as usize).then(|| refusal(errors));
    Launched { instances, shortages, refusal }
}

/// The offering that an entry of the answer is about, as far as EC2 echoes it.
struct Place<'a> {
    instance_type: Option<&'a str>,
    subnet: Option<&'a str>,
    zone: Option<&'a str>,
    zone_id: Option<&'a str>,
}

impl<'a> Place<'a> {
    fn of(echo: Option<&'a LaunchTemplateAndOverridesResponse>, fleet: &'a Fleet) -> Self {
        let echo = echo.and_then(|echo| echo.overrides());
        let (id, zone) = (echo.and_then(|echo| echo.subnet_id()), echo.and_then(|echo| echo.availability_zone()));
        let mut sent = fleet.choices.iter().map(|choice| &choice.subnet);
        let sent = sent.find(|subnet| Some(subnet.id.as_str()) == id || Some(subnet.zone.as_str()) == zone);
        Self {
            instance_type: echo.and_then(|echo| echo.instance_type()).map(|name| name.as_str()),
            subnet: id.or(sent.map(|subnet| subnet.id.as_str())),
            zone: zone.or(sent.map(|subnet| subnet.zone.as_str())),
            zone_id: sent.map(|subnet| subnet.zone_id.as_str()),
        }
    }
}

fn instances(group: &CreateFleetInstance, fleet: &Fleet, class: &EC2NodeClass) -> Vec<Instance> {
    let place = Place::of(group.launch_template_and_overrides(), fleet);
    let instance_type = group.instance_type().map(|name| name.as_str()).or(place.instance_type).unwrap_or_default();
    let echoed_image = group.launch_template_and_overrides().and_then(|echo| echo.overrides()?.image_id());
    let zone = place.zone.or(group.availability_zone()).unwrap_or_default();
    let of_type = || fleet.choices.iter().filter(|choice| choice.instance_type == instance_type);
    let sent = of_type().find(|choice| choice.subnet.zone == zone).or(of_type().next());
    let groups = || class.status.iter().flat_map(|status| &status.security_groups);
    let instance = |id: &String| Instance {
        id: id.into(),
        instance_type: instance_type.into(),
        zone: zone.into(),
        capacity_type: fleet.capacity_type,
        reservation: sent.and_then(|choice| Some(choice.reservation.as_ref()?.id.clone())),
        placement_group: sent.and_then(|choice| Some(choice.blueprint.data.placement()?.group_id()?.into())),
        partition: fleet.partition,
        image_id: echoed_image.or(sent.map(|choice| choice.image_id.as_str())).unwrap_or_default().into(),
        subnet_id: place.subnet.or(group.subnet_id()).unwrap_or_default().into(),
        security_group_ids: groups().map(|group| group.id.as_str().into()).collect(),
        state: InstanceState::Running,
        launched_at: Timestamp::now(),
        launch_id: fleet.tags.get(tags::LAUNCH_ID).map(SmolStr::from),
        tags: fleet.tags.clone(),
    };
    group.instance_ids().iter().map(instance).collect()
}

fn shortage(error: &CreateFleetError, fleet: &Fleet, class: &EC2NodeClass, addresses: &Addresses) -> Option<Shortage> {
    let place = Place::of(error.launch_template_and_overrides(), fleet);
    let everything = Shortage { capacity_type: None, instance_type: None, zone: None, node_class: None };
    let this_class = || Some(SmolStr::from(tags::class_name(class)));
    let whole_zone =
        || Some(Shortage { zone: Some(place.zone?.into()), node_class: this_class(), ..everything.clone() });
    match code(error) {
        codes::NO_SPOT_ROLE => Some(Shortage { capacity_type: Some(CapacityType::Spot), ..everything }),
        codes::SUBNET_FULL => {
            // While the zone has another subnet, the next launch takes that one.
            let subnets = class.status.iter().flat_map(|status| &status.subnets);
            let mut in_zone = subnets.filter(|subnet| Some(subnet.zone.as_str()) == place.zone);
            whole_zone().filter(|_| in_zone.all(|subnet| addresses.is_full(&subnet.id)))
        }
        code if !codes::is_shortage(code) => None,
        _ if message(error).contains("limit of instances in this spread placement group") => whole_zone(),
        _ => Some(Shortage {
            capacity_type: Some(fleet.capacity_type),
            instance_type: Some(place.instance_type?.into()),
            zone: place.zone.map(SmolStr::from),
            // What a placement group or a dedicated host lacks may be plentiful outside it.
            node_class: this_class().filter(|_| fleet.choices.iter().any(|choice| choice.blueprint.is_confined)),
        }),
    }
}

fn refusal(errors: &[CreateFleetError]) -> Refusal {
    let lacks_capacity = |error: &&CreateFleetError| {
        codes::is_shortage(code(error)) || matches!(code(error), codes::SUBNET_FULL | codes::NO_SPOT_ROLE)
    };
    let (shortages, faults): (Vec<_>, Vec<_>) = errors.iter().partition(lacks_capacity);
    let quote = |errors: &[&CreateFleetError]| {
        let distinct = errors.iter().unique_by(|error| code(error)).take(MOST_QUOTED);
        distinct.map(|error| format!("{}: {}", code(error), message(error))).join("; ")
    };
    match (shortages.is_empty(), faults.is_empty()) {
        (false, true) => Refusal::NoCapacity(quote(&shortages)),
        (true, true) => Refusal::Failed {
            reason: "LaunchFailed",
            message: "EC2 launched too few instances, and gave no error".into(),
        },
        (_, false) => {
            let message = quote(&faults);
            Refusal::Failed { reason: codes::launch_reason(&message), message }
        }
    }
}

fn code(error: &CreateFleetError) -> &str {
    error.error_code().unwrap_or_default()
}

fn message(error: &CreateFleetError) -> &str {
    error.error_message().unwrap_or_default()
}

fn count_failure(place: &Place, capacity_type: CapacityType, code: &str) {
    let labels = [
        ("zone", place.zone.unwrap_or_default().to_owned()),
        ("zone_id", place.zone_id.unwrap_or_default().to_owned()),
        ("capacity_type", capacity_type.as_str().to_owned()),
        ("reason", code.to_owned()),
    ];
    metrics::counter!("karpenter_cloudprovider_instance_launch_failures_total", &labels).increment(1);
}
