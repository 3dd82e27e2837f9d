//! Reads CreateFleet's answer, which lists instances and, beside them, an error for each offering that failed.

use aws_sdk_ec2::operation::create_fleet::CreateFleetOutput;
use aws_sdk_ec2::types::{CreateFleetInstance, LaunchTemplateAndOverridesResponse};
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{CapacityType, EC2NodeClass};
use joiner_cloud::{Instance, InstanceState, Launched};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::Fleet;
use super::fleet::Choice;
use super::misses::{self, Miss, Place};
use super::strikes::Strikes;
use crate::api::codes;
use crate::class::Addresses;
use crate::tags;

/// A call that was sent, and the records that its answer goes into.
pub struct Call<'a> {
    pub fleet: &'a Fleet,
    pub class: &'a EC2NodeClass,
    pub sent: Instant,
    pub addresses: &'a Addresses,
    pub strikes: &'a Strikes,
}

impl Call<'_> {
    /// An answer that is short of instances and gives no error has no refusal.
    pub fn read(&self, output: &CreateFleetOutput) -> Launched {
        let Self { fleet, class, sent, addresses, strikes } = *self;
        let mut instances = output.instances().iter().flat_map(|group| instances(group, fleet, class)).collect_vec();
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        for instance in &instances {
            let choice = fleet.choices.iter().find(|choice| choice.instance_type == instance.instance_type);
            addresses.spend(&instance.subnet_id, choice.map_or(0, |choice| choice.pods));
        }
        let mut misses = Vec::new();
        for error in output.errors() {
            let place = Place::of(error.launch_template_and_overrides(), fleet);
            let (code, message) = (error.error_code().unwrap_or_default(), error.error_message().unwrap_or_default());
            if let (codes::SUBNET_FULL, Some(subnet)) = (code, place.subnet) {
                addresses.set(subnet, 0);
            }
            count_failure(&place, fleet.capacity_type, code);
            if place.instance_type.is_none() && instances.is_empty() {
                // An error that names no type, where nothing was launched, is about all that were asked for.
                let places = fleet.choices.iter().map(Place::sent);
                let meant = places.filter(|sent| place.zone.is_none() || sent.zone == place.zone);
                misses.extend(meant.map(|place| Miss { place, code, message }));
            } else {
                misses.push(Miss { place, code, message });
            }
        }
        // EC2 gives up after a few offerings, and gives this code to those that it has not tried.
        if misses.iter().any(Miss::is_fault) {
            misses.retain(|miss| miss.code != codes::UNFULFILLABLE);
        }
        Launched {
            shortages: misses.iter().filter_map(|miss| miss.shortage(fleet, class, addresses)).unique().collect(),
            quotas: misses::quotas(&misses, fleet),
            failing: strikes.note(fleet, sent, &instances, &misses),
            refusal: misses::refusal(&misses).filter(|_| instances.len() < fleet.count as usize),
            instances,
        }
    }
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

    fn sent(Choice { instance_type, subnet, .. }: &'a Choice) -> Self {
        Self {
            instance_type: Some(instance_type),
            subnet: Some(&subnet.id),
            zone: Some(&subnet.zone),
            zone_id: Some(&subnet.zone_id),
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

fn count_failure(place: &Place, capacity_type: CapacityType, code: &str) {
    let labels = [
        ("zone", place.zone.unwrap_or_default().to_owned()),
        ("zone_id", place.zone_id.unwrap_or_default().to_owned()),
        ("capacity_type", capacity_type.as_str().to_owned()),
        ("reason", code.to_owned()),
    ];
    metrics::counter!("karpenter_cloudprovider_instance_launch_failures_total", &labels).increment(1);
}
