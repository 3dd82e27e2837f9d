//! What a node adds to the bill beyond its instance.

/// In dollars an hour. No overlay or commitment changes them.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Extras {
    pub disks: f64,
    /// Paid only through an offering that [is public](super::Offering::public).
    pub address: f64,
    pub credits: Credits,
}

/// What a burstable type charges for CPU. Pods are taken to use what they request.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Credits {
    /// The millicores that pods may request for nothing. Negative where the node's own use passes the baseline.
    pub baseline: i64,
    /// For each core above that. Zero for a type that does not burst.
    pub rate: f64,
}

impl Credits {
    pub fn cost(self, millicores: i64) -> f64 {
        millicores.saturating_sub(self.baseline).max(0) as f64 * self.rate / 1000.0
    }

    /// For the pods that come on top of this many millicores.
    pub fn after(self, millicores: i64) -> Self {
        Self { baseline: self.baseline.saturating_sub(millicores), ..self }
    }
}
