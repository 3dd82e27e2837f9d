//! Where instance types and prices come from. No command but `joiner catalog` asks AWS for them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::anyhow;
use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::labels;
use joiner_cloud::CatalogFile;
use joiner_planner::Snapshot;
use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::ViewArgs;
use crate::input::Manifest;
use crate::output::Failure;

const USUAL_REGION: &str = "us-east-1";

/// A region, and perhaps the rest of a zone's name, local zones included.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([a-z]{2,4}(?:-[a-z]+){1,2}-[0-9]{1,2})((?:-[a-z]{3}-[0-9])?[a-z])?$").expect("a constant pattern")
});

pub struct Prices {
    pub file: CatalogFile,
    pub source: PriceSource,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PriceSource {
    /// `built-in` or `file`.
    source: &'static str,
    file: Option<String>,
    saved_at: Option<Timestamp>,
    pub region: String,
    /// The region whose instance prices they are.
    prices_of: String,
    currency: String,
    pub estimated: bool,
    pub description: String,
}

impl Prices {
    pub fn new(args: &ViewArgs, cluster: &Snapshot, manifests: &[Manifest]) -> Result<Self, Failure> {
        if let Some(region) = args.region.as_deref().filter(|region| region_of(region) != Some(region)) {
            return Err(Failure::input(anyhow!("--region must be a region such as eu-west-1, and is {region:?}")));
        }
        let real = real_zones(cluster);
        let named = if real.is_empty() { named_places(manifests) } else { real.clone() };
        let likeliest = named.first().and_then(|place| region_of(place));
        let Some(path) = &args.catalog else {
            let region = args.region.as_deref().or(likeliest).unwrap_or(USUAL_REGION);
            let within = named.iter().filter(|zone| *zone != region && region_of(zone) == Some(region));
            let file = built_in(region, within.chain(&real).collect());
            let whose =
                if region == USUAL_REGION { "AWS's own".into() } else { format!("for {region}, whose prices differ") };
            let description = format!(
                "built-in estimates for {USUAL_REGION}, not {whose}. For those: joiner catalog > FILE, then --catalog FILE"
            );
            return Ok(Self { source: PriceSource::new(&file, None, description), file });
        };
        let wanted = args.region.as_deref().or(likeliest.filter(|_| !real.is_empty()));
        let file = CatalogFile::load(path, wanted).map_err(|error| Failure::mistakes([error]))?;
        let description = format!(
            "{} for {} in {}, saved on {} to {}",
            if file.estimated { "estimates" } else { "AWS's list prices" },
            file.region,
            file.currency,
            file.saved_at.strftime("%Y-%m-%d"),
            path.display()
        );
        Ok(Self { source: PriceSource::new(&file, Some(path.display().to_string()), description), file })
    }
}

impl PriceSource {
    fn new(catalog: &CatalogFile, file: Option<String>, description: String) -> Self {
        Self {
            source: if file.is_some() { "file" } else { "built-in" },
            prices_of: if file.is_some() { &catalog.region } else { USUAL_REGION }.into(),
            saved_at: file.is_some().then_some(catalog.saved_at),
            file,
            region: catalog.region.to_string(),
            currency: catalog.currency.to_string(),
            estimated: catalog.estimated,
            description,
        }
    }

    pub fn brief(&self) -> &str {
        self.file.as_deref().unwrap_or("built-in estimates for us-east-1")
    }
}

/// A zone beyond the usual three sells what the first does.
fn built_in(region: &str, zones: BTreeSet<&String>) -> CatalogFile {
    let mut file = CatalogFile::built_in(region);
    for listed in &mut file.types {
        let spot = listed.zones.values().next().copied().flatten();
        for zone in &zones {
            listed.zones.entry(zone.as_str().into()).or_insert(spot);
        }
    }
    file
}

fn region_of(place: &str) -> Option<&str> {
    Some(PLACE.captures(place)?.get(1)?.as_str())
}

fn real_zones(cluster: &Snapshot) -> Vec<String> {
    let statuses = cluster.node_classes.values().filter_map(|class| class.status.as_ref());
    let of_subnets = statuses.flat_map(|status| &status.subnets).map(|subnet| subnet.zone.as_str());
    let of_nodes = cluster.nodes().values().filter_map(|node| Some(node.labels.get(labels::ZONE)?.as_str()));
    of_subnets.chain(of_nodes).filter(|zone| !zone.is_empty()).unique().map(Into::into).collect()
}

/// The zones and regions that requirements and selectors name. Those of pools come first.
fn named_places(manifests: &[Manifest]) -> Vec<String> {
    fn collect(value: &Value, found: &mut Vec<String>) {
        let is_place = |key: &str| [labels::ZONE, labels::REGION].contains(&labels::normalize(key));
        let listed = value["values"].as_array().filter(|_| value["key"].as_str().is_some_and(is_place));
        let entries = || value.as_object().into_iter().flatten();
        let selected = entries().filter(|(key, _)| is_place(key)).map(|(_, place)| place);
        found.extend(listed.into_iter().flatten().chain(selected).filter_map(Value::as_str).map(String::from));
        entries()
            .map(|(_, part)| part)
            .chain(value.as_array().into_iter().flatten())
            .for_each(|part| collect(part, found));
    }
    let mut found = Vec::new();
    for manifest in manifests.iter().sorted_by_key(|manifest| manifest.kind() != "NodePool") {
        collect(&manifest.value, &mut found);
    }
    found.into_iter().filter(|place| PLACE.is_match(place)).collect()
}
