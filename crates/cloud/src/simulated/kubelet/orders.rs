//! The ConfigMap through which a user steers the simulated cloud.

use std::str::FromStr;
use std::time::Duration;

use futures::StreamExt;
use joiner_api::CapacityType;
use joiner_api::duration::parse_go;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube_runtime::watcher::Event;
use tracing::{info, warn};

use super::watch;
use crate::simulated::{CONFIG_MAP, Mishap, SimulatedCloud};

const SOLD_OUT: &str = "sold-out";
const IMAGE: &str = "image";
const RESERVATIONS: &str = "reservations";
const SHIFTED_ZONES: &str = "shifted-zones";
const BROKEN_POOLS: &str = "broken-pools";
const SPOT_QUOTA: &str = "spot-quota";
const SUPPLY: &str = "supply";
const BOOT_TIME: &str = "boot-time";
const BOOT_SEED: &str = "boot-seed";
/// Each new value warns every spot instance.
const RECLAIM_SPOT: &str = "reclaim-spot";
const KEYS: [&str; 10] = [
    SOLD_OUT,
    IMAGE,
    RESERVATIONS,
    SHIFTED_ZONES,
    BROKEN_POOLS,
    SPOT_QUOTA,
    SUPPLY,
    BOOT_TIME,
    BOOT_SEED,
    RECLAIM_SPOT,
];

pub async fn follow_orders(cloud: &SimulatedCloud, maps: Api<ConfigMap>) {
    let mut events = std::pin::pin!(watch(maps, &format!("metadata.name={CONFIG_MAP}")));
    let (mut listed, mut reclaimed) = (None, None);
    while let Some(event) = events.next().await {
        if let Event::Apply(map) | Event::InitApply(map) = &event {
            let order = value(Some(map), RECLAIM_SPOT).map(String::from);
            // A listed value may be one that an earlier run has obeyed.
            if order.is_some() && order != reclaimed && matches!(event, Event::Apply(_)) {
                let spot = cloud.instances().into_iter().filter(|it| it.capacity_type == CapacityType::Spot);
                spot.for_each(|instance| cloud.inflict(&instance.id, Mishap::SpotInterruption));
            }
            reclaimed = order;
        }
        match event {
            Event::Init => listed = None,
            Event::InitApply(map) => listed = Some(map),
            Event::InitDone => obey(cloud, listed.as_ref()),
            Event::Apply(map) => obey(cloud, Some(&map)),
            Event::Delete(_) => obey(cloud, None),
        }
    }
}

pub fn obey(cloud: &SimulatedCloud, map: Option<&ConfigMap>) {
    let keys = map.iter().flat_map(|map| map.data.iter().flatten()).map(|(key, _)| key.as_str());
    for key in keys.filter(|key| !KEYS.contains(key)) {
        warn!(config_map = CONFIG_MAP, key, known = KEYS.join(", "), "Ignored an unknown key");
    }
    let (sold_out, release) = (entries(map, SOLD_OUT), value(map, IMAGE));
    let sold_out_count = sold_out.len();
    cloud.set_sold_out(sold_out);
    cloud.set_image_release(release);
    cloud.set_reservations(entries(map, RESERVATIONS));
    cloud.set_shifted_zones(entries(map, SHIFTED_ZONES));
    cloud.set_broken_pools(entries(map, BROKEN_POOLS));
    cloud.set_spot_quota(entries(map, SPOT_QUOTA).pop());
    cloud.set_supplies(entries(map, SUPPLY));
    cloud.set_pace(entries(map, BOOT_TIME).pop().map(|Length(length)| length), entries(map, BOOT_SEED).pop());
    if map.is_some() {
        info!(sold_out = sold_out_count, image = release, "Steered the simulated cloud");
    }
}

struct Length(Duration);

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let length = parse_go(text).ok().and_then(|length| length.try_into().ok());
        length.map(Self).ok_or_else(|| format!("{text:?} is not a duration such as 500ms or 10s"))
    }
}

fn value<'a>(map: Option<&'a ConfigMap>, key: &str) -> Option<&'a str> {
    Some(map?.data.as_ref()?.get(key)?.trim()).filter(|value| !value.is_empty())
}

fn entries<T: FromStr<Err: std::fmt::Display>>(map: Option<&ConfigMap>, key: &str) -> Vec<T> {
    let words = value(map, key).unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace());
    let parse = |word: &str| {
        word.parse::<T>().inspect_err(|error| warn!(config_map = CONFIG_MAP, key, %error, "Ignored an entry")).ok()
    };
    words.filter(|word| !word.is_empty()).filter_map(parse).collect()
}
