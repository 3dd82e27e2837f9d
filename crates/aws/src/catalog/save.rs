//! Reads a region's types and prices for a catalog file.

use std::collections::HashMap;

use jiff::Timestamp;
use joiner_cloud::{CatalogFile, CloudError, ListedType, currency};

use super::types::Offered;
use super::{prices, types};
use crate::api::Api;
use crate::{CaBundleError, Clients};

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("no AWS region is configured: pass --region or set AWS_REGION")]
    NoRegion,
    #[error("credentials for {0} cannot ask the Pricing API: name a commercial account's with --pricing-profile")]
    NoPricingApi(String),
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error(transparent)]
    Aws(#[from] CloudError),
}

/// Finds credentials as the AWS CLI does. It only reads.
pub async fn save_catalog(region: Option<&str>, pricing_profile: Option<&str>) -> Result<CatalogFile, SaveError> {
    let clients = Clients::for_region(region, pricing_profile).await?.ok_or(SaveError::NoRegion)?;
    if pricing_profile.is_none() && !clients.has_pricing_api() {
        return Err(SaveError::NoPricingApi(clients.region));
    }
    Ok(save_catalog_with(clients).await?)
}

/// Fails unless everything loads, since a gap would stay for as long as the file is used.
pub async fn save_catalog_with(clients: Clients) -> Result<CatalogFile, CloudError> {
    let api = Api::new(clients);
    let (types, on_demand, spot) = tokio::try_join!(types::fetch(&api), prices::on_demand(&api), prices::spot(&api))?;
    let on_demand: HashMap<_, _> = on_demand.into_iter().collect();
    let listed = |Offered { facts, zones, .. }| ListedType {
        on_demand: on_demand.get(&facts.name).copied(),
        zones: zones.into_iter().map(|zone| (zone.clone(), spot.get(&(facts.name.clone(), zone)).copied())).collect(),
        facts,
    };
    let region = api.clients.region.as_str();
    Ok(CatalogFile {
        region: region.into(),
        saved_at: Timestamp::now(),
        currency: currency(region).into(),
        estimated: false,
        types: types.into_iter().map(listed).collect(),
    })
}
