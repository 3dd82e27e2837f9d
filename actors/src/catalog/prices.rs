//! Keeps the last real prices on a Lease, for a replica that starts while the cloud will not tell them.
//!
//! Any replica may write it, unfenced: each writes only what it has just fetched, and any such list will do. It is a
//! Lease because the right to create a ConfigMap cannot be limited to one name. Without the right, nothing is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::Method;
use jiff::SignedDuration;
use joiner_api::CapacityType;
use joiner_cloud::{CloudError, PriceList, PriceSource};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use crate::{ApiError, Replica};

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

/// The capacity types whose prices are estimates for now. Ask before reading the types, which can only have got better.
pub(super) fn late(replica: &Replica) -> BTreeSet<CapacityType> {
    replica.cloud().prices().into_iter().filter(|(_, source)| *source == PriceSource::Late).map(|it| it.0).collect()
}

/// Refreshes the cloud's catalog. The kept prices go first, since a refresh that fails may take minutes to do so.
pub(super) async fn refresh(replica: Replica) -> Result<(), CloudError> {
    let lacks_some = replica.cloud().prices().values().any(|source| !matches!(source, PriceSource::Fetched(_)));
    if lacks_some && replica.settings().leader_election {
        match read(&replica).await {
            Ok(kept) => kept.iter().flatten().for_each(|(&kind, list)| replica.cloud().recall_prices(kind, list)),
            Err(error) => warn!(%error, lease = NAME, "could not read the last real prices"),
        }
    }
    replica.cloud().refresh_catalog().await
}

pub(super) async fn keep(replica: Replica) {
    let mut offered = Lists::new();
    while replica.settings().leader_election {
        let fetched = replica.cloud().prices().into_iter().filter_map(|(kind, source)| match source {
            PriceSource::Fetched(list) => Some((kind, list)),
            _ => None,
        });
        let fetched: Lists = fetched.collect();
        if fetched != offered {
            let outcome = write(&replica, &fetched).await;
            if let Err(error) = &outcome {
                warn!(%error, lease = NAME, "could not keep the prices for the next start");
            }
            // A missing right is reported once for each list.
            if matches!(outcome, Ok(()) | Err(ApiError::Refused { code: 403, .. })) {
                offered = fetched;
            }
        }
        sleep(replica.jitter(LOOK_EVERY)).await;
    }
}

fn collection(replica: &Replica) -> String {
    joiner_shard::lease::collection(Some(&replica.settings().namespace))
}

/// `None` when there is no Lease. A list that does not parse counts as absent.
async fn read(replica: &Replica) -> Result<Option<Lists>, ApiError> {
    let lease: Value = match replica.0.api.get(&format!("{}/{NAME}", collection(replica))).await {
        Err(ApiError::NotFound) => return Ok(None),
        reply => serde_json::from_str(&reply?).map_err(ApiError::unknown)?,
    };
    let list = |key: &str| serde_json::from_str(lease["metadata"]["annotations"][key].as_str()?).ok();
    Ok(Some(LISTS.into_iter().filter_map(|(kind, key, _)| Some((kind, list(key)?))).collect()))
}

async fn write(replica: &Replica, fetched: &Lists) -> Result<(), ApiError> {
    let kept = read(replica).await?;
    let annotations = news(fetched, kept.as_ref().unwrap_or(&Lists::new()));
    if annotations.is_empty() {
        return Ok(());
    }
    let metadata = json!({ "name": NAME, "namespace": replica.settings().namespace, "annotations": annotations });
    let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata });
    let (method, path) = match kept {
        Some(_) => (Method::PATCH, format!("{}/{NAME}", collection(replica))),
        None => (Method::POST, collection(replica)),
    };
    match replica.0.api.send(method, &path, Some(&lease), DEADLINE).await {
        // Another replica has just made it, from prices as new as these.
        Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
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
