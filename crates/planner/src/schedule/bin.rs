//! A node that a plan is about to buy.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::amounts::{self, Amounts};
use super::quote::{Quote, Stock, Variety};
use super::reach::{self, Reach};
use super::supply::Supply;
use super::tally::Tally;

#[derive(Clone)]
pub(crate) struct Bin {
    pub(super) supply: usize,
    pub entries: Vec<usize>,
    /// Of its pods, each once.
    pub(super) reaches: SmallVec<[Rc<Reach>; 3]>,
    pub(super) load: Amounts,
    pub(super) host: Tally,
    pub(super) variety: Variety,
    pub quote: Quote,
    /// The commitment that it is bought to fill.
    pub(super) commitment: Option<usize>,
}

/// The offers that all the reaches share, unless their pods need different labels.
pub(super) fn shared_offers<'r>(reaches: impl IntoIterator<Item = &'r Reach>) -> Option<FixedBitSet> {
    let mut reaches = reaches.into_iter();
    let first = reaches.next()?;
    let (mut offers, mut choices) = (first.offers.clone(), first.choices.clone());
    for reach in reaches {
        offers.intersect_with(&reach.offers);
        reach::agree(&mut choices, &reach.choices).then_some(())?;
    }
    Some(offers)
}

impl Bin {
    pub(super) fn new(supply: &Supply, quote: Quote, variety: Variety) -> Self {
        let load = Amounts::from_elem(0, supply.axes.count());
        let (entries, reaches, host) = Default::default();
        Self { supply: supply.index, entries, reaches, load, host, variety, quote, commitment: None }
    }

    /// What the node would cost with one more pod. `stock` is as it stands with the node already bought.
    pub(super) fn quote_with(&self, supply: &Supply, reach: &Reach, need: &[i64], stock: &Stock) -> Option<Quote> {
        let offers = shared_offers(self.reaches.iter().map(Rc::as_ref).chain([reach]))?;
        let (mut load, mut stock) = (self.load.clone(), stock.clone());
        amounts::add(&mut load, need, 1);
        stock.refund(&self.quote);
        supply.quote(&offers, &load, &self.variety, &stock)
    }

    pub(super) fn add(&mut self, entry: usize, reach: &Rc<Reach>, need: &[i64], host: &Tally) {
        self.entries.push(entry);
        if self.reaches.iter().all(|known| known.id != reach.id) {
            self.reaches.push(reach.clone());
        }
        amounts::add(&mut self.load, need, 1);
        self.host.add(host, 1);
    }
}
