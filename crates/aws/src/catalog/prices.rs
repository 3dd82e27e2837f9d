//! Reads hourly Linux prices: on-demand from the Pricing API, spot from EC2.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use aws_sdk_ec2::types::SpotPrice;
use aws_sdk_pricing::types::{Filter, FilterType};
use itertools::Itertools;
use joiner_cloud::CloudError;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::api::{Api, incomplete};

type Prices = Vec<(SmolStr, f64)>;

/// Where a type appears twice, the later price wins.
pub async fn on_demand(api: &Api) -> Result<Prices, CloudError> {
    let (shared, metal) = tokio::try_join!(
        products(api, "Shared", "Compute Instance", None),
        products(api, "Dedicated", "Compute Instance (bare metal)", None),
    )?;
    if shared.is_empty() {
        return Err(incomplete("GetProducts", format!("no prices for region {}", api.clients.region)));
    }
    Ok([shared, metal].concat())
}

/// Of one type.
pub async fn on_demand_quote(api: &Api, name: &str) -> Result<Option<f64>, CloudError> {
    let listed = match name.contains("metal") {
        true => products(api, "Dedicated", "Compute Instance (bare metal)", Some(name)).await?,
        false => products(api, "Shared", "Compute Instance", Some(name)).await?,
    };
    Ok(listed.into_iter().rfind(|(own, _)| own == name).map(|(_, price)| price))
}

async fn products(api: &Api, tenancy: &str, family: &str, only: Option<&str>) -> Result<Prices, CloudError> {
    let region = api.clients.region.as_str();
    let currency = joiner_cloud::currency(region);
    let terms = [
        ("regionCode", region),
        ("serviceCode", "AmazonEC2"),
        ("preInstalledSw", "NA"),
        ("operatingSystem", "Linux"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", tenancy),
        ("productFamily", family),
    ];
    let filters = terms.into_iter().chain(only.map(|name| ("instanceType", name))).filter_map(|(field, value)| {
        Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build().ok()
    });
    let request = api.clients.pricing.get_products().service_code("AmazonEC2").set_filters(Some(filters.collect()));
    let pages = request.max_results(100).into_paginator().send();
    api.pages("GetProducts", pages, |page| {
        Some(page.price_list().iter().filter_map(|it| price(it, currency)).collect())
    })
    .await
}

fn price(listing: &str, currency: &str) -> Option<(SmolStr, f64)> {
    let Listing { product, terms } = serde_json::from_str(listing).ok()?;
    let mut dimensions = terms.on_demand.values().flat_map(|term| term.price_dimensions.values());
    Some((product.attributes.instance_type, dimensions.find_map(|it| positive(it.price_per_unit.get(currency)?))?))
}

#[derive(Deserialize)]
struct Listing {
    product: Product,
    terms: Terms,
}

#[derive(Deserialize)]
struct Product {
    attributes: Attributes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attributes {
    instance_type: SmolStr,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Terms {
    on_demand: BTreeMap<String, Term>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    price_dimensions: BTreeMap<String, Dimension>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dimension {
    price_per_unit: BTreeMap<String, String>,
}

/// The newest price of each type and zone.
pub async fn spot(api: &Api) -> Result<HashMap<(SmolStr, SmolStr), f64>, CloudError> {
    spot_of(api, None).await
}

/// The same, perhaps of one type.
pub async fn spot_of(api: &Api, only: Option<&str>) -> Result<HashMap<(SmolStr, SmolStr), f64>, CloudError> {
    const ACTION: &str = "DescribeSpotPriceHistory";
    let request = (api.ec2().describe_spot_price_history())
        .start_time(SystemTime::now().into())
        .product_descriptions("Linux/UNIX")
        .product_descriptions("Linux/UNIX (Amazon VPC)")
        .set_instance_types(only.map(|name| vec![name.into()]))
        .max_results(2000);
    let quote = |row: &SpotPrice| {
        let key = (row.instance_type()?.as_str().into(), row.availability_zone()?.into());
        Some((row.timestamp().map(|time| time.secs()), key, positive(row.spot_price()?)?))
    };
    let pages = request.into_paginator().send();
    let quotes = api.pages(ACTION, pages, |page| Some(page.spot_price_history().iter().filter_map(quote).collect()));
    let quotes = quotes.await?;
    if quotes.is_empty() {
        return Err(incomplete(ACTION, "no spot prices"));
    }
    Ok(quotes.into_iter().sorted_by_key(|(time, ..)| *time).map(|(_, key, price)| (key, price)).collect())
}

fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}
