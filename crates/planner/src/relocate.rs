//! Where the pods of some nodes could go if those nodes were removed, and whether that would be worth it.
//!
//! The candidates that these functions are given have already passed every protection. The proposals of one answer are
//! disjoint, stay within the allowance together, and are valid both together and alone, so all can start at once.

mod bargain;
mod follow;
mod ledger;
mod proposal;
mod search;
mod simulator;
mod stay;
mod stranding;

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

pub use self::follow::recheck;
pub use self::proposal::{Destination, Proposal, Transfer};
pub use self::search::consolidate;
use self::simulator::{Simulator, Style};
pub use self::stay::Stay;
pub use self::stranding::Strandings;
use crate::model::Claim;
use crate::schedule::{Inputs, Terms};

/// How many nodes each pool's budget still allows. A pool that is absent allows none.
pub type Allowance = BTreeMap<SmolStr, usize>;

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub proposals: Vec<Proposal>,
    /// By claim, for the candidates that were tried and stay.
    pub stays: Vec<(SmolStr, Stay)>,
}

/// One proposal for each node, in the order given and at any price.
pub fn replace(inputs: Inputs, candidates: &[Arc<Claim>], allowance: &Allowance) -> Outcome {
    let simulator = Simulator::new(inputs, candidates, allowance, |_| true);
    let (mut state, mut allowance, mut outcome) = (simulator.base.clone(), allowance.clone(), Outcome::default());
    for candidate in &simulator.candidates {
        let Some(allowed) = allowance.get_mut(&candidate.claim.pool).filter(|allowed| **allowed > 0) else { continue };
        let attempt = simulator.solve(&state, &[candidate], Style::default()).and_then(|mut solver| {
            let proposal = simulator.propose(&[candidate], &mut solver, |_| Terms::default())?;
            simulator.holds_alone(&[candidate], &proposal, !outcome.proposals.is_empty())?;
            Ok((proposal, solver.state))
        });
        match attempt {
            Ok((proposal, after)) => {
                simulator.advance(&mut state, after);
                outcome.proposals.push(proposal);
                *allowed -= 1;
            }
            Err(stay) => outcome.stays.push((candidate.claim.name.clone(), stay)),
        }
    }
    outcome
}
