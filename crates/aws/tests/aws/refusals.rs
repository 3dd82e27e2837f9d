//! How much each of EC2's refusals rules out.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use joiner_api::instance_type::SpentQuota;
use joiner_api::{CapacityType, InstanceType, Shortage};
use joiner_cloud::{Cloud, LaunchOption, LaunchRequest, Launched, Refusal};
use serde_json::json;

use crate::account::*;

use CapacityType::{OnDemand, Spot};

/// The answers to so many launches in a row, each refused with these codes. `adjust` may change the request.
async fn refused<const N: usize>(
    market: CapacityType,
    codes: &'static [&str],
    adjust: impl Fn(&mut LaunchRequest, usize),
) -> [Launched; N] {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, move |input, _| fleet_answer(input, &[], codes));
    let (cloud, mut answers) = (account.connect().await, Vec::new());
    for round in 0..N {
        let id = format!("launch-{round}").into();
        let mut request = LaunchRequest { id, capacity_type: market, ..request(&cloud, class(json!({}))) };
        adjust(&mut request, round);
        answers.push(cloud.launch(&request).await.unwrap());
        tokio::time::advance(Duration::from_secs(1)).await;
    }
    answers.try_into().unwrap()
}

fn failed(launched: &Launched) -> Option<&str> {
    match launched.refusal {
        Some(Refusal::Failed { reason, .. }) => Some(reason),
        _ => None,
    }
}

fn places(shortages: &[Shortage]) -> Vec<String> {
    let place = |it: &Shortage| [&it.instance_type, &it.zone].map(|part| part.as_deref().unwrap_or("*")).join(" ");
    shortages.iter().map(place).collect()
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_is_one_fact_about_its_group() {
    for (market, codes) in [(Spot, &["MaxSpotInstanceCountExceeded"; 6]), (OnDemand, &["VcpuLimitExceeded"; 6])] {
        let [launched] = refused(market, codes, |_, _| {}).await;
        assert_eq!(launched.quotas, [SpentQuota { capacity_type: market, group: "standard".into(), vcpus: 2 }]);
        assert!(launched.shortages.is_empty() && matches!(launched.refusal, Some(Refusal::NoCapacity(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_zero_that_fails_the_whole_call_rules_out_every_size() {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, |_, _| {
        let message = "You have requested more vCPU capacity than your current vCPU limit of 0 allows";
        http(
            400,
            format!(
                "<Response><Errors><Error><Code>VcpuLimitExceeded</Code><Message>{message}</Message></Error></Errors></Response>"
            ),
        )
    });
    let cloud = account.connect().await;
    let launched = cloud.launch(&request(&cloud, class(json!({})))).await.unwrap();
    assert_eq!(launched.quotas, [SpentQuota::of("m5.large", OnDemand, 1)]);
}

#[test]
fn quota_groups_are_ec2s() {
    let shares = |market, a, b| SpentQuota::of(a, market, 1) == SpentQuota::of(b, market, 1);
    for name in
        ["a1.large", "c7g.large", "d3.xlarge", "h1.2xlarge", "im4gn.large", "is4gen.large", "t3.micro", "z1d.large"]
    {
        assert!(shares(OnDemand, "m5.large", name), "{name}");
    }
    for name in
        ["dl1.24xlarge", "hpc7g.4xlarge", "inf2.xlarge", "trn1.2xlarge", "mac2.metal", "u-6tb1.metal", "x2gd.large"]
    {
        assert!(!shares(OnDemand, "m5.large", name) && !shares(OnDemand, "g5.xlarge", name), "{name}");
    }
    assert!(shares(Spot, "g5.xlarge", "vt1.3xlarge") && shares(Spot, "g5.xlarge", "gr6.4xlarge"));
    assert!(shares(OnDemand, "p4d.24xlarge", "p5.48xlarge") && !shares(Spot, "p4d.24xlarge", "p5.48xlarge"));
}

#[tokio::test(start_paused = true)]
async fn a_spot_price_above_the_cap_is_a_shortage() {
    let [launched] = refused(Spot, &["InsufficientInstanceCapacity", "SpotMaxPriceTooLow"], |_, _| {}).await;
    assert_eq!(places(&launched.shortages), ["m5.large us-east-1a", "m5.large us-east-1b"]);
    assert!(matches!(launched.refusal, Some(Refusal::NoCapacity(_))));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_code_rules_out_its_offering_the_second_time_and_for_that_pool_only() {
    let elsewhere = |request: &mut LaunchRequest, round: usize| request.pool = ["web", "api", "web"][round].into();
    let answers: [_; 3] = refused(OnDemand, &["Novel", "UnfulfillableCapacity"], elsewhere).await;
    assert_eq!(answers.each_ref().map(|it| places(&it.failing)), [vec![], vec![], vec!["m5.large us-east-1a"]]);
    assert!(answers.iter().all(|it| it.shortages.is_empty() && failed(it) == Some("LaunchFailed")));
}

#[tokio::test(start_paused = true)]
async fn a_fault_beside_a_shortage_belongs_to_its_offering() {
    let [launched] = refused(OnDemand, &["InsufficientInstanceCapacity", "Novel"], |_, _| {}).await;
    assert_eq!(
        [places(&launched.shortages), places(&launched.failing)],
        [["m5.large us-east-1a"], ["m5.large us-east-1b"]]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fault_of_the_request_keeps_its_reason_and_rules_out_nothing() {
    let cases: [(_, &[&str], _); 5] = [
        (OnDemand, &["UnauthorizedOperation"; 6], "Unauthorized"),
        (Spot, &["InvalidAMIID.NotFound"; 6], "AMINotFound"),
        (Spot, &["InvalidBlockDeviceMapping", "UnfulfillableCapacity"], "LaunchFailed"),
        (Spot, &["InvalidLaunchTemplateName.NotFoundException"; 6], "LaunchTemplateNotFound"),
        (Spot, &["RequestLimitExceeded"; 6], "RequestLimitExceeded"),
    ];
    for (market, codes, reason) in cases {
        let [_, _, last] = refused(market, codes, |_, _| {}).await;
        assert_eq!((failed(&last), last.failing.len(), last.shortages.len()), (Some(reason), 0, 0), "{codes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_leaves_spot_when_many_types_fail_and_none_works() {
    let many = |request: &mut LaunchRequest, _| {
        let first = request.options[0].clone();
        let named = |n| InstanceType { name: format!("m5.{n}xlarge").into(), ..(*first.instance_type).clone() };
        request.options =
            (0..12).map(|n| LaunchOption { instance_type: Arc::new(named(n)), ..first.clone() }).collect();
    };
    let [first, second] = refused(Spot, &["UnauthorizedOperation"; 12], many).await;
    assert_eq!((places(&first.failing), places(&second.failing)), (vec![], vec!["* *".to_owned()]));
    assert_eq!((second.failing[0].capacity_type, failed(&second)), (Some(Spot), Some("Unauthorized")));
}
