//! What a pod asks of a node's labels and taints. Many classes ask the same, and share the work of finding out.

use std::cell::RefCell;
use std::rc::Rc;

use joiner_api::{Effect, Requirements, Taint, Toleration};
use rustc_hash::FxHashMap;

use super::reach::Reach;
use super::refusal::PoolRefusal;
use super::slot::Slot;
use super::supply::Supply;
use crate::model::HostPort;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Asks {
    pub requirements: Requirements,
    pub tolerations: Vec<Toleration>,
    pub tolerates_prefer_no_schedule: bool,
    /// A new node's daemons must leave these free.
    pub host_ports: Vec<HostPort>,
}

pub(super) struct Demand {
    pub asks: Asks,
    suited_slots: RefCell<Vec<Option<bool>>>,
    reaches: RefCell<FxHashMap<usize, Result<Rc<Reach>, PoolRefusal>>>,
}

impl Asks {
    pub fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        let waived = |taint: &Taint| self.tolerates_prefer_no_schedule && taint.effect == Effect::PreferNoSchedule;
        taints.iter().find(|taint| !waived(taint) && !taint.is_tolerated_by(&self.tolerations))
    }
}

impl Demand {
    pub fn new(asks: Asks) -> Self {
        Self { asks, suited_slots: RefCell::default(), reaches: RefCell::default() }
    }

    pub fn suits(&self, slots: &[Slot], index: usize) -> bool {
        let mut known = self.suited_slots.borrow_mut();
        known.resize(slots.len(), None);
        let slot = &slots[index];
        *known[index].get_or_insert_with(|| {
            self.asks.untolerated(&slot.taints).is_none() && self.asks.requirements.matches(&slot.labels)
        })
    }

    pub fn reach(&self, supply: &Supply) -> Result<Rc<Reach>, PoolRefusal> {
        self.reaches.borrow_mut().entry(supply.index).or_insert_with(|| Reach::new(supply, &self.asks)).clone()
    }
}
