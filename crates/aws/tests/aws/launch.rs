use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_ec2::operation::create_fleet::CreateFleetInput;
use joiner_api::ec2_node_class::Subnet;
use joiner_api::{CapacityType, Shortage};
use joiner_cloud::{Cloud, LaunchError, LaunchRequest, Launched, Refusal};
use serde_json::json;

use crate::account::*;

const SOLD_OUT: &str = "InsufficientInstanceCapacity";

async fn launch(account: &Account, count: u32) -> Result<Launched, LaunchError> {
    let cloud = account.connect().await;
    cloud.launch(&LaunchRequest { count, ..request(&cloud, class(json!({}))) }).await
}

async fn answered(ids: &'static [&str], codes: &'static [&str], count: u32) -> Launched {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, move |input, _| fleet_answer(input, ids, codes));
    launch(&account, count).await.unwrap()
}

fn ids(launched: &Launched) -> Vec<&str> {
    launched.instances.iter().map(|instance| instance.id.as_str()).collect()
}

fn first_subnet(input: &CreateFleetInput) -> &str {
    input.launch_template_configs()[0].overrides()[0].subnet_id().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_fleet_carries_its_id_the_policys_tags_and_each_types_image() {
    let mut account = Account::new();
    let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-2", "i-1"], &[]));
    let launched = launch(&account, 2).await.unwrap();

    assert_eq!((ids(&launched), &launched.refusal), (vec!["i-1", "i-2"], &None));
    let instance = &launched.instances[0];
    assert_eq!(instance.provider_id(), "aws:///us-east-1a/i-1");
    assert_eq!(
        [&instance.instance_type, &instance.image_id, &instance.subnet_id],
        ["m5.large", "ami-amd64", "subnet-a"]
    );

    let fleet = &fleets.all()[0];
    assert_eq!(fleet.client_token(), Some("launch-1"));
    assert_eq!(fleet.tag_specifications().len(), 3);
    for specification in fleet.tag_specifications() {
        let tags: BTreeMap<_, _> =
            specification.tags().iter().map(|tag| (tag.key().unwrap(), tag.value().unwrap())).collect();
        let expected = [
            ("eks:eks-cluster-name", "shop"),
            ("joiner.sh/launch-id", "launch-1"),
            ("karpenter.k8s.aws/ec2nodeclass", "default"),
            ("karpenter.sh/nodepool", "web"),
            ("kubernetes.io/cluster/shop", "owned"),
        ];
        assert_eq!(tags, expected.into());
    }
    let images: Vec<_> = fleet.launch_template_configs()[0].overrides().iter().filter_map(|it| it.image_id()).collect();
    assert_eq!(images, ["ami-amd64", "ami-amd64", "ami-amd64", "ami-amd64", "ami-arm64", "ami-arm64"]);
}

#[tokio::test(start_paused = true)]
async fn overlaid_prices_become_whole_priorities() {
    let mut account = Account::new();
    let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1"], &[]));
    let cloud = account.connect().await;
    let mut spot = LaunchRequest { capacity_type: CapacityType::Spot, ..request(&cloud, class(json!({}))) };
    spot.options[0].price = 0.15;
    cloud.launch(&spot).await.unwrap();
    cloud.launch(&LaunchRequest { id: "launch-2".into(), overlaid: true, ..spot }).await.unwrap();

    let fleets = fleets.all();
    let strategies = fleets.iter().map(|fleet| {
        let strategy = fleet.spot_options().unwrap().allocation_strategy().unwrap().as_str();
        (strategy, fleet.launch_template_configs()[0].overrides()[0].priority())
    });
    let expected = [("price-capacity-optimized", None), ("capacity-optimized-prioritized", Some(1.0))];
    assert_eq!(strategies.collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn shortages_are_reported_even_when_the_launch_succeeds() {
    let launched = answered(&["i-1"], &[SOLD_OUT], 1).await;
    let shortage = Shortage {
        capacity_type: Some(CapacityType::OnDemand),
        instance_type: Some("m5.large".into()),
        zone: Some(ZONES[0].into()),
        node_class: None,
    };
    assert_eq!((launched.shortages, launched.refusal), (vec![shortage], None));
}

#[tokio::test(start_paused = true)]
async fn missing_instances_are_a_lack_of_capacity_only_if_every_error_says_so() {
    let partial = answered(&["i-1"], &[SOLD_OUT, "VcpuLimitExceeded"], 2).await;
    assert!(matches!(&partial.refusal, Some(Refusal::NoCapacity(text)) if text.contains("VcpuLimitExceeded")));
    assert_eq!(ids(&partial), ["i-1"]);

    let mixed = answered(&[], &[SOLD_OUT, "UnauthorizedOperation"], 1).await;
    assert!(matches!(mixed.refusal, Some(Refusal::Failed { reason: "Unauthorized", .. })));
}

#[tokio::test(start_paused = true)]
async fn a_missing_spot_role_rules_out_all_spot() {
    let launched = answered(&[], &["AuthFailure.ServiceLinkedRoleCreationNotPermitted"; 2], 1).await;
    let all_spot =
        Shortage { capacity_type: Some(CapacityType::Spot), instance_type: None, zone: None, node_class: None };
    assert_eq!(launched.shortages, [all_spot]);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_surely_launched_nothing_is_rejected() {
    const THROTTLED: (u16, &str) = (503, "RequestLimitExceeded");
    let cases: [(&[(u16, &str)], _, _); 6] = [
        (&[(400, "PendingVerification")], "rejected", "AccountPendingVerification"),
        (&[THROTTLED], "rejected", "RequestLimitExceeded"),
        (&[(500, "InternalError")], "in doubt", "InternalError"),
        (&[(500, "InternalError"), THROTTLED], "in doubt", "RequestLimitExceeded"),
        (&[(502, ""), (403, "UnauthorizedOperation")], "in doubt", "Unauthorized"),
        (&[(200, "")], "in doubt", "LaunchFailed"),
    ];
    for (answers, expected, expected_reason) in cases {
        let mut account = Account::new();
        serve!(account, Ec2::create_fleet, move |_, earlier| match answers[earlier.min(answers.len() - 1)] {
            (status, "") => http(status, "<html>"),
            (status, code) => ec2_error(status, code),
        });
        let outcome = match launch(&account, 1).await.unwrap_err() {
            LaunchError::Rejected { reason, .. } => ("rejected", reason),
            LaunchError::Unacknowledged { reason, .. } => ("in doubt", reason),
        };
        assert_eq!(outcome, (expected, expected_reason), "{answers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_class_without_subnets_launches_nothing_and_says_so() {
    let cloud = Account::new().connect().await;
    let mut request = request(&cloud, class(json!({})));
    Arc::make_mut(&mut request.class).status.as_mut().unwrap().subnets.clear();

    let error = cloud.launch(&request).await.unwrap_err();
    assert!(matches!(error, LaunchError::Rejected { reason: "SubnetResolutionFailed", .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_launch_in_doubt_is_sent_again_unchanged() {
    let mut account = Account::new();
    let fleets = serve!(account, Ec2::create_fleet, |input, earlier| match earlier {
        ..4 => ec2_error(500, "InternalError"),
        _ => fleet_answer(input, &["i-1"], &[]),
    });
    let cloud = account.connect().await;
    let mut request = request(&cloud, class(json!({})));
    assert!(matches!(cloud.launch(&request).await, Err(LaunchError::Unacknowledged { .. })));

    request.options.truncate(1);
    assert_eq!(ids(&cloud.launch(&request).await.unwrap()), ["i-1"]);
    assert_eq!(fleets.all().first(), fleets.all().last());
}

fn after_a_crash(visible: fn(usize) -> &'static [&'static str]) -> Account {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, |_, _| ec2_error(400, "IdempotentParameterMismatch"));
    serve!(account, Ec2::describe_instances, move |input, earlier| {
        assert_eq!(values(input.filters(), "tag:joiner.sh/launch-id"), ["launch-1"]);
        let items: String = visible(earlier).iter().map(|id| instance_item(id, "pending", "shop")).collect();
        xml!("DescribeInstances", "<reservationSet>{items}</reservationSet>")
    });
    account
}

#[tokio::test(start_paused = true)]
async fn a_predecessors_launch_is_found_by_tag_once_all_of_it_shows() {
    let cloud = after_a_crash(|earlier| if earlier == 0 { &["i-2"] } else { &["i-2", "i-1"] }).connect().await;
    let request = LaunchRequest { count: 2, ..request(&cloud, class(json!({}))) };

    assert!(matches!(cloud.launch(&request).await, Err(LaunchError::Unacknowledged { .. })));
    assert_eq!(ids(&cloud.launch(&request).await.unwrap()), ["i-1", "i-2"]);
}

#[tokio::test(start_paused = true)]
async fn a_predecessors_launch_that_stays_short_is_settled_in_the_end() {
    let cloud = after_a_crash(|_| &[]).connect().await;
    let request = request(&cloud, class(json!({})));
    assert!(cloud.launch(&request).await.is_err());

    tokio::time::advance(Duration::from_secs(61)).await;
    for _ in 0..2 {
        assert!(matches!(cloud.launch(&request).await.unwrap().refusal, Some(Refusal::Failed { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_no_instance_and_no_error_is_checked_against_the_tags() {
    let mut account = after_a_crash(|earlier| if earlier == 0 { &[] } else { &["i-1"] });
    let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &[], &[]));
    let cloud = account.connect().await;
    let request = request(&cloud, class(json!({})));

    assert!(matches!(cloud.launch(&request).await, Err(LaunchError::Unacknowledged { .. })));
    assert_eq!((ids(&cloud.launch(&request).await.unwrap()), fleets.count()), (vec!["i-1"], 1));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_lost_attempt_leaves_the_launch_in_doubt() {
    let mut account = Account::new();
    serve!(account, Ec2::create_fleet, |input, earlier| match earlier {
        0 => ec2_error(500, "InternalError"),
        _ => fleet_answer(input, &[], &[SOLD_OUT]),
    });
    assert!(matches!(launch(&account, 1).await, Err(LaunchError::Unacknowledged { .. })));
}

/// Launches `rounds` times into one zone with two subnets. Gives each launch's subnet and shortages.
async fn launch_into_two_subnets(codes: &'static [&str], rounds: usize) -> Vec<(String, Vec<Shortage>)> {
    let mut account = Account::new();
    serve!(account, Ec2::describe_subnets, |_, _| {
        let items = subnet_item("subnet-a", ZONES[0], 100) + &subnet_item("subnet-c", ZONES[0], 110);
        xml!("DescribeSubnets", "<subnetSet>{items}</subnetSet>")
    });
    let fleets = serve!(account, Ec2::create_fleet, move |input, _| {
        fleet_answer(input, if codes.is_empty() { &["i-1"] } else { &[] }, codes)
    });
    let cloud = account.connect().await;
    let mut request = request(&cloud, class(json!({})));
    let subnet = |id: &str| Subnet { id: id.into(), zone: ZONES[0].into(), ..Subnet::default() };
    Arc::make_mut(&mut request.class).status.as_mut().unwrap().subnets = vec![subnet("subnet-a"), subnet("subnet-c")];
    let mut launches = Vec::new();
    for round in 0..rounds {
        request.id = format!("launch-{round}").into();
        let shortages = cloud.launch(&request).await.unwrap().shortages;
        launches.push((first_subnet(&fleets.all()[round]).to_owned(), shortages));
    }
    launches
}

#[tokio::test(start_paused = true)]
async fn launches_spread_over_a_zones_subnets_before_ec2_has_counted_them() {
    let subnets: Vec<_> = launch_into_two_subnets(&[], 3).await.into_iter().map(|(subnet, _)| subnet).collect();
    assert_eq!(subnets, ["subnet-c", "subnet-a", "subnet-c"]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_closes_for_a_class_only_when_all_its_subnets_there_are_full() {
    let closed = Shortage {
        capacity_type: None,
        instance_type: None,
        zone: Some(ZONES[0].into()),
        node_class: Some("default".into()),
    };
    let launches = launch_into_two_subnets(&["InsufficientFreeAddressesInSubnet"], 2).await;
    assert_eq!(launches, [("subnet-c".into(), vec![]), ("subnet-a".into(), vec![closed])]);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_has_a_minimum_exactly_when_ec2_can_heed_one() {
    let mut account = Account::new();
    let fleets = serve!(account, Ec2::create_fleet, |input, _| fleet_answer(input, &["i-1", "i-2", "i-3"], &[]));
    let cloud = account.connect().await;
    let none = (None, None, None);
    // Whether all are needed, how many, in one zone, of one type. Then the minimum and its two flags.
    let cases = [
        ((true, 3, true, false), (Some(3), Some(true), None)),
        ((true, 3, true, true), (Some(3), Some(true), None)),
        ((true, 3, false, true), (Some(3), None, Some(true))),
        ((true, 3, false, false), none),
        ((true, 1, true, true), none),
        ((false, 3, true, true), none),
    ];
    for capacity_type in [CapacityType::OnDemand, CapacityType::Spot] {
        for (case @ (all_or_nothing, count, one_zone, one_type), expected) in cases {
            let (id, plain) = (format!("launch-{}", fleets.count()).into(), request(&cloud, class(json!({}))));
            let mut request = LaunchRequest { id, count, capacity_type, all_or_nothing, ..plain };
            request.options.retain(|it| !one_zone || it.zone == ZONES[0]);
            request.options.retain(|it| !one_type || it.instance_type.name == "m5.large");
            cloud.launch(&request).await.unwrap();

            let fleet = fleets.all().pop().unwrap();
            let spot = fleet.spot_options();
            let spot = spot.map(|it| (it.min_target_capacity, it.single_availability_zone, it.single_instance_type));
            let other = fleet.on_demand_options();
            let other = other.map(|it| (it.min_target_capacity, it.single_availability_zone, it.single_instance_type));
            let (own, foreign) = if capacity_type == CapacityType::Spot { (spot, other) } else { (other, spot) };
            assert_eq!((own, foreign), (Some(expected), None), "{capacity_type:?} {case:?}");
            assert_eq!(request.is_atomic(), expected != none, "{case:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_minimum_that_cannot_be_met_is_a_lack_of_capacity() {
    // EC2 may blame each offering, or the request as a whole.
    for names_offerings in [true, false] {
        let mut account = Account::new();
        serve!(account, Ec2::create_fleet, move |input, _| match names_offerings {
            true => fleet_answer(input, &[], &["UnfulfillableCapacity"; 3]),
            false =>
                xml!("CreateFleet", "<errorSet><item><errorCode>UnfulfillableCapacity</errorCode></item></errorSet>"),
        });
        let cloud = account.connect().await;
        let mut request = LaunchRequest { count: 16, all_or_nothing: true, ..request(&cloud, class(json!({}))) };
        request.options.retain(|option| option.zone == ZONES[0]);
        let Launched { instances, refusal, failing, .. } = cloud.launch(&request).await.unwrap();
        assert!(instances.is_empty() && failing.is_empty());
        assert!(matches!(&refusal, Some(Refusal::NoCapacity(text)) if text.contains("Unfulfillable")), "{refusal:?}");
    }
}
