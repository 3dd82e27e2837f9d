//! The region's instance types and prices. Each part loads on its own, and a failure keeps what was there.

mod prices;
mod types;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use joiner_api::{EC2NodeClass, InstanceType};
use joiner_cloud::{CloudError, TypeSettings, ZonePrices, estimate_price};
use smol_str::SmolStr;
use tokio::sync::watch;

use crate::AwsSettings;
use crate::api::{Api, codes};
use crate::memo::Memo;
use types::Offered;

/// Joiner can start without prices, so it does not wait long for an endpoint that it may be unable to reach.
const PRICE_DEADLINE: Duration = Duration::from_secs(45);

pub(crate) struct Catalog {
    api: Arc<Api>,
    settings: TypeSettings,
    has_pricing_api: bool,
    loaded: watch::Sender<Loaded>,
    loads: Memo<Part, ()>,
}

#[derive(Clone, Default)]
struct Loaded {
    types: Arc<Vec<Offered>>,
    on_demand: Arc<HashMap<SmolStr, f64>>,
    /// By type and zone.
    spot: Arc<HashMap<(SmolStr, SmolStr), f64>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Part {
    Types,
    OnDemand,
    Spot,
}

impl Catalog {
    /// Fails only for want of types.
    pub async fn load(api: &Arc<Api>, settings: &AwsSettings) -> Result<Self, CloudError> {
        let region = &api.clients.region;
        let catalog = Self {
            api: api.clone(),
            settings: TypeSettings {
                region: region.into(),
                vm_memory_overhead: settings.vm_memory_overhead,
                reserved_enis: settings.reserved_enis,
            },
            has_pricing_api: !settings.isolated_vpc && !region.starts_with("us-gov") && !region.contains("-iso"),
            loaded: watch::Sender::default(),
            loads: Memo::new(Duration::from_secs(60)),
        };
        let (types, on_demand, spot) =
            tokio::join!(catalog.load_types(), catalog.load_on_demand(), catalog.load_spot());
        types?;
        if catalog.loaded.borrow().on_demand.is_empty() {
            let cause = on_demand.map_or_else(|error| error.to_string(), |()| "there is no Pricing API here".into());
            tracing::warn!(%cause, "On-demand prices are estimates from Joiner's rate model");
        }
        if let Err(cause) = spot {
            tracing::warn!(%cause, "Spot is priced like on-demand until its prices load");
        }
        Ok(catalog)
    }

    pub async fn refresh(&self) -> Result<(), CloudError> {
        let (types, on_demand, spot) = tokio::join!(self.load_types(), self.load_on_demand(), self.load_spot());
        types.and(on_demand).and(spot)
    }

    async fn load_types(&self) -> Result<(), CloudError> {
        let load = async {
            let types = types::fetch(&self.api).await?;
            self.loaded.send_modify(|loaded| loaded.types = Arc::new(types));
            Ok(())
        };
        self.loads.get(Part::Types, load).await
    }

    async fn load_on_demand(&self) -> Result<(), CloudError> {
        let load = async {
            if self.has_pricing_api {
                let prices = in_time("GetProducts", prices::on_demand(&self.api)).await?;
                self.loaded.send_modify(|loaded| Arc::make_mut(&mut loaded.on_demand).extend(prices));
            }
            Ok(())
        };
        let outcome = self.loads.get(Part::OnDemand, load).await;
        let estimated = self.loaded.borrow().on_demand.is_empty();
        metrics::gauge!("joiner_prices_estimated").set(u8::from(estimated));
        outcome
    }

    async fn load_spot(&self) -> Result<(), CloudError> {
        let load = async {
            let prices = in_time("DescribeSpotPriceHistory", prices::spot(&self.api)).await?;
            self.loaded.send_modify(|loaded| Arc::make_mut(&mut loaded.spot).extend(prices));
            Ok(())
        };
        self.loads.get(Part::Spot, load).await
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        let loaded = self.loaded.borrow().clone();
        let shape = |offered: &Offered| {
            joiner_cloud::instance_type(&offered.facts, &loaded.prices(offered), class, &self.settings)
        };
        loaded.types.iter().map(shape).collect()
    }
}

impl Loaded {
    /// Estimates stand in for a whole list, never for one entry: among real prices, a low guess would win every plan.
    fn prices(&self, Offered { facts, zones }: &Offered) -> Vec<ZonePrices> {
        let on_demand = if self.on_demand.is_empty() {
            Some(estimate_price(facts))
        } else {
            self.on_demand.get(&facts.name).copied()
        };
        let spot = |zone: &SmolStr| {
            if self.spot.is_empty() { on_demand } else { self.spot.get(&(facts.name.clone(), zone.clone())).copied() }
        };
        zones.iter().map(|zone| ZonePrices { zone: zone.clone(), on_demand, spot: spot(zone) }).collect()
    }
}

async fn in_time<T>(action: &'static str, load: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
    let late = |_| CloudError { action, code: codes::TIMEOUT.into(), message: "the price list took too long".into() };
    tokio::time::timeout(PRICE_DEADLINE, load).await.map_err(late)?
}
