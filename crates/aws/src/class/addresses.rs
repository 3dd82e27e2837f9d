//! Free addresses by subnet. EC2's counts lag behind launches, so a burst would otherwise all land in one subnet.

use std::cmp::Reverse;

use dashmap::DashMap;
use itertools::Itertools;
use joiner_api::ec2_node_class::Subnet;

#[derive(Default)]
pub(crate) struct Addresses(DashMap<String, Count>);

#[derive(Default)]
struct Count {
    /// EC2's last figure, less what was launched since. `None` until there is one.
    free: Option<i64>,
    /// What launches in flight would take if EC2 chose this subnet.
    held: i64,
}

/// Gives its addresses back when dropped.
pub(crate) struct Hold<'a> {
    addresses: &'a Addresses,
    amounts: Vec<(String, i64)>,
}

impl Addresses {
    pub fn set(&self, subnet: &str, free: i64) {
        self.0.entry(subnet.into()).or_default().free = Some(free);
    }

    pub fn spend(&self, subnet: &str, amount: i64) {
        if let Some(mut count) = self.0.get_mut(subnet) {
            // Only EC2's refusal shows that a subnet is full; what was spent is a guess.
            count.free = count.free.map(|free| free.saturating_sub(amount).max(free.min(1)));
        }
    }

    pub fn is_full(&self, subnet: &str) -> bool {
        self.0.get(subnet).is_some_and(|count| count.free == Some(0))
    }

    /// Ties keep their order.
    pub fn roomiest_first(&self, subnets: &[Subnet]) -> Vec<Subnet> {
        let room = |subnet: &Subnet| self.0.get(&subnet.id).map_or(0, |count| count.free.unwrap_or(0) - count.held);
        subnets
            .iter()
            .cloned()
            .sorted_by_cached_key(|subnet| (self.is_full(&subnet.id), Reverse(room(subnet))))
            .collect()
    }

    /// Holds the least of the demands on each subnet.
    pub fn hold(&self, demands: impl Iterator<Item = (String, i64)>) -> Hold<'_> {
        let amounts = demands.into_grouping_map().min().into_iter().collect_vec();
        for (subnet, amount) in &amounts {
            self.0.entry(subnet.clone()).or_default().held += amount;
        }
        Hold { addresses: self, amounts }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        for (subnet, amount) in self.amounts.drain(..) {
            self.addresses.0.entry(subnet).or_default().held -= amount;
        }
    }
}
