//! Tries each call that the controller reads with, for `joiner doctor`. Nothing is changed, and no notice is taken.

use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use joiner_cloud::CloudError;
use tokio::time::timeout;

use crate::api::{Api, codes};
use crate::{Clients, ConnectError, connect};

const PATIENCE: Duration = Duration::from_secs(10);
const ABSENCES: [&str; 3] = ["NonExistentQueue", "QueueDoesNotExist", "ResourceNotFound"];
/// AWS got as far as looking for the object, or would have, so the call is allowed.
const PASSES: [&str; 3] = ["DryRunOperation", "ParameterNotFound", "NoSuchEntity"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    /// As a policy names it, such as `ec2:DescribeSubnets`.
    pub action: &'static str,
    pub finding: Finding,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finding {
    Allowed,
    Denied(String),
    /// The cluster or the queue.
    Missing(String),
    /// No credentials, bad ones, or no route.
    NoAnswer(String),
}

impl Finding {
    fn new(outcome: Result<(), CloudError>) -> Self {
        let Err(CloudError { code, message, .. }) = outcome else { return Self::Allowed };
        let is = |codes: [&str; 3]| codes.iter().any(|part| code.contains(part));
        match () {
            () if is(PASSES) => Self::Allowed,
            () if codes::is_denial(&code) => Self::Denied(message),
            () if is(ABSENCES) => Self::Missing(message),
            () if message.contains("credential provider") => Self::NoAnswer("no credentials were found".into()),
            () => Self::NoAnswer(format!("{code}: {}", message.chars().take(160).collect::<String>())),
        }
    }

    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Allowed => None,
            Self::Denied(why) | Self::Missing(why) | Self::NoAnswer(why) => Some(why),
        }
    }
}

/// With the credentials that the AWS CLI would find.
pub async fn diagnose(cluster: &str, queue: Option<&str>, isolated_vpc: bool) -> Result<Vec<Probe>, ConnectError> {
    let clients = connect::clients().await?;
    Ok(diagnose_with(clients, cluster, queue, isolated_vpc).await)
}

pub async fn diagnose_with(clients: Clients, cluster: &str, queue: Option<&str>, isolated_vpc: bool) -> Vec<Probe> {
    let api = Api::new(clients);
    let Clients { ec2, eks, iam, pricing, sqs, ssm, .. } = &api.clients;
    macro_rules! probe {
        ($action:literal, $request:expr) => {
            ($action, api.call($action, $request.send()).map(|outcome| outcome.map(drop)).boxed_local())
        };
    }
    let mut calls = vec![
        probe!("ec2:DescribeImages", ec2.describe_images().owners("self").dry_run(true)),
        probe!("ec2:DescribeInstanceStatus", ec2.describe_instance_status().dry_run(true)),
        probe!("ec2:DescribeInstanceTypeOfferings", ec2.describe_instance_type_offerings().dry_run(true)),
        probe!("ec2:DescribeInstanceTypes", ec2.describe_instance_types().dry_run(true)),
        probe!("ec2:DescribeInstances", ec2.describe_instances().dry_run(true)),
        probe!("ec2:DescribeLaunchTemplates", ec2.describe_launch_templates().dry_run(true)),
        probe!("ec2:DescribeSecurityGroups", ec2.describe_security_groups().dry_run(true)),
        probe!("ec2:DescribeSpotPriceHistory", ec2.describe_spot_price_history().dry_run(true)),
        probe!("ec2:DescribeSubnets", ec2.describe_subnets().dry_run(true)),
        probe!("eks:DescribeCluster", eks.describe_cluster().name(cluster)),
        probe!(
            "ssm:GetParameter",
            ssm.get_parameter().name("/aws/service/bottlerocket/aws-k8s-1.33/x86_64/latest/image_id")
        ),
    ];
    if !isolated_vpc {
        calls.push(probe!("iam:ListInstanceProfiles", iam.list_instance_profiles().max_items(1)));
        calls.push(probe!("iam:GetInstanceProfile", iam.get_instance_profile().instance_profile_name("joiner-doctor")));
    }
    if !isolated_vpc && api.clients.has_pricing_api() {
        calls.push(probe!("pricing:GetProducts", pricing.get_products().service_code("AmazonEC2").max_results(1)));
    }
    calls.extend(queue.map(|name| probe!("sqs:GetQueueUrl", sqs.get_queue_url().queue_name(name))));
    let late = || Finding::NoAnswer(format!("no answer in {} s", PATIENCE.as_secs()));
    let probes = calls.into_iter().map(async |(action, call)| Probe {
        action,
        finding: timeout(PATIENCE, call).await.map_or_else(|_| late(), Finding::new),
    });
    join_all(probes).await
}
