//! Prices where there is no Pricing API.

use aws_sdk_pricing::Client as Pricing;
use joiner_api::CapacityType;
use joiner_aws::{AwsCloud, save_catalog_with};
use joiner_cloud::Cloud;
use serde_json::json;

use crate::account::*;

fn on_demand_price(cloud: &AwsCloud) -> f64 {
    let offerings = cloud.instance_types(&class(json!({}))).remove(0).offerings;
    offerings.iter().find(|it| it.capacity_type == CapacityType::OnDemand).unwrap().price
}

#[tokio::test(start_paused = true)]
async fn a_saved_catalog_prices_a_cluster_that_never_asks_the_pricing_api() {
    let mut file = save_catalog_with(Account::new().clients()).await.unwrap();
    assert_eq!((file.types.len(), file.types[0].zones[ZONES[0]]), (3, Some(0.03)));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("catalog.json");
    std::fs::write(&path, file.to_json()).unwrap();

    let mut account = Account::new();
    account.settings.catalog_file = Some(path.clone());
    let asked = serve!(account, Pricing::get_products, |_, _| json_error("AccessDeniedException"));
    let cloud = account.connect().await;
    assert_eq!((on_demand_price(&cloud), asked.count()), (0.1, 0));

    file.types[0].on_demand = Some(0.2);
    std::fs::write(&path, file.to_json()).unwrap();
    cloud.refresh_catalog().await.unwrap();
    std::fs::write(&path, &file.to_json()[..200]).unwrap();
    assert!(cloud.refresh_catalog().await.unwrap_err().to_string().contains("cut short"));
    assert_eq!(on_demand_price(&cloud), 0.2);

    std::fs::write(&path, file.to_json()).unwrap();
    account.region = "eu-west-1";
    assert!(account.try_connect().await.err().unwrap().to_string().contains("not eu-west-1"));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_saved_without_prices() {
    let mut account = Account::new();
    serve!(account, Pricing::get_products, |_, _| products(Vec::new(), None));
    assert_eq!(save_catalog_with(account.clients()).await.unwrap_err().action, "GetProducts");
}

#[tokio::test(start_paused = true)]
async fn china_is_priced_in_yuan_whether_listed_or_estimated() {
    let mut account = Account::new();
    account.region = "cn-north-1";
    serve!(account, Pricing::get_products, |_, _| products(
        vec![product("m5.large", "0.9").replace("USD", "CNY")],
        None
    ));
    assert_eq!(on_demand_price(&account.connect().await), 0.9);
    assert_eq!(save_catalog_with(account.clients()).await.unwrap().currency, "CNY");

    account.settings.isolated_vpc = true;
    assert!((0.5..1.0).contains(&on_demand_price(&account.connect().await)));
}

#[tokio::test(start_paused = true)]
async fn partitions_with_no_pricing_api_do_not_ask_it() {
    for region in ["us-gov-west-1", "us-isob-east-1", "eusc-de-east-1"] {
        let mut account = Account::new();
        account.region = region;
        let asked = serve!(account, Pricing::get_products, |_, _| json_error("AccessDeniedException"));
        assert!(on_demand_price(&account.connect().await) > 0.0);
        assert_eq!(asked.count(), 0, "{region}");
    }
}
