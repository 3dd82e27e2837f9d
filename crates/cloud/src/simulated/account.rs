//! The state of the simulated account. It has no timers: an instance's state follows from the time it is asked at.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::Shortage;
use k8s_openapi::api::core::v1::Node;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};

use super::catalog::Catalog;
use super::queue::Queue;
use super::{Mishap, SoldOut, machine};
use crate::{
    HealthProblem, HealthReport, Instance, InstanceState, LaunchOption, LaunchRequest, Launched, Refusal, Termination,
    notice,
};

const SPOT_NOTICE: Duration = Duration::from_secs(120);
const CHECK_FAILING_FOR: Duration = Duration::from_secs(300);
/// About as long as EC2 shows a terminated instance.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

pub struct Account {
    pub sold_out: Vec<SoldOut>,
    pub image_release: Option<SmolStr>,
    pub consistency_lag: Duration,
    pub queue: Queue,
    machines: BTreeMap<SmolStr, Machine>,
    /// Launch ids that got no instance. The others are known by their instances.
    refused: BTreeMap<SmolStr, (Timestamp, Launched)>,
    booting: Vec<(Timestamp, Node)>,
    random: Xoshiro256PlusPlus,
    boot_time: Duration,
    shutdown_time: Duration,
}

struct Machine {
    instance: Instance,
    visible_at: Timestamp,
    shuts_down_at: Option<Timestamp>,
    problem: Option<HealthProblem>,
}

impl Account {
    pub fn new(seed: u64, boot_time: Duration, shutdown_time: Duration) -> Self {
        Self {
            sold_out: Vec::new(),
            image_release: None,
            consistency_lag: Duration::ZERO,
            queue: Queue::default(),
            machines: BTreeMap::new(),
            refused: BTreeMap::new(),
            booting: Vec::new(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            boot_time,
            shutdown_time,
        }
    }

    /// Buys the first option that is not sold out, and reports the cheaper ones that are.
    pub fn launch(&mut self, request: &LaunchRequest, catalog: &Catalog, now: Timestamp) -> Launched {
        self.forget_old(now);
        if let Some(first_answer) = self.replay(&request.id, now) {
            return first_answer;
        }
        let mut launched = Launched::default();
        for option in &request.options {
            let (name, kind) = (&option.instance_type.name, request.capacity_type);
            let sold_out = self.sold_out.iter().any(|sold_out| sold_out.covers(name, &option.zone, kind));
            if let Some(price) = catalog.price(name, &option.zone, kind).filter(|_| !sold_out) {
                launched.instances = (0..request.count).map(|_| self.boot(request, option, price, now)).collect();
                launched.instances.sort_by(|a, b| a.id.cmp(&b.id));
                return launched;
            }
            launched.shortages.push(Shortage {
                capacity_type: Some(kind),
                instance_type: Some(name.clone()),
                zone: Some(option.zone.clone()),
                node_class: None,
            });
        }
        let cause = format!("InsufficientInstanceCapacity: all {} offerings are sold out", request.options.len());
        launched.refusal = Some(Refusal::NoCapacity(cause));
        self.refused.insert(request.id.clone(), (now, launched.clone()));
        launched
    }

    fn replay(&self, launch_id: &SmolStr, now: Timestamp) -> Option<Launched> {
        let machines = self.machines.values().filter(|machine| machine.instance.launch_id.as_ref() == Some(launch_id));
        let instances: Vec<_> = machines.map(|machine| self.describe(machine, now)).collect();
        if instances.is_empty() {
            return self.refused.get(launch_id).map(|(_, answer)| answer.clone());
        }
        Some(Launched { instances, ..Launched::default() })
    }

    fn boot(&mut self, request: &LaunchRequest, option: &LaunchOption, price: f64, now: Timestamp) -> Instance {
        let id = format_smolstr!("{}{:014x}", machine::ID_PREFIX, self.random.next_u64() >> 8);
        let instance = machine::instance(id, request, option, now);
        let booted_at = now + self.boot_time;
        self.booting.push((booted_at, machine::node(&instance, request, option, price, booted_at)));
        self.admit(instance.clone(), now + self.consistency_lag);
        instance
    }

    pub fn adopt(&mut self, node: &Node) {
        let known = node.metadata.name.as_deref().is_some_and(|name| self.machines.contains_key(name));
        if !known && let Some(instance) = machine::recorded_instance(node) {
            self.admit(instance, Timestamp::MIN);
        }
    }

    fn admit(&mut self, instance: Instance, visible_at: Timestamp) {
        self.machines.insert(instance.id.clone(), Machine { instance, visible_at, shuts_down_at: None, problem: None });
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

    fn describe(&self, machine: &Machine, now: Timestamp) -> Instance {
        let state = match machine.shuts_down_at {
            Some(at) if at + self.shutdown_time <= now => InstanceState::Terminated,
            Some(at) if at <= now => InstanceState::ShuttingDown,
            _ => InstanceState::Running,
        };
        Instance { state, ..machine.instance.clone() }
    }

    pub fn terminate(&mut self, id: &str, now: Timestamp) -> Termination {
        let Some(machine) = self.machines.get_mut(id).filter(|machine| machine.visible_at <= now) else {
            return Termination::NotFound;
        };
        let since = machine.shut_down_by(now);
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
                machine.shut_down_by(now + SPOT_NOTICE);
                (notice::EC2, notice::SPOT_WARNING, json!({"instance-id": id, "instance-action": "terminate"}))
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
                machine.shut_down_by(now);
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

    fn shut_down_by(&mut self, deadline: Timestamp) -> Timestamp {
        *self.shuts_down_at.insert(self.shuts_down_at.map_or(deadline, |at| at.min(deadline)))
    }
}
