//! Keeps the last real prices on a Lease, for a replica that starts while the cloud will not tell them.
//!
//! Any replica may write it, unfenced: each writes only what it has just fetched, and any such list will do. It is a
//! Lease because the right to create a ConfigMap cannot be limited to one name. Without the right, nothing is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::SignedDuration;
use joiner_api::CapacityType;
use joiner_cloud::{Cloud, CloudError, PriceList, PriceSource};
use joiner_cluster::{ApiError, Kube};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use crate::Settings;

const NAME: &str = "joiner-prices";
/// Each list with its annotation and its most bytes. An object's annotations may hold 256 KiB together, and a region of
/// 1,200 types in six zones takes about 30 and 80.
const LISTS: [(CapacityType, &str, usize); 2] = [
    (CapacityType::OnDemand, "joiner.sh/on-demand-prices", 70 << 10),
    (CapacityType::Spot, "joiner.sh/spot-prices", 180 << 10),
];
/// Half the time between refreshes, so that each round of them costs a write or two, however many replicas there are.
const FRESH_FOR: SignedDuration = SignedDuration::from_hours(6);
/// A look costs no request unless there is a new list.
const LOOK_EVERY: Duration = Duration::from_mins(5);
const DEADLINE: Duration = Duration::from_secs(15);

type Lists = BTreeMap<CapacityType, PriceList>;

#[derive(Clone)]
pub(super) struct Prices {
    kube: Kube,
    cloud: Arc<dyn Cloud>,
    namespace: String,
    /// Without an election no Lease is read or written.
    are_kept: bool,
}

impl Prices {
    pub fn new(kube: &Kube, cloud: &Arc<dyn Cloud>, settings: &Settings) -> Self {
        let (namespace, are_kept) = (settings.namespace.clone(), settings.leader_election);
        Self { kube: kube.clone(), cloud: cloud.clone(), namespace, are_kept }
    }

    /// The capacity types whose prices are estimates for now. Ask before reading the types, which can only have got better.
    pub fn late(&self) -> BTreeSet<CapacityType> {
        self.cloud.prices().into_iter().filter(|(_, source)| *source == PriceSource::Late).map(|it| it.0).collect()
    }

    /// Refreshes the cloud's catalog. The kept prices go first, since a refresh that fails may take minutes to do so.
    pub async fn refresh(self) -> Result<(), CloudError> {
        let lacks_some = self.cloud.prices().values().any(|source| !matches!(source, PriceSource::Fetched(_)));
        if lacks_some && self.are_kept {
            match self.read().await {
                Ok(kept) => kept.iter().flatten().for_each(|(&kind, list)| self.cloud.recall_prices(kind, list)),
                Err(error) => warn!(%error, lease = NAME, "could not read the last real prices"),
            }
        }
        self.cloud.refresh_catalog().await
    }

    pub async fn keep(self) {
        if !self.are_kept {
            return;
        }
        let mut offered = Lists::new();
        loop {
            let fetched = self.cloud.prices().into_iter().filter_map(|(kind, source)| match source {
                PriceSource::Fetched(list) => Some((kind, list)),
                _ => None,
            });
            let fetched: Lists = fetched.collect();
            if fetched != offered {
                let outcome = self.write(&fetched).await;
                if let Err(error) = &outcome {
                    warn!(%error, lease = NAME, "could not keep the prices for the next start");
                }
                // A missing right is reported once for each list.
                if matches!(outcome, Ok(()) | Err(ApiError::Refused { code: 403, .. })) {
                    offered = fetched;
                }
            }
            sleep(self.kube.dice().jitter(LOOK_EVERY)).await;
        }
    }

    fn collection(&self) -> String {
        joiner_shard::lease::collection(Some(&self.namespace))
    }

    /// `None` when there is no Lease. A list that does not parse counts as absent.
    async fn read(&self) -> Result<Option<Lists>, ApiError> {
        let lease: Value = match self.kube.api().get(&format!("{}/{NAME}", self.collection())).await {
            Err(ApiError::NotFound) => return Ok(None),
            reply => serde_json::from_str(&reply?).map_err(ApiError::unknown)?,
        };
        let list = |key: &str| serde_json::from_str(lease["metadata"]["annotations"][key].as_str()?).ok();
        Ok(Some(LISTS.into_iter().filter_map(|(kind, key, _)| Some((kind, list(key)?))).collect()))
    }

    async fn write(&self, fetched: &Lists) -> Result<(), ApiError> {
        let kept = self.read().await?;
        let annotations = news(fetched, kept.as_ref().unwrap_or(&Lists::new()));
        if annotations.is_empty() {
            return Ok(());
        }
        let metadata = json!({ "name": NAME, "namespace": self.namespace, "annotations": annotations });
        let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata });
        let (method, path) = match kept {
            Some(_) => (Method::PATCH, format!("{}/{NAME}", self.collection())),
            None => (Method::POST, self.collection()),
        };
        match self.kube.api().send(method, &path, Some(&lease), DEADLINE).await {
            // Another replica has just made it, from prices as new as these.
            Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// The annotations that are worth a write.
fn news(fetched: &Lists, kept: &Lists) -> BTreeMap<&'static str, String> {
    let annotation = |(kind, key, most): (CapacityType, &'static str, usize)| {
        let list = fetched.get(&kind)?;
        let is_as_good =
            |old: &PriceList| old.region == list.region && list.fetched_at.duration_since(old.fetched_at) < FRESH_FOR;
        let text = serde_json::to_string(list).ok().filter(|text| text.len() <= most)?;
        (!kept.get(&kind).is_some_and(is_as_good)).then_some((key, text))
    };
    LISTS.into_iter().filter_map(annotation).collect()
}
