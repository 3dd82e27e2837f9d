//! The AWS cloud against the SDK's mocks.

#[macro_use]
mod account;
mod catalog;
mod catalog_file;
mod diagnose;
mod image_history;
mod images;
mod instances;
mod kubelet;
mod launch;
mod limits;
mod placement;
mod policy;
mod profiles;
mod queue_and_health;
mod refusals;
mod reservations;
mod selectors;
mod shadow;
mod templates;
mod user_data;
mod user_data_fuzz;
mod validation;
mod zonal_shift;
