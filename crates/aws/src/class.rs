//! Resolves what a node class selects. Classes that select alike share one lookup.

mod addresses;
mod aliases;
mod images;
mod network;
mod placement;
mod profiles;
mod query;
mod reservations;

use joiner_cloud::LookupError;

pub(crate) use addresses::Addresses;
pub(crate) use images::Images;
pub(crate) use network::Network;
pub(crate) use placement::PlacementGroups;
pub(crate) use profiles::Profiles;
pub(crate) use reservations::Reservations;

pub(crate) fn invalid(reason: &'static str, message: impl Into<String>) -> LookupError {
    LookupError::Invalid { reason, message: message.into() }
}

/// Fails with `reason` when the selector `field` found nothing.
fn non_empty<T>(found: Vec<T>, reason: &'static str, field: &str) -> Result<Vec<T>, LookupError> {
    if found.is_empty() { Err(invalid(reason, format!("nothing matches spec.{field}"))) } else { Ok(found) }
}
