//! The region's instance types and prices. Each part loads on its own, and a failure keeps what was there.

mod prices;
mod save;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use joiner_api::{EC2NodeClass, InstanceType};
use joiner_cloud::{CatalogFile, CatalogFileError, CloudError, TypeSettings, ZonePrices, estimate_price_in};
use smol_str::SmolStr;
use tokio::sync::watch;

use crate::api::{Api, codes};
use crate::memo::Memo;
use crate::{AwsSettings, ConnectError};
pub use save::{SaveError, save_catalog, save_catalog_with};
use types::Offered;

/// Joiner can start without prices, so it does not wait long for an endpoint that it may be unable to reach.
const AT_START: Duration = Duration::from_secs(45);
/// Nothing waits for a later load.
const LATER: Duration = Duration::from_mins(10);

pub(crate) struct Catalog {
    api: Arc<Api>,
    settings: TypeSettings,
    asks_pricing_api: bool,
    file: Option<PathBuf>,
    loaded: watch::Sender<Loaded>,
    loads: Memo<Part, ()>,
}

#[derive(Clone, Default)]
struct Loaded {
    types: Arc<Vec<Offered>>,
    on_demand: Arc<HashMap<SmolStr, f64>>,
    /// By type and zone.
    spot: Arc<HashMap<(SmolStr, SmolStr), f64>>,
    /// From the catalog file.
    saved_spot: Arc<HashMap<(SmolStr, SmolStr), f64>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Part {
    Types,
    OnDemand,
    Spot,
}

impl Catalog {
    /// Fails only for want of types, or for a catalog file that cannot be used.
    pub async fn load(api: &Arc<Api>, settings: &AwsSettings) -> Result<Self, ConnectError> {
        let catalog = Self {
            api: api.clone(),
            settings: TypeSettings {
                region: api.clients.region.as_str().into(),
                vm_memory_overhead: settings.vm_memory_overhead,
                reserved_enis: settings.reserved_enis,
            },
            asks_pricing_api: api.clients.has_pricing_api()
                && !settings.isolated_vpc
                && settings.catalog_file.is_none(),
            file: settings.catalog_file.clone(),
            loaded: watch::Sender::default(),
            loads: Memo::new(Duration::from_secs(60)),
        };
        catalog.read_file()?;
        let (types, on_demand, spot) =
            tokio::join!(catalog.load_types(), catalog.load_on_demand(AT_START), catalog.load_spot(AT_START));
        types.map_err(ConnectError::Catalog)?;
        if catalog.loaded.borrow().on_demand.is_empty() {
            let cause = on_demand.map_or_else(|error| error.to_string(), |()| "there is no Pricing API here".into());
            tracing::warn!(%cause, "On-demand prices are estimates from Joiner's rate model");
        }
        if let Err(cause) = spot {
            tracing::warn!(%cause, "Spot has the catalog file's prices, or else on-demand's, until its own load");
        }
        Ok(catalog)
    }

    pub async fn refresh(&self) -> Result<(), CloudError> {
        let unusable = |error: CatalogFileError| CloudError {
            action: "Reading the prices",
            code: "UnusableFile".into(),
            message: error.to_string(),
        };
        let file = self.read_file().map_err(unusable);
        let (types, on_demand, spot) =
            tokio::join!(self.load_types(), self.load_on_demand(LATER), self.load_spot(LATER));
        types.and(on_demand).and(spot).and(file)
    }

    /// Takes only prices. Which zone has which name, and so which types, differs from one account to the next.
    fn read_file(&self) -> Result<(), CatalogFileError> {
        let Some(path) = &self.file else { return Ok(()) };
        let file = CatalogFile::load(path, Some(&self.settings.region))?;
        tracing::info!(path = %path.display(), saved = %file.saved_at, "Read prices from the catalog file");
        let (mut on_demand, mut spot) = (HashMap::new(), HashMap::new());
        for listed in file.types.into_iter().filter(|_| !file.estimated) {
            let name = listed.facts.name;
            spot.extend(listed.zones.into_iter().filter_map(|(zone, price)| Some(((name.clone(), zone), price?))));
            on_demand.extend(listed.on_demand.map(|price| (name, price)));
        }
        self.loaded.send_modify(|loaded| (loaded.on_demand, loaded.saved_spot) = (Arc::new(on_demand), Arc::new(spot)));
        Ok(())
    }

    async fn load_types(&self) -> Result<(), CloudError> {
        let load = async {
            let types = types::fetch(&self.api).await?;
            self.loaded.send_modify(|loaded| loaded.types = Arc::new(types));
            Ok(())
        };
        self.loads.get(Part::Types, load).await
    }

    async fn load_on_demand(&self, deadline: Duration) -> Result<(), CloudError> {
        let load = async {
            if self.asks_pricing_api {
                let prices = in_time("GetProducts", deadline, prices::on_demand(&self.api)).await?;
                self.loaded.send_modify(|loaded| Arc::make_mut(&mut loaded.on_demand).extend(prices));
            }
            Ok(())
        };
        let outcome = self.loads.get(Part::OnDemand, load).await;
        let estimated = self.loaded.borrow().on_demand.is_empty();
        metrics::gauge!("joiner_prices_estimated").set(u8::from(estimated));
        outcome
    }

    async fn load_spot(&self, deadline: Duration) -> Result<(), CloudError> {
        let load = async {
            let prices = in_time("DescribeSpotPriceHistory", deadline, prices::spot(&self.api)).await?;
            self.loaded.send_modify(|loaded| Arc::make_mut(&mut loaded.spot).extend(prices));
            Ok(())
        };
        self.loads.get(Part::Spot, load).await
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        let loaded = self.loaded.borrow().clone();
        let shape = |offered: &Offered| {
            joiner_cloud::instance_type(
                &offered.facts,
                &loaded.prices(offered, &self.settings.region),
                class,
                &self.settings,
            )
        };
        loaded.types.iter().map(shape).collect()
    }

    /// The types that a placement group of this strategy cannot hold.
    pub fn unfit_for(&self, strategy: &SmolStr) -> BTreeSet<SmolStr> {
        let types = self.loaded.borrow().types.clone();
        let unfit = types.iter().filter(|it| it.strategies.as_ref().is_some_and(|known| !known.contains(strategy)));
        unfit.map(|offered| offered.facts.name.clone()).collect()
    }
}

impl Loaded {
    /// Estimates stand in for a whole list, never for one entry: among real prices, a low guess would win every plan.
    fn prices(&self, Offered { facts, zones, .. }: &Offered, region: &str) -> Vec<ZonePrices> {
        let on_demand = if self.on_demand.is_empty() {
            Some(estimate_price_in(facts, region))
        } else {
            self.on_demand.get(&facts.name).copied()
        };
        let spot = |zone: &SmolStr| {
            let list = [&self.spot, &self.saved_spot].into_iter().find(|list| !list.is_empty());
            list.map_or(on_demand, |list| list.get(&(facts.name.clone(), zone.clone())).copied())
        };
        zones.iter().map(|zone| ZonePrices { zone: zone.clone(), on_demand, spot: spot(zone) }).collect()
    }
}

async fn in_time<T>(
    action: &'static str,
    deadline: Duration,
    load: impl Future<Output = Result<T, CloudError>>,
) -> Result<T, CloudError> {
    let late = |_| CloudError { action, code: codes::TIMEOUT.into(), message: "the price list took too long".into() };
    tokio::time::timeout(deadline, load).await.map_err(late)?
}
