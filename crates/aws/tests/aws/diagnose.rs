use aws_sdk_ec2::Client as Ec2;
use aws_sdk_iam::Client as Iam;
use joiner_aws::{Finding, Probe, diagnose_with};

use crate::account::*;

/// Only instance health is refused.
async fn probes(region: &'static str) -> Vec<Probe> {
    let mut account = Account { region, ..Account::new() };
    serve!(account, Ec2::describe_instance_status, |_, _| ec2_error(403, "UnauthorizedOperation"));
    serve!(account, Ec2::describe_subnets, |_, _| ec2_error(412, "DryRunOperation"));
    let absent = "<ErrorResponse><Error><Code>NoSuchEntity</Code></Error></ErrorResponse>";
    serve!(account, Iam::get_instance_profile, move |_, _| http(404, absent));
    let none = "<ListInstanceProfilesResponse><ListInstanceProfilesResult><InstanceProfiles></InstanceProfiles>\
                </ListInstanceProfilesResult></ListInstanceProfilesResponse>";
    serve!(account, Iam::list_instance_profiles, move |_, _| http(200, none));
    diagnose_with(account.clients(), "shop", None, false).await
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_or_an_absent_object_proves_a_permission_and_a_refusal_is_named() {
    let mut faults = probes("us-east-1").await;
    faults.retain(|probe| probe.finding != Finding::Allowed);
    assert_eq!(faults, [Probe { action: "ec2:DescribeInstanceStatus", finding: Finding::Denied("no".into()) }]);
}

#[tokio::test(start_paused = true)]
async fn the_pricing_api_is_tried_only_where_the_controller_would_ask_it() {
    for (region, expected) in [("us-east-1", true), ("cn-north-1", true), ("us-gov-west-1", false)] {
        let is_tried = probes(region).await.iter().any(|probe| probe.action == "pricing:GetProducts");
        assert_eq!(is_tried, expected, "{region}");
    }
}
