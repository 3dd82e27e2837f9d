//! Which nodes may leave of their own accord, when, and how a removal that has begun goes on.
//!
//! Each [`Reason`] is described once, by its [`Method`].
//! [`propose`] is the way in: it picks the candidates, keeps to the budgets and asks the solver where their pods go.
//! Each proposal becomes a [`Command`](crate::model::Command), which [`verify`] admits and [`next_step`] sees through.

pub mod budget;
mod candidate;
mod command;
pub mod drift;
mod local;
mod method;
mod outlook;
mod propose;
mod protection;
mod repair;
pub mod replicas;
pub mod roll;
mod steer;
mod terminate_first;
pub mod timers;
mod together;
mod turn;

pub(crate) use candidate::is_of_age;
pub use candidate::{Blocker, Screen, is_empty, is_subject};
pub use command::{COMMAND_TIMEOUT, Cancel, Step, Stray, is_marked, members, next_step, strays, verify};
pub(crate) use local::LocalVolumes;
pub use method::{Method, Motive, Strategy};
pub use outlook::{DriftNote, Hindrance, Leaving, Outlook, Prospect, outlook, outlooks, prospects};
pub use propose::{Evaluation, Why, propose, propose_for_pool};
pub(crate) use protection::{bare_pods, protectors};
pub(crate) use repair::breaker;
pub use repair::may_reboot;
pub use steer::{Steering, steer, unsteer};
pub use turn::{Queued, has_turn};

pub use crate::model::Reason;
