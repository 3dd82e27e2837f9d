//! The limits that pools share. A plan has one headroom for each, whichever pool draws on it.

use smol_str::SmolStr;

use crate::limits::{self, Breach, Cap};
use crate::model::Claim;
use crate::schedule::Inputs;

/// Empty when there are none.
#[derive(Default)]
pub(crate) struct SharedLimits {
    caps: Vec<Cap>,
    /// Each resource of each cap.
    lines: Vec<(usize, SmolStr)>,
}

impl SharedLimits {
    /// Answers with the lines that bind the pool.
    pub fn enrol(&mut self, inputs: Inputs, pool: &str) -> Vec<usize> {
        let mut lines = Vec::new();
        for cap in limits::caps_of(inputs.cluster, pool) {
            let index = self.caps.iter().position(|known| known.scope == cap.scope).unwrap_or_else(|| {
                self.lines.extend(cap.max.iter().map(|(resource, _)| (self.caps.len(), resource.clone())));
                self.caps.push(cap);
                self.caps.len() - 1
            });
            lines.extend((0..self.lines.len()).filter(|&line| self.lines[line].0 == index));
        }
        lines
    }

    pub fn limit(&self, line: usize) -> (SmolStr, i64) {
        let (cap, resource) = &self.lines[line];
        (resource.clone(), self.caps[*cap].max.get(resource))
    }

    pub fn breach(&self, line: usize) -> Breach {
        let (cap, resource) = &self.lines[line];
        self.caps[*cap].breach(resource)
    }

    /// By line. It is negative where a limit has been passed.
    pub fn headroom(&self, inputs: Inputs) -> Vec<i64> {
        let left: Vec<_> = self.caps.iter().map(|cap| cap.headroom(inputs.cluster, inputs.catalog)).collect();
        self.lines.iter().map(|(cap, resource)| left[*cap].get(resource)).collect()
    }

    /// Gives back what a node that is removed took.
    pub fn credit(&self, inputs: Inputs, claim: &Claim, headroom: &mut [i64]) {
        for (index, cap) in self.caps.iter().enumerate().filter(|(_, cap)| cap.covers(inputs.cluster, &claim.pool)) {
            let charge = cap.charge_of(inputs.catalog, claim);
            for ((_, resource), left) in self.lines.iter().zip(&mut *headroom).filter(|((own, _), _)| *own == index) {
                *left = left.saturating_add(charge.get(resource));
            }
        }
    }
}

/// A price, as a limit in dollars counts it.
pub(crate) fn millionths(dollars: f64) -> i64 {
    (dollars * 1e6).round() as i64
}
