//! Chooses among pools of equal weight, by price.

use super::{QueuedPod, Solver};
use crate::schedule::problem::{CompiledPool, Level, millionths};
use crate::schedule::rules::amounts;

/// Whether nothing but price could put one before the other.
pub(super) fn are(one: &CompiledPool, other: &CompiledPool) -> bool {
    let is_failing =
        |pool: &CompiledPool| pool.inputs.catalog.is_failing(pool.inputs.cluster, &pool.model.name, pool.inputs.now);
    one.model.weight == other.model.weight && is_failing(one) == is_failing(other)
}

impl<'w> Solver<'w> {
    /// The pools that suit the level, heaviest first, and then by what so many pods like this one would cost there.
    pub(super) fn pools_by_price(&self, entry: usize, level: &'w Level, pods: usize) -> Vec<&'w CompiledPool<'w>> {
        let mut pools: Vec<_> = self.problem.pools_for(level).collect();
        for peers in pools.chunk_by_mut(|a, b| are(a, b)).filter(|peers| peers.len() > 1) {
            peers.sort_by_cached_key(|pool| self.price_in(pool, entry, level, pods).unwrap_or(i64::MAX));
        }
        pools
    }

    fn price_in(&self, pool: &CompiledPool, entry: usize, level: &Level, pods: usize) -> Option<i64> {
        let class = self.problem.class_of(entry);
        let (offer_set, remaining) = (self.offer_set(pool, class, level).ok()?, self.state.remaining(pool));
        let on_a_host = level.rules.host.tightest().map_or(u32::MAX, |(_, most)| most);
        let mut least = None::<f64>;
        for (_, offer) in pool.holding(&offer_set.offers, &class.need, &remaining) {
            // They come cheapest first.
            if least.is_some_and(|least| least <= offer.price) {
                break;
            }
            let each = amounts::copies(&class.need, pool.sizes().room(offer.kind)).min(on_a_host).max(1);
            let price = offer.price * pods.div_ceil(each as usize) as f64;
            least = Some(least.map_or(price, |least| least.min(price)));
        }
        least.map(millionths)
    }

    /// Whether the pool could still buy a node for the pod.
    pub(super) fn has_offer(&self, pool: &CompiledPool, queued: &QueuedPod) -> bool {
        let (need, remaining) = (&self.problem.class_of(queued.entry).need, self.state.remaining(pool));
        let offer_set = self.offer_set_in(pool, queued.first_pool, queued);
        offer_set.is_some_and(|offer_set| pool.cheapest_alone(&offer_set.offers, need, &remaining).is_some())
    }
}
