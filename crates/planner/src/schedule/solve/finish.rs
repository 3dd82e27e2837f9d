//! Turns a solver's bins into launches, and bounds their cost.

use std::rc::Rc;

use itertools::Itertools;
use joiner_api::CapacityType;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Solver;
use crate::schedule::amounts::{self, Amounts};
use crate::schedule::bin::Bin;
use crate::schedule::launch::{Launch, Terms};
use crate::schedule::listing::Listing;
use crate::schedule::pack;

impl Solver<'_> {
    /// One for each bin, unless its terms leave it no instance type. The headroom left under each limit is shared out,
    /// so that the claims can list larger types too.
    pub fn launches(&mut self, terms: impl Fn(&Bin) -> Terms) -> Vec<Option<Launch>> {
        let mut unwritten = self.bins.iter().counts_by(|bin| bin.supply);
        let mut listings = FxHashMap::default();
        let launch = |bin: &Bin| {
            let supply = &self.world.supplies[bin.supply];
            let sharers = unwritten.get_mut(&bin.supply)?;
            let mut stock = self.state.stock(supply);
            let terms = terms(bin);
            let reaches: SmallVec<[u32; 4]> = bin.reaches.iter().map(|reach| reach.id).sorted().collect();
            let priced = terms.highest_price.map(|price| (price.to_bits(), bin.quote.rank));
            let listing = listings.entry((bin.supply, reaches, bin.quote.reservation.clone(), priced));
            let listing = listing.or_insert_with(|| Listing::new(supply, bin, terms.highest_price)).as_ref()?;
            let launch = Launch::new(self.world, bin, listing, &terms, &mut stock, *sharers);
            *sharers -= 1;
            self.state.set_stock(supply, stock);
            launch
        };
        self.bins.iter().map(launch).collect()
    }

    pub fn lower_bound(&self) -> f64 {
        let of_pool = |(supply, bins): (usize, Vec<&Bin>)| {
            let supply = &self.world.supplies[supply];
            let mut demand = Amounts::from_elem(0, self.world.axes.count());
            let jobs = || bins.iter().flat_map(|bin| &bin.entries).map(|&entry| self.world.job_of(entry));
            jobs().for_each(|job| amounts::add(&mut demand, &job.need, 1));
            let mut seen = FxHashSet::default();
            let levels = jobs().flat_map(|job| job.bare_levels());
            let demands = levels.map(|level| &level.demand).filter(|demand| seen.insert(Rc::as_ptr(demand)));
            let reaches: Vec<_> = demands.filter_map(|demand| demand.reach(supply).ok()).collect();
            pack::lower_bound(supply, reaches.iter(), &demand)
        };
        let by_pool = self.bins.iter().into_group_map_by(|bin| bin.supply);
        by_pool.into_iter().sorted_by_key(|&(supply, _)| supply).map(of_pool).sum()
    }

    pub fn capacity_type(&self, bin: &Bin) -> CapacityType {
        self.world.supplies[bin.supply].capacity_type(bin.quote.rank)
    }
}
