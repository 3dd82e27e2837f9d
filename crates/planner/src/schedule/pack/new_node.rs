//! A node that a plan is about to buy.

use std::rc::Rc;

use smallvec::SmallVec;

use crate::schedule::problem::{CompiledPool, Flexibility, OfferSet, Purchase, Remaining, shared_offers};
use crate::schedule::rules::{Amounts, HostCounts, amounts};

#[derive(Clone)]
pub(crate) struct NewNode {
    pub(crate) pool: usize,
    pub entries: Vec<usize>,
    /// Of its pods, each once.
    pub(crate) offer_sets: SmallVec<[Rc<OfferSet>; 3]>,
    pub(crate) load: Amounts,
    pub(crate) host: HostCounts,
    pub(crate) flexibility: Flexibility,
    pub purchase: Purchase,
    /// The commitment that it is bought to fill.
    pub(crate) commitment: Option<usize>,
}

impl NewNode {
    pub(crate) fn new(pool: &CompiledPool, purchase: Purchase, flexibility: Flexibility) -> Self {
        let load = Amounts::from_elem(0, pool.axes.count());
        let (entries, offer_sets, host) = Default::default();
        Self { pool: pool.index, entries, offer_sets, load, host, flexibility, purchase, commitment: None }
    }

    /// What the node would cost with one more pod. `remaining` is as it stands with the node already bought.
    pub(crate) fn cheapest_with(
        &self,
        pool: &CompiledPool,
        offer_set: &OfferSet,
        need: &[i64],
        remaining: &Remaining,
    ) -> Option<Purchase> {
        let offers = shared_offers(self.offer_sets.iter().map(Rc::as_ref).chain([offer_set]))?;
        let (mut load, mut remaining) = (self.load.clone(), remaining.clone());
        amounts::add(&mut load, need, 1);
        remaining.refund(&self.purchase);
        pool.cheapest(&offers, &load, &self.flexibility, &remaining)
    }

    pub(crate) fn add(&mut self, entry: usize, offer_set: &Rc<OfferSet>, need: &[i64], host: &HostCounts) {
        self.entries.push(entry);
        if self.offer_sets.iter().all(|known| known.id != offer_set.id) {
            self.offer_sets.push(offer_set.clone());
        }
        amounts::add(&mut self.load, need, 1);
        self.host.add(host, 1);
    }
}
