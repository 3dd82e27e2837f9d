//! The state of the simulated account. It has no timers: an instance's state follows from the time it is asked at.

mod launch;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::CapacityType;
use k8s_openapi::api::core::v1::Node;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde_json::json;
use smol_str::SmolStr;

use super::queue::Queue;
use super::{Booking, BrokenPool, Mishap, SoldOut, Supply, machine};
use crate::{HealthProblem, HealthReport, Instance, InstanceState, Launched, Termination, notice};

const SPOT_NOTICE: Duration = Duration::from_secs(120);
const CHECK_FAILING_FOR: Duration = Duration::from_secs(300);
/// About as long as EC2 shows a terminated instance.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

// State reasons, in EC2's words.
const TERMINATED: &str = "Client.UserInitiatedShutdown: User initiated shutdown";
const SPOT_RECLAIMED: &str = "Server.SpotInstanceTermination: Spot instance termination";
const RESERVATION_RECLAIMED: &str = "Server.CapacityReservationInterruption: The reservation was reclaimed";
const HOST_FAILED: &str = "Server.InternalError: An internal error caused the instance to terminate";
const UNUSABLE_KEY: &str = "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state";

pub struct Account {
    pub sold_out: Vec<SoldOut>,
    pub broken_pools: Vec<BrokenPool>,
    pub spot_quota: Option<usize>,
    pub supplies: Vec<Supply>,
    /// Those after the first, each with its date, oldest first.
    pub releases: Vec<(SmolStr, Timestamp)>,
    pub bookings: Vec<Booking>,
    pub shifted_zones: Vec<SmolStr>,
    pub consistency_lag: Duration,
    pub denies_reboots: bool,
    pub queue: Queue,
    machines: BTreeMap<SmolStr, Machine>,
    /// Launch ids that got too few instances. The others are known by their instances.
    refused: BTreeMap<SmolStr, (Timestamp, Launched)>,
    booting: Vec<(Timestamp, Node)>,
    /// When each instance that is rebooting is back.
    rebooting: BTreeMap<SmolStr, Timestamp>,
    random: Xoshiro256PlusPlus,
    boot_time: Duration,
    shutdown_time: Duration,
}

struct Machine {
    instance: Instance,
    visible_at: Timestamp,
    shuts_down_at: Option<Timestamp>,
    /// Why it shuts down then.
    state_reason: &'static str,
    problem: Option<HealthProblem>,
}

impl Account {
    pub fn new(seed: u64, boot_time: Duration, shutdown_time: Duration) -> Self {
        Self {
            sold_out: Vec::new(),
            broken_pools: Vec::new(),
            spot_quota: None,
            supplies: Vec::new(),
            releases: Vec::new(),
            bookings: Vec::new(),
            shifted_zones: Vec::new(),
            consistency_lag: Duration::ZERO,
            denies_reboots: false,
            queue: Queue::default(),
            machines: BTreeMap::new(),
            refused: BTreeMap::new(),
            booting: Vec::new(),
            rebooting: BTreeMap::new(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            boot_time,
            shutdown_time,
        }
    }

    pub fn publish(&mut self, release: Option<&str>, now: Timestamp) {
        // Going back to a release withdraws those that came after it.
        let known = self.releases.iter().position(|(name, _)| Some(name.as_str()) == release);
        match (release, known) {
            (_, Some(index)) => self.releases.truncate(index + 1),
            (Some(name), None) => self.releases.push((name.into(), now)),
            (None, None) => self.releases.clear(),
        }
    }

    fn booking(&self, id: &str, now: Timestamp) -> Option<&Booking> {
        self.bookings.iter().find(|booking| booking.listed.id == id && booking.is_active(now))
    }

    pub fn adopt(&mut self, node: &Node) {
        let known = node.metadata.name.as_deref().is_some_and(|name| self.machines.contains_key(name));
        if !known && let Some(instance) = machine::recorded_instance(node) {
            self.admit(instance, Timestamp::MIN);
        }
    }

    fn admit(&mut self, instance: Instance, visible_at: Timestamp) -> &mut Machine {
        let machine = Machine { instance, visible_at, shuts_down_at: None, state_reason: "", problem: None };
        self.machines.entry(machine.instance.id.clone()).insert_entry(machine).into_mut()
    }

    fn forget_old(&mut self, now: Timestamp) {
        self.machines.retain(|_, machine| machine.shuts_down_at.is_none_or(|at| now < at + REMEMBERED_FOR));
        self.refused.retain(|_, (at, _)| now < *at + REMEMBERED_FOR);
    }

    pub fn take_booted(&mut self, now: Timestamp) -> Vec<Node> {
        let due = self.booting.extract_if(.., |(booted_at, _)| *booted_at <= now);
        let mut booted: Vec<_> = due.map(|(_, node)| node).collect();
        booted.retain(|node| node.metadata.name.as_deref().is_some_and(|id| self.is_running(id, now)));
        booted
    }

    /// Fails with EC2's code.
    pub fn reboot(&mut self, id: &str, now: Timestamp) -> Result<(), &'static str> {
        if self.denies_reboots {
            return Err("UnauthorizedOperation");
        } else if !self.is_running(id, now) {
            return Err("InvalidInstanceID.NotFound");
        }
        self.rebooting.insert(id.into(), now + self.boot_time);
        Ok(())
    }

    pub fn take_rebooted(&mut self, now: Timestamp) -> Vec<SmolStr> {
        let due: Vec<_> = self.rebooting.extract_if(.., |_, back_at| *back_at <= now).collect();
        due.into_iter().map(|(id, _)| id).filter(|id| self.is_running(id, now)).collect()
    }

    pub fn instances(&self, now: Timestamp) -> impl Iterator<Item = Instance> {
        self.machines.values().map(move |machine| self.describe(machine, now))
    }

    /// The instances that EC2's eventually consistent reads would show.
    pub fn visible(&self, now: Timestamp) -> impl Iterator<Item = Instance> {
        let visible = self.machines.values().filter(move |machine| machine.visible_at <= now);
        visible.map(move |machine| self.describe(machine, now))
    }

    pub fn get(&self, id: &str, now: Timestamp) -> Option<Instance> {
        self.machines.get(id).filter(|machine| machine.visible_at <= now).map(|machine| self.describe(machine, now))
    }

    pub fn is_running(&self, id: &str, now: Timestamp) -> bool {
        self.machines.get(id).is_some_and(|machine| machine.is_running(now))
    }

    pub fn is_defective(&self, id: &str) -> bool {
        self.machines.get(id).is_some_and(|machine| machine.state_reason == UNUSABLE_KEY)
    }

    pub fn end_reason(&self, id: &str, now: Timestamp) -> Option<String> {
        let machine = self.machines.get(id).filter(|machine| machine.visible_at <= now && !machine.is_running(now))?;
        Some(machine.state_reason.into())
    }

    fn describe(&self, machine: &Machine, now: Timestamp) -> Instance {
        let state = match machine.shuts_down_at {
            Some(at) if at + self.shutdown_time <= now => InstanceState::Terminated,
            Some(at) if at <= now => InstanceState::ShuttingDown,
            _ => InstanceState::Running,
        };
        let mut instance = Instance { state, ..machine.instance.clone() };
        if instance.reservation.take_if(|id| self.booking(id, now).is_none()).is_some() {
            instance.capacity_type = CapacityType::OnDemand;
        }
        instance
    }

    pub fn terminate(&mut self, id: &str, now: Timestamp) -> Termination {
        let Some(machine) = self.machines.get_mut(id).filter(|machine| machine.visible_at <= now) else {
            return Termination::NotFound;
        };
        let since = machine.shut_down_by(now, TERMINATED);
        if since + self.shutdown_time <= now { Termination::Done } else { Termination::Underway }
    }

    /// Says whether the instance is known.
    pub fn tag(&mut self, id: &str, tags: [(&str, &str); 2], now: Timestamp) -> bool {
        let machine = self.machines.get_mut(id).filter(|machine| machine.visible_at <= now);
        machine
            .map(|machine| machine.instance.tags.extend(tags.map(|(key, value)| (key.into(), value.into()))))
            .is_some()
    }

    pub fn health(&self, now: Timestamp) -> Vec<HealthReport> {
        let running = self.machines.iter().filter(|(_, machine)| machine.is_running(now));
        running
            .filter_map(|(id, machine)| Some(HealthReport { instance_id: id.clone(), problem: machine.problem? }))
            .collect()
    }

    pub fn inflict(&mut self, id: &str, mishap: Mishap, now: Timestamp) {
        let Some(machine) = self.machines.get_mut(id).filter(|machine| machine.is_running(now)) else { return };
        let (source, detail_type, detail) = match mishap {
            Mishap::SpotInterruption => {
                machine.shut_down_by(now + SPOT_NOTICE, SPOT_RECLAIMED);
                (notice::EC2, notice::SPOT_WARNING, json!({"instance-id": id, "instance-action": "terminate"}))
            }
            Mishap::ReservationInterruption => {
                machine.shut_down_by(now + SPOT_NOTICE, RESERVATION_RECLAIMED);
                (notice::EC2, notice::RESERVATION_WARNING, json!({"instance-id": id, "instance-action": "terminate"}))
            }
            Mishap::Rebalance => (notice::EC2, notice::REBALANCE, json!({"instance-id": id})),
            Mishap::ScheduledChange => {
                machine.problem = Some(HealthProblem::ScheduledEvent);
                let entities = json!([{"entityValue": id}]);
                let detail =
                    json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
                (notice::HEALTH, notice::HEALTH_EVENT, detail)
            }
            Mishap::FailedHealthCheck => {
                machine.problem = Some(HealthProblem::InstanceCheck { failing_since: now - CHECK_FAILING_FOR });
                return;
            }
            Mishap::InstanceDies => {
                machine.shut_down_by(now, HOST_FAILED);
                (notice::EC2, notice::STATE_CHANGE, json!({"instance-id": id, "state": "shutting-down"}))
            }
        };
        self.queue.send_event(source, detail_type, detail, now);
    }
}

impl Machine {
    fn is_running(&self, now: Timestamp) -> bool {
        self.shuts_down_at.is_none_or(|at| now < at)
    }

    fn shut_down_by(&mut self, deadline: Timestamp, reason: &'static str) -> Timestamp {
        if let Some(earlier) = self.shuts_down_at.filter(|&at| at <= deadline) {
            return earlier;
        }
        self.state_reason = reason;
        *self.shuts_down_at.insert(deadline)
    }
}
