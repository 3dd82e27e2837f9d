//! What a pod asks of a node's labels and taints. Many classes ask the same, and share the work of finding out.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use joiner_api::{Effect, Requirements, Taint, Toleration, labels};
use rustc_hash::FxHashMap;

use super::reach::{self, Reach};
use super::refusal::PoolRefusal;
use super::supply::Supply;
use super::world::World;
use crate::model::HostPort;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Asks {
    pub requirements: Requirements,
    pub tolerations: Vec<Toleration>,
    pub tolerates_prefer_no_schedule: bool,
    /// Those of the DaemonSet that it must run beside.
    pub daemon_tolerations: Option<Vec<Toleration>>,
    /// A new node's daemons must leave these free.
    pub host_ports: Vec<HostPort>,
}

pub(super) struct Demand {
    pub asks: Asks,
    suited_slots: OnceCell<Vec<usize>>,
    suited_supplies: OnceCell<Vec<usize>>,
    reaches: RefCell<FxHashMap<usize, Result<Rc<Reach>, PoolRefusal>>>,
}

impl Asks {
    pub fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        let waived = |taint: &Taint| self.tolerates_prefer_no_schedule && taint.effect == Effect::PreferNoSchedule;
        let bars_daemon = |taint: &Taint| {
            taint.effect != Effect::PreferNoSchedule
                && self.daemon_tolerations.as_ref().is_some_and(|own| !taint.is_tolerated_by(own))
        };
        taints.iter().find(|taint| bars_daemon(taint) || (!waived(taint) && !taint.is_tolerated_by(&self.tolerations)))
    }
}

impl Demand {
    pub fn new(asks: Asks) -> Self {
        Self { asks, suited_slots: OnceCell::new(), suited_supplies: OnceCell::new(), reaches: RefCell::default() }
    }

    /// The slots whose labels and taints suit it, in order.
    pub fn slots(&self, world: &World) -> &[usize] {
        self.suited_slots.get_or_init(|| {
            let mut slots = world.slots_matching(&self.asks.requirements);
            slots.retain(|&slot| self.asks.untolerated(&world.slots[slot].taints).is_none());
            slots
        })
    }

    pub fn suits(&self, world: &World, slot: usize) -> bool {
        self.slots(world).binary_search(&slot).is_ok()
    }

    /// The pools whose own labels and taints suit it, in order.
    pub fn supplies(&self, world: &World) -> &[usize] {
        let suits = |supply: &&Supply| {
            let pool = supply.pool;
            let named = self.asks.requirements.allows(labels::NODE_POOL, Some(&pool.name));
            named
                && self.asks.untolerated(&pool.object.spec.template.spec.taints).is_none()
                && reach::check_own_labels(pool, supply.market, &self.asks.requirements).is_ok()
        };
        self.suited_supplies.get_or_init(|| world.supplies.iter().filter(suits).map(|supply| supply.index).collect())
    }

    pub fn reach(&self, supply: &Supply) -> Result<Rc<Reach>, PoolRefusal> {
        self.reaches.borrow_mut().entry(supply.index).or_insert_with(|| Reach::new(supply, &self.asks)).clone()
    }
}
