//! The AWS account in LocalStack, as the tests see and change it.

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region};
use aws_sdk_ec2::config::Credentials;
use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName, Tag};
use aws_sdk_sqs::types::QueueAttributeName;
use joiner_api::labels;
use serde_json::{Value, json};

/// Of the cluster, its queue and its nodes' role, and the value of its discovery tag.
pub const NAME: &str = "e2e";
pub const REGION: &str = "us-east-1";
/// Two x86 images that every LocalStack has. It has no EKS images, and loses the architecture of one that is added.
pub const IMAGES: [&str; 2] = ["ami-1e749f67", "ami-785db401"];

#[derive(Clone)]
pub struct Account {
    pub ec2: aws_sdk_ec2::Client,
    sqs: aws_sdk_sqs::Client,
    queue: String,
}

impl Account {
    /// Makes what a cluster needs, unless it is there already.
    pub async fn prepare(endpoint: &str) -> Result<Self> {
        let keys = Credentials::new("dummy", "dummy", None, None, "test");
        let loader = aws_config::defaults(BehaviorVersion::latest()).empty_test_environment();
        let config = loader.endpoint_url(endpoint).region(Region::new(REGION)).credentials_provider(keys).load().await;
        let (ec2, sqs) = (aws_sdk_ec2::Client::new(&config), aws_sdk_sqs::Client::new(&config));

        let subnets = ec2.describe_subnets().send().await?.subnets.into_iter().flatten().take(3);
        let groups = ec2.describe_security_groups().send().await?.security_groups.into_iter().flatten().take(1);
        let ids = subnets.filter_map(|subnet| subnet.subnet_id).chain(groups.filter_map(|group| group.group_id));
        let discovery = Tag::builder().key("karpenter.sh/discovery").value(NAME).build();
        ec2.create_tags().set_resources(Some(ids.collect())).tags(discovery).send().await?;

        let iam = aws_sdk_iam::Client::new(&config);
        if iam.get_role().role_name(NAME).send().await.is_err() {
            let trust =
                json!({"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"});
            let policy = json!({"Version": "2012-10-17", "Statement": [trust]});
            iam.create_role().role_name(NAME).assume_role_policy_document(policy.to_string()).send().await?;
        }
        let queue = sqs.create_queue().queue_name(NAME).send().await?.queue_url.context("the queue has no URL")?;
        Ok(Self { ec2, sqs, queue })
    }

    /// Every instance that was ever launched for the pool.
    pub async fn instances(&self, pool: &str) -> Result<Vec<Instance>> {
        let filter = Filter::builder().name(format!("tag:{}", labels::NODE_POOL)).values(pool).build();
        let reservations = self.ec2.describe_instances().filters(filter).send().await?.reservations;
        Ok(reservations.into_iter().flatten().flat_map(|it| it.instances.unwrap_or_default()).collect())
    }

    pub async fn running(&self, pool: &str) -> Result<Vec<Instance>> {
        let is_running = |it: &Instance| it.state().and_then(|state| state.name()) == Some(&InstanceStateName::Running);
        Ok(self.instances(pool).await?.into_iter().filter(is_running).collect())
    }

    pub async fn send(&self, body: impl ToString) -> Result<()> {
        self.sqs.send_message().queue_url(&self.queue).message_body(body.to_string()).send().await?;
        Ok(())
    }

    /// Whether no message waits, and none has been received without being deleted.
    pub async fn is_queue_empty(&self) -> Result<bool> {
        let request = (self.sqs.get_queue_attributes().queue_url(&self.queue))
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessages)
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessagesNotVisible);
        let counts = request.send().await?.attributes.context("the queue has no attributes")?;
        Ok(counts.values().all(|count| count == "0"))
    }
}

pub fn id(instance: &Instance) -> &str {
    instance.instance_id().unwrap_or_default()
}

pub fn tag<'a>(instance: &'a Instance, key: &str) -> Option<&'a str> {
    instance.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

/// As EventBridge delivers it.
pub fn spot_warning(instance: &Instance) -> Value {
    json!({
        "version": "0",
        "source": "aws.ec2",
        "detail-type": "EC2 Spot Instance Interruption Warning",
        "region": REGION,
        "detail": {"instance-id": id(instance), "instance-action": "terminate"},
    })
}
