use std::time::Duration;

use aws_sdk_ec2::Client as Ec2;
use aws_sdk_pricing::Client as Pricing;
use joiner_api::{CapacityType, InstanceType, resources};
use joiner_aws::{AwsCloud, ConnectError};
use joiner_cloud::{Cloud, PriceList, PriceSource};
use serde_json::json;

use crate::account::*;

fn find(cloud: &AwsCloud, name: &str) -> InstanceType {
    cloud.instance_types(&class(json!({}))).into_iter().find(|it| it.name == name).unwrap()
}

/// In the first zone, if it can be bought there.
fn price(cloud: &AwsCloud, name: &str, kind: CapacityType) -> Option<f64> {
    let offering =
        find(cloud, name).offerings.into_iter().find(|it| it.zone == ZONES[0] && it.capacity_type == kind)?;
    offering.available.then_some(offering.price)
}

#[tokio::test(start_paused = true)]
async fn types_come_from_every_page_and_a_bare_entry_is_skipped() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_instance_types, |input, _| {
        let gpu = "<gpuInfo><gpus><item><name>T4g</name><manufacturer>NVIDIA</manufacturer><count>2</count></item></gpus></gpuInfo>";
        let (items, next) = match input.next_token() {
            None => (type_item("m6g.large", "arm64", 3, gpu), "<nextToken>empty</nextToken>"),
            Some("empty") => (String::new(), "<nextToken>last</nextToken>"),
            Some(_) => {
                (type_item("m5.large", "x86_64", 3, "") + "<item><instanceType>x9.odd</instanceType></item>", "")
            }
        };
        xml!("DescribeInstanceTypes", "<instanceTypeSet>{items}</instanceTypeSet>{next}")
    });
    let cloud = account.connect().await;

    let names: Vec<_> = cloud.instance_types(&class(json!({}))).into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["m5.large", "m6g.large"]);
    assert_eq!(find(&cloud, "m5.large").allocatable.get(resources::MEMORY), 6903 << 20);
    assert_eq!(find(&cloud, "m5.large").capacity.get(resources::PODS), 29);
    assert_eq!(find(&cloud, "m6g.large").capacity.get(resources::NVIDIA_GPU), 2);
}

#[tokio::test(start_paused = true)]
async fn start_fails_without_types_and_names_the_call() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_instance_types, |_, _| ec2_error(403, "UnauthorizedOperation"));
    let Err(error @ ConnectError::Catalog(_)) = account.try_connect().await else { panic!("it connected") };
    assert!(error.to_string().contains("DescribeInstanceTypes failed: UnauthorizedOperation"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_empty_refresh_keeps_the_types() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_instance_types, |_, earlier| {
        let items = if earlier == 0 { type_item("m5.large", "x86_64", 3, "") } else { String::new() };
        xml!("DescribeInstanceTypes", "<instanceTypeSet>{items}</instanceTypeSet>")
    });
    let cloud = account.connect().await;
    tokio::time::advance(Duration::from_hours(12)).await;

    assert!(cloud.refresh_catalog().await.is_err());
    assert_eq!(price(&cloud, "m5.large", CapacityType::OnDemand), Some(0.1));
}

#[tokio::test(start_paused = true)]
async fn a_type_missing_from_the_price_list_is_not_for_sale() {
    let mut account = Account::new();
    serve!(account, Pricing::get_products, |input, _| match input.next_token() {
        None => products(vec!["not json".into(), product("m5.xlarge", "0.0000")], Some("more")),
        Some(_) => products(vec![product("m5.large", "0.096")], None),
    });
    let cloud = account.connect().await;

    assert_eq!(price(&cloud, "m5.large", CapacityType::OnDemand), Some(0.096));
    assert_eq!(price(&cloud, "m5.xlarge", CapacityType::OnDemand), None);
}

#[tokio::test(start_paused = true)]
async fn estimates_stand_in_until_the_pricing_api_answers() {
    let mut account = Account::new();
    let recovers = tokio::time::Instant::now() + Duration::from_secs(30);
    serve!(account, Pricing::get_products, move |_, _| match tokio::time::Instant::now() < recovers {
        true => json_error("AccessDeniedException"),
        false => products(vec![product("m5.large", "7")], None),
    });
    serve!(account, Ec2::describe_spot_price_history, |_, _| xml!("DescribeSpotPriceHistory", ""));
    let cloud = account.connect().await;

    let estimate = price(&cloud, "m5.large", CapacityType::OnDemand).unwrap();
    assert!((0.08..0.12).contains(&estimate), "{estimate}");
    assert_eq!(price(&cloud, "m5.large", CapacityType::Spot), Some(estimate));

    tokio::time::advance(Duration::from_secs(60)).await;
    assert_eq!(cloud.refresh_catalog().await.unwrap_err().action, "DescribeSpotPriceHistory");
    assert_eq!(price(&cloud, "m5.large", CapacityType::OnDemand), Some(7.0));
}

#[tokio::test(start_paused = true)]
async fn an_isolated_vpc_never_calls_the_pricing_api() {
    let mut account = Account::new();
    account.settings.isolated_vpc = true;
    let calls = serve!(account, Pricing::get_products, |_, _| json_error("Unexpected"));
    let cloud = account.connect().await;

    assert_eq!(cloud.refresh_catalog().await, Ok(()));
    assert_eq!(calls.count(), 0);
    assert!(price(&cloud, "m5.large", CapacityType::OnDemand).is_some());
}

#[tokio::test(start_paused = true)]
async fn the_newest_spot_price_wins() {
    let mut account = Account::new();
    serve!(account, Ec2::describe_spot_price_history, |_, _| {
        let items = spot_item("m5.large", ZONES[0], "0.04", 2) + &spot_item("m5.large", ZONES[0], "0.02", 1);
        xml!("DescribeSpotPriceHistory", "<spotPriceHistorySet>{items}</spotPriceHistorySet><nextToken></nextToken>")
    });
    let cloud = account.connect().await;

    assert_eq!(price(&cloud, "m5.large", CapacityType::Spot), Some(0.04));
    assert_eq!(price(&cloud, "m5.xlarge", CapacityType::Spot), None);
}

async fn without_prices(pricing: &'static str, ec2: &'static str) -> AwsCloud {
    let mut account = Account::new();
    serve!(account, Pricing::get_products, move |_, _| json_error(pricing));
    serve!(account, Ec2::describe_spot_price_history, move |_, _| ec2_error(400, ec2));
    account.connect().await
}

fn sources(cloud: &AwsCloud) -> Vec<PriceSource> {
    cloud.prices().into_values().collect()
}

#[tokio::test(start_paused = true)]
async fn prices_are_late_only_if_they_may_yet_come() {
    assert_eq!(sources(&without_prices("ThrottlingException", "InternalError").await), vec![PriceSource::Late; 2]);
    let denied = without_prices("AccessDeniedException", "UnauthorizedOperation").await;
    assert_eq!(sources(&denied), vec![PriceSource::Unobtainable; 2]);

    let mut isolated = Account::new();
    isolated.settings.isolated_vpc = true;
    assert_eq!(isolated.connect().await.prices()[&CapacityType::OnDemand], PriceSource::Unobtainable);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_process_s_prices_stand_in_unless_they_are_old_or_foreign() {
    let (earlier, cloud) =
        (Account::new().connect().await, without_prices("ThrottlingException", "InternalError").await);
    let lists = earlier.prices().into_iter().map(|(kind, source)| {
        let PriceSource::Fetched(list) = source else { panic!("{source:?}") };
        (kind, serde_json::from_str::<PriceList>(&serde_json::to_string(&list).unwrap()).unwrap())
    });
    for (kind, list) in lists {
        let (mut old, mut foreign) = (list.clone(), list.clone());
        (old.fetched_at, foreign.region) = (jiff::Timestamp::UNIX_EPOCH, "eu-west-1".into());
        [old, foreign].iter().for_each(|list| cloud.recall_prices(kind, list));
        assert_eq!(cloud.prices()[&kind], PriceSource::Late);
        cloud.recall_prices(kind, &list);
    }
    assert_eq!(sources(&cloud), vec![PriceSource::Saved; 2]);
    assert_eq!(find(&cloud, "m5.large"), find(&earlier, "m5.large"));
}
