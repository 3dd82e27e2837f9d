//! Stops every call but reads and dry runs inside the SDK, before it is signed or sent.

use aws_sdk_ec2::config::interceptors::BeforeSerializationInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use aws_sdk_ec2::operation::create_fleet::CreateFleetInput;
use aws_sdk_ec2::operation::create_launch_template::CreateLaunchTemplateInput;
use aws_sdk_ec2::operation::run_instances::RunInstancesInput;
use aws_smithy_runtime_api::client::orchestrator::Metadata;

use crate::Clients;

const READS: [&str; 3] = ["Describe", "Get", "List"];

#[derive(Debug)]
struct Guard {
    allows_reads: bool,
}

pub fn read_only(clients: Clients) -> Clients {
    macro_rules! guarded {
        ($sdk:ident, $client:ident, $allows_reads:literal) => {{
            let config = clients.$client.config().to_builder().interceptor(Guard { allows_reads: $allows_reads });
            $sdk::Client::from_conf(config.build())
        }};
    }
    // No `..`, so that a client for a further service does not compile until it is guarded too.
    Clients {
        arc: guarded!(aws_sdk_arczonalshift, arc, true),
        ec2: guarded!(aws_sdk_ec2, ec2, true),
        eks: guarded!(aws_sdk_eks, eks, true),
        iam: guarded!(aws_sdk_iam, iam, true),
        pricing: guarded!(aws_sdk_pricing, pricing, true),
        // A message that is read is hidden from Karpenter.
        sqs: guarded!(aws_sdk_sqs, sqs, false),
        ssm: guarded!(aws_sdk_ssm, ssm, true),
        region: clients.region,
    }
}

impl Intercept for Guard {
    fn name(&self) -> &'static str {
        "shadow mode"
    }

    fn read_before_serialization(
        &self,
        context: &BeforeSerializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let (action, input) = (config.load::<Metadata>().map_or("", Metadata::name), context.input());
        let dry_run = (input.downcast_ref().and_then(CreateFleetInput::dry_run))
            .or_else(|| input.downcast_ref().and_then(CreateLaunchTemplateInput::dry_run))
            .or_else(|| input.downcast_ref().and_then(RunInstancesInput::dry_run));
        if dry_run == Some(true) || (self.allows_reads && READS.iter().any(|verb| action.starts_with(verb))) {
            return Ok(());
        }
        tracing::error!(action, "refused a call to AWS in shadow mode");
        Err(format!("shadow mode does not call {action}").into())
    }
}
