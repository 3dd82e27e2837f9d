//! The region's instance types and prices. Each part loads on its own, and a failure keeps what was there.

mod book;
pub(crate) mod prices;
mod save;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use joiner_api::ec2_node_class::{Computed, KubeletFault};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType};
use joiner_cloud::{
    CatalogFile, CatalogFileError, CloudError, PriceList, PriceSource, Shaper, TypeSettings, ZonePrices,
    estimate_price_in,
};
use smol_str::SmolStr;

use crate::api::{Api, codes};
use crate::memo::Memo;
use crate::{AwsSettings, ConnectError};
use book::{Book, Prices};
pub use save::{SaveError, save_catalog, save_catalog_with};
use types::Offered;

/// Joiner can start without prices, so it does not wait long for an endpoint that it may be unable to reach.
const AT_START: Duration = Duration::from_secs(45);
/// Nothing waits for a later load.
const LATER: Duration = Duration::from_mins(10);
const ANY_ZONE: SmolStr = SmolStr::new_static("");

pub(crate) struct Catalog {
    api: Arc<Api>,
    settings: TypeSettings,
    asks_pricing_api: bool,
    file: Option<PathBuf>,
    loaded: Mutex<Loaded>,
    loads: Memo<Part, ()>,
}

#[derive(Clone, Default)]
struct Loaded {
    types: Arc<Vec<Offered>>,
    on_demand: Arc<Book>,
    spot: Arc<Book>,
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
                kubelet_formulas: settings.kubelet_formulas,
                nvidia_devices: settings.nvidia_devices,
                efa_devices: settings.efa_devices,
            },
            asks_pricing_api: api.clients.has_pricing_api()
                && !settings.isolated_vpc
                && settings.catalog_file.is_none(),
            file: settings.catalog_file.clone(),
            loaded: Mutex::default(),
            loads: Memo::new(Duration::from_secs(60)),
        };
        catalog.read_file()?;
        let (types, on_demand, spot) =
            tokio::join!(catalog.load_types(), catalog.load_on_demand(AT_START), catalog.load_spot(AT_START));
        types.map_err(ConnectError::Catalog)?;
        if catalog.loaded().report_estimates() {
            let cause = on_demand.map_or_else(|error| error.to_string(), |()| "there is no Pricing API here".into());
            tracing::warn!(%cause, "On-demand prices are the last that were kept, or else estimates from Joiner's rate model");
        }
        if let Err(cause) = spot {
            tracing::warn!(%cause, "Spot has the last prices that were kept, or else on-demand's, until its own load");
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
        let (mut on_demand, mut spot) = (Prices::new(), Prices::new());
        for listed in file.types.into_iter().filter(|_| !file.estimated) {
            let name = listed.facts.name;
            spot.extend(listed.zones.into_iter().filter_map(|(zone, price)| Some(((name.clone(), zone), price?))));
            on_demand.extend(listed.on_demand.map(|price| ((name, ANY_ZONE), price)));
        }
        self.edit(CapacityType::OnDemand, |book| book.filed = on_demand);
        self.edit(CapacityType::Spot, |book| book.filed = spot);
        Ok(())
    }

    async fn load_types(&self) -> Result<(), CloudError> {
        let load = async {
            let types = types::fetch(&self.api).await?;
            self.loaded().types = Arc::new(types);
            Ok(())
        };
        self.loads.get(Part::Types, load).await
    }

    async fn load_on_demand(&self, deadline: Duration) -> Result<(), CloudError> {
        let load = async {
            if !self.asks_pricing_api {
                return Ok(());
            }
            let answer = in_time("GetProducts", deadline, prices::on_demand(&self.api)).await;
            let answer = answer.map(|list| list.into_iter().map(|(name, price)| ((name, ANY_ZONE), price)).collect());
            self.edit(CapacityType::OnDemand, |book| book.note(answer))
        };
        self.loads.get(Part::OnDemand, load).await
    }

    async fn load_spot(&self, deadline: Duration) -> Result<(), CloudError> {
        let load = async {
            let answer = in_time("DescribeSpotPriceHistory", deadline, prices::spot(&self.api)).await;
            self.edit(CapacityType::Spot, |book| book.note(answer))
        };
        self.loads.get(Part::Spot, load).await
    }

    pub fn sources(&self) -> BTreeMap<CapacityType, PriceSource> {
        let Loaded { on_demand, spot, .. } = self.loaded().clone();
        let books = [(CapacityType::OnDemand, on_demand), (CapacityType::Spot, spot)];
        books.map(|(kind, book)| (kind, book.source(&self.settings.region))).into()
    }

    /// The catalog file's on-demand prices are the operator's choice, so nothing takes their place.
    pub fn recall(&self, kind: CapacityType, list: &PriceList) {
        if kind == CapacityType::Spot || self.file.is_none() {
            self.edit(kind, |book| book.recall(list, &self.settings.region));
        }
    }

    fn edit<T>(&self, kind: CapacityType, change: impl FnOnce(&mut Book) -> T) -> T {
        let mut loaded = self.loaded();
        let outcome =
            change(Arc::make_mut(if kind == CapacityType::Spot { &mut loaded.spot } else { &mut loaded.on_demand }));
        loaded.report_estimates();
        outcome
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        let loaded = self.loaded().clone();
        let shaper = self.shaper(class);
        let shape = |it: &Offered| shaper.instance_type(&it.facts, &loaded.prices(it, &self.settings.region));
        loaded.types.iter().map(shape).collect()
    }

    pub fn shaper<'a>(&'a self, class: &'a EC2NodeClass) -> Shaper<'a> {
        Shaper::new(class, &self.settings)
    }

    pub fn check_kubelet(&self, class: &EC2NodeClass) -> Result<(), KubeletFault> {
        let types = self.loaded().types.clone();
        self.shaper(class).check_kubelet(types.iter().map(|offered| &offered.facts))
    }

    /// What the class's formulas come to on a type. `None` if they need its facts, and it has left the catalog.
    pub fn compute(&self, shaper: &Shaper, instance_type: &str) -> Result<Option<Computed>, KubeletFault> {
        if !shaper.has_formulas() {
            return Ok(Some(Computed::default()));
        }
        let types = self.loaded().types.clone();
        types.iter().find(|it| it.facts.name == instance_type).map(|it| shaper.compute(&it.facts)).transpose()
    }

    /// The types that a placement group of this strategy cannot hold.
    pub fn unfit_for(&self, strategy: &SmolStr) -> BTreeSet<SmolStr> {
        let types = self.loaded().types.clone();
        let unfit = types.iter().filter(|it| it.strategies.as_ref().is_some_and(|known| !known.contains(strategy)));
        unfit.map(|offered| offered.facts.name.clone()).collect()
    }
}

impl Loaded {
    /// Sets the gauge, and answers whether on-demand prices are estimates.
    fn report_estimates(&self) -> bool {
        let estimated = self.on_demand.real().is_none();
        metrics::gauge!("joiner_prices_estimated").set(u8::from(estimated));
        estimated
    }

    /// Estimates stand in for a whole list, never for one entry: among real prices, a low guess would win every plan.
    fn prices(&self, Offered { facts, zones, .. }: &Offered, region: &str) -> Vec<ZonePrices> {
        let listed = |list: &Prices, zone: &SmolStr| list.get(&(facts.name.clone(), zone.clone())).copied();
        let on_demand = self
            .on_demand
            .real()
            .map_or_else(|| Some(estimate_price_in(facts, region)), |list| listed(list, &ANY_ZONE));
        let spot = |zone: &SmolStr| self.spot.real().map_or(on_demand, |list| listed(list, zone));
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
