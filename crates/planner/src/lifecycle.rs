//! A node's life, from the admission of its claim to the end of its instance.
//!
//! [`next`] reads one claim and answers with at most one write, so a life can be resumed from the cluster at any point.

mod admission;
mod batch;
mod cordon;
mod drain;
mod forwarding;
mod garbage;
mod hints;
mod options;
mod pool_status;
mod reboot;
mod repair;
mod restamp;
mod startup;
mod step;
pub mod surge;
mod termination;

pub use admission::{planned_by, usage};
pub use batch::{Admitter, Batch, Intake};
pub use drain::{Means, Removal};
pub use forwarding::Forwarding;
pub use garbage::{Disposal, Listed, lost_claims, orphans, should_be_visible};
pub use hints::{
    HOLD_AT_MOST, Hint, HintRound, awaits_siblings, hint_lifetime, hints, is_contested, is_worth_repeating, opens_last,
};
pub use options::{Availability, Choice, LaunchOptions};
pub use pool_status::{Outcomes, pool_status};
pub use reboot::RebootAnswer;
pub use repair::{Remedy, Suspect, may_repair, triage};
pub use restamp::{CLASS_STAMP, POOL_STAMP, Stamp};
pub use startup::{Machine, is_clear};
pub use step::{Amendment, Cause, Facts, Fate, Holdup, LaunchState, Next, Policy, Registration, Step, next};
pub use termination::{is_stray, next_for_stray, other_finalizers, strays};
