//! The AWS cloud against the SDK's mocks.

#[macro_use]
mod account;
mod catalog;
mod images;
mod instances;
mod launch;
mod limits;
mod policy;
mod profiles;
mod queue_and_health;
mod selectors;
mod templates;
mod user_data;
mod validation;
