//! Joiner's [`Cloud`](joiner_cloud::Cloud) on the AWS SDK. It makes no call that Karpenter's IAM policy forbids.

mod api;
mod catalog;
mod class;
mod cloud;
mod cluster;
mod hash;
mod health;
mod instances;
mod launch;
mod memo;
mod queue;
mod settings;
mod tags;
mod user_data;

pub use api::Clients;
pub use cloud::{AwsCloud, ConnectError};
pub use settings::AwsSettings;
