//! What the actors that remove a pool's nodes of their own accord have in common.
//!
//! Drift and Consolidation each run a [`round`] when their pool changes: they ask Budget for room, the planner for
//! proposals, and Budget again for permits. [`Commands`] then sees each proposal through.

mod commands;
mod marks;
pub(crate) mod report;
pub(crate) mod round;
mod runner;

pub(crate) use self::commands::Commands;
pub(crate) use self::round::Searcher;
