//! A node's whole bill, part by part.

use std::iter::Sum;

/// In dollars an hour.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Bill {
    /// After overlays. It is all that commitments pay for, and that limits in dollars count.
    pub instance: f64,
    pub disks: f64,
    pub address: f64,
    pub credits: f64,
}

impl Bill {
    pub fn total(self) -> f64 {
        self.instance + self.disks + self.address + self.credits
    }
}

impl Sum for Bill {
    fn sum<I: Iterator<Item = Self>>(bills: I) -> Self {
        bills.fold(Self::default(), |sum, bill| Self {
            instance: sum.instance + bill.instance,
            disks: sum.disks + bill.disks,
            address: sum.address + bill.address,
            credits: sum.credits + bill.credits,
        })
    }
}
