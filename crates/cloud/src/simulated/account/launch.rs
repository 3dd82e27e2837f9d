//! Sells instances: from a reservation or the open market, and within what a placement group holds.

use std::time::Duration;

use jiff::Timestamp;
use joiner_api::{CapacityType, Shortage, labels};
use rand::Rng;
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};

use super::{Account, UNUSABLE_KEY};
use crate::simulated::catalog::Catalog;
use crate::simulated::{Defect, Supply, machine, places};
use crate::{Instance, LaunchOption, LaunchRequest, Launched, PlacementGroup, Refusal, notice};

/// Long enough for the launch to have been recorded as a success.
const DEFECTIVE_FOR: Duration = Duration::from_secs(6);

impl Account {
    pub fn defect_of(&self, pool: &str) -> Option<Defect> {
        self.broken_pools.iter().find(|broken| broken.covers(pool)).map(|broken| broken.defect)
    }

    /// Buys from the options in order, and reports those that ran out on the way.
    pub fn launch(&mut self, request: &LaunchRequest, catalog: &Catalog, now: Timestamp) -> Launched {
        self.forget_old(now);
        if let Some(first_answer) = self.replay(&request.id, now) {
            return first_answer;
        }
        let (mut launched, kind) = (Launched::default(), request.capacity_type);
        for option in &request.options {
            let name = &option.instance_type.name;
            let sold_out = self.sold_out.iter().any(|sold_out| sold_out.covers(name, &option.zone, kind));
            if let Some(price) = catalog.price(name, &option.zone, kind).filter(|_| !sold_out) {
                let reserved = option.reservation.as_ref().map(|held| self.free_in(&held.id, now) as usize);
                let wanted = request.count as usize - launched.instances.len();
                let supplied = self.room_in_supply(option, kind, now);
                let limits =
                    [reserved, supplied, self.room_in_group(request, option, now), self.room_in_quota(kind, now)];
                let count = limits.into_iter().flatten().fold(wanted, usize::min);
                launched.instances.extend((0..count).map(|_| self.boot(request, option, price, now)));
                launched.instances.sort_by(|a, b| a.id.cmp(&b.id));
                if count == wanted {
                    return launched;
                }
            }
            if self.room_in_quota(kind, now) == Some(0) {
                break;
            }
            let zone = Some(option.zone.clone());
            launched.shortages.push(if self.room_in_group(request, option, now) == Some(0) {
                let node_class = request.class.metadata.name.as_deref().map(SmolStr::from);
                Shortage { capacity_type: None, instance_type: None, zone, node_class }
            } else {
                Shortage { capacity_type: Some(kind), instance_type: Some(name.clone()), zone, node_class: None }
            });
        }
        let code = match kind {
            CapacityType::Reserved => "ReservationCapacityExceeded",
            CapacityType::Spot | CapacityType::OnDemand => "InsufficientInstanceCapacity",
        };
        let cause = if self.room_in_quota(kind, now) == Some(0) {
            launched.shortages.push(Shortage {
                capacity_type: Some(kind),
                instance_type: None,
                zone: None,
                node_class: None,
            });
            "MaxSpotInstanceCountExceeded: Max spot instance count exceeded".into()
        } else {
            format!("{code}: all {} offerings are sold out", request.options.len())
        };
        for unwanted in launched.instances.extract_if(.., |_| request.is_atomic()) {
            self.machines.remove(&unwanted.id);
            self.booting.retain(|(_, node)| node.metadata.name.as_deref() != Some(&unwanted.id));
        }
        launched.refusal = Some(Refusal::NoCapacity(cause));
        self.refused.insert(request.id.clone(), (now, launched.clone()));
        launched
    }

    fn replay(&self, launch_id: &SmolStr, now: Timestamp) -> Option<Launched> {
        let machines = self.machines.values().filter(|machine| machine.instance.launch_id.as_ref() == Some(launch_id));
        let instances: Vec<_> = machines.map(|machine| self.describe(machine, now)).collect();
        let refused = self.refused.get(launch_id).map(|(_, answer)| answer.clone());
        if instances.is_empty() { refused } else { Some(Launched { instances, ..refused.unwrap_or_default() }) }
    }

    fn boot(&mut self, request: &LaunchRequest, option: &LaunchOption, price: f64, now: Timestamp) -> Instance {
        let id = format_smolstr!("{}{:014x}", machine::ID_PREFIX, self.random.next_u64() >> 8);
        let mut instance = machine::instance(id, request, option, now);
        if let Some(group) = places::placement_group(&request.class) {
            instance.partition = self.partition(request, &group, now);
            instance.placement_group = Some(group.id);
        }
        let (defect, ends_at) = (self.defect_of(&request.pool), now + DEFECTIVE_FOR);
        let admitted = self.admit(instance.clone(), now + self.consistency_lag);
        if defect.is_some() {
            admitted.shut_down_by(ends_at, UNUSABLE_KEY);
        } else {
            let booted_at = now + self.boot_time;
            self.booting.push((booted_at, machine::node(&instance, request, option, price, booted_at)));
        }
        if defect == Some(Defect::InstancesDie) {
            let detail = json!({"instance-id": instance.id, "state": "shutting-down"});
            self.queue.send_event(notice::EC2, notice::STATE_CHANGE, detail, ends_at);
        }
        instance
    }

    fn room_in_supply(&self, option: &LaunchOption, kind: CapacityType, now: Timestamp) -> Option<usize> {
        let own = self.supplies.iter().filter(|it| it.offerings.covers(&option.instance_type.name, &option.zone, kind));
        let left = own.map(|Supply { offerings, most }| {
            let used = self.running(now).filter(|it| offerings.covers(&it.instance_type, &it.zone, it.capacity_type));
            most.saturating_sub(used.count())
        });
        left.min()
    }

    fn room_in_quota(&self, kind: CapacityType, now: Timestamp) -> Option<usize> {
        let most = self.spot_quota.filter(|_| kind == CapacityType::Spot)?;
        Some(most.saturating_sub(self.running(now).filter(|instance| instance.capacity_type == kind).count()))
    }

    pub fn free_in(&self, reservation: &str, now: Timestamp) -> u32 {
        let used = self.running(now).filter(|instance| instance.reservation.as_deref() == Some(reservation)).count();
        self.booking(reservation, now).map_or(0, |booking| booking.count.saturating_sub(used as u32))
    }

    fn room_in_group(&self, request: &LaunchRequest, option: &LaunchOption, now: Timestamp) -> Option<usize> {
        let (most, group) = (places::most_per_zone(&request.class)?, places::placement_group(&request.class)?);
        let is_neighbour = |it: &&Instance| it.zone == option.zone && it.placement_group.as_ref() == Some(&group.id);
        Some(most.saturating_sub(self.running(now).filter(is_neighbour).count()))
    }

    /// The one that was asked for, or else the emptiest.
    fn partition(&self, request: &LaunchRequest, group: &PlacementGroup, now: Timestamp) -> Option<u32> {
        let asked = request.labels.get(labels::PLACEMENT_GROUP_PARTITION).and_then(|number| number.parse().ok());
        let members = || self.running(now).filter(|instance| instance.placement_group.as_ref() == Some(&group.id));
        let size = |number: &u32| members().filter(|instance| instance.partition == Some(*number)).count();
        asked.or_else(|| (1..=group.partitions).min_by_key(size))
    }

    fn running(&self, now: Timestamp) -> impl Iterator<Item = &Instance> {
        self.machines.values().filter(move |machine| machine.is_running(now)).map(|machine| &machine.instance)
    }
}
