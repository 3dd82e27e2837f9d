//! Joiner's [`Cloud`](joiner_cloud::Cloud) on the AWS SDK. It makes no call that Karpenter's IAM policy forbids.

mod api;
mod catalog;
mod class;
mod cloud;
mod cluster;
mod connect;
mod diagnose;
mod hash;
mod health;
mod instances;
mod launch;
mod memo;
mod queue;
mod settings;
mod shadow;
mod tags;
mod user_data;
mod validation;
mod vet;
mod zonal_shift;

pub use api::{CaBundleError, Clients};
pub use catalog::{SaveError, save_catalog, save_catalog_with};
pub use cloud::AwsCloud;
pub use connect::ConnectError;
pub use diagnose::{Finding, Probe, diagnose, diagnose_with};
pub use settings::AwsSettings;
pub use shadow::ReadOnlyAws;
pub use vet::vet;
