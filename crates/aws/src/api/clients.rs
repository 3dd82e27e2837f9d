//! The SDK's clients, with timeouts and retries that suit a controller.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};

use super::trust::{self, CaBundleError};

#[derive(Debug, Clone)]
pub struct Clients {
    pub region: String,
    pub arc: aws_sdk_arczonalshift::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub iam: aws_sdk_iam::Client,
    pub pricing: aws_sdk_pricing::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub ssm: aws_sdk_ssm::Client,
}

impl Clients {
    /// Takes the region, the credentials and any endpoint from the SDK's usual sources. `None` without a region.
    pub(crate) async fn from_environment() -> Result<Option<Self>, CaBundleError> {
        Self::for_region(None, None).await
    }

    /// `pricing_profile` names other credentials for the Pricing API, which lists GovCloud but does not run there.
    pub(crate) async fn for_region(
        region: Option<&str>,
        pricing_profile: Option<&str>,
    ) -> Result<Option<Self>, CaBundleError> {
        let chosen = region.into_iter().fold(loader()?, |loader, name| loader.region(Region::new(name.to_owned())));
        let Some(mut clients) = Self::new(&chosen.load().await) else { return Ok(None) };
        if let Some(profile) = pricing_profile {
            let region = Region::new(pricing_region(&clients.region));
            clients.pricing =
                aws_sdk_pricing::Client::new(&loader()?.profile_name(profile).region(region).load().await);
        }
        Ok(Some(clients))
    }

    fn new(config: &SdkConfig) -> Option<Self> {
        let region = config.region()?.to_string();
        let pricing = aws_sdk_pricing::config::Builder::from(config).region(Region::new(pricing_region(&region)));
        Some(Self {
            region,
            arc: aws_sdk_arczonalshift::Client::new(config),
            ec2: aws_sdk_ec2::Client::new(config),
            eks: aws_sdk_eks::Client::new(config),
            iam: aws_sdk_iam::Client::new(config),
            pricing: aws_sdk_pricing::Client::from_conf(pricing.build()),
            sqs: aws_sdk_sqs::Client::new(config),
            ssm: aws_sdk_ssm::Client::new(config),
        })
    }

    /// Whether the region's own credentials can ask the Pricing API. Only the commercial and Chinese partitions can.
    pub(crate) fn has_pricing_api(&self) -> bool {
        !["us-gov-", "eusc-"].iter().any(|prefix| self.region.starts_with(prefix)) && !self.region.contains("-iso")
    }
}

/// Its HTTP client also fetches the credentials, from STS for example.
fn loader() -> Result<ConfigLoader, CaBundleError> {
    let retries = RetryConfig::standard()
        .with_max_attempts(5)
        .with_initial_backoff(Duration::from_millis(500))
        .with_max_backoff(Duration::from_secs(5));
    // An attempt must outlast SQS's 20 second poll, and a fleet of some hundred instances.
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(5))
        .operation_attempt_timeout(Duration::from_secs(60))
        .operation_timeout(Duration::from_secs(120))
        .build();
    let loader = aws_config::defaults(BehaviorVersion::latest()).retry_config(retries).timeout_config(timeouts);
    Ok(trust::http_client()?.into_iter().fold(loader, ConfigLoader::http_client))
}

/// The Pricing API runs in a few regions only, and each of them knows its whole partition.
fn pricing_region(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("ap") => "ap-south-1",
        Some("eu") => "eu-central-1",
        Some("cn") => "cn-northwest-1",
        _ => "us-east-1",
    }
}
