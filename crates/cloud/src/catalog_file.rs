//! A region's instance types and prices, saved to a file for clusters and commands that cannot ask AWS.

mod built_in;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use joiner_api::ec2_node_class::{KubeletFault, Subnet};
use joiner_api::{EC2NodeClass, InstanceType};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Shaper, TypeFacts, TypeSettings, ZonePrices, stand_in};

const FORMAT: &str = "joiner-catalog";
/// A field that older readers may ignore needs no new version.
const VERSION: u32 = 1;
/// Far above any real type, and small enough that the sums made from it cannot overflow.
const MOST_ADDRESSES: u32 = 100_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogFile {
    pub region: SmolStr,
    pub saved_at: Timestamp,
    /// Of every price, which is for an hour: `USD`, or `CNY` in China.
    pub currency: SmolStr,
    /// The on-demand prices come from Joiner's rate model, and not from AWS.
    #[serde(default)]
    pub estimated: bool,
    /// Sorted by name.
    pub types: Vec<ListedType>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedType {
    pub facts: TypeFacts,
    pub on_demand: Option<f64>,
    /// The zones that offer the type, each with its spot price.
    pub zones: BTreeMap<SmolStr, Option<f64>>,
}

#[derive(Debug, thiserror::Error)]
#[error("catalog file {}: {fault}", path.display())]
pub struct CatalogFileError {
    pub path: PathBuf,
    pub fault: CatalogFault,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CatalogFault {
    #[error("cannot be read: {0}")]
    Unreadable(String),
    #[error("it is cut short; copy it again, or make a new one with `joiner catalog`")]
    Truncated,
    #[error("it was not made by `joiner catalog`")]
    Foreign,
    #[error("it has format version {0}, and this Joiner reads up to {VERSION}; upgrade, or save it with this Joiner")]
    Newer(u32),
    #[error("it is for region {saved:?}, not {wanted}; make one with `joiner catalog --region {wanted}`")]
    OtherRegion { saved: SmolStr, wanted: SmolStr },
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// Read before the rest, whose shape depends on it.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

impl CatalogFile {
    /// With `region`, a file of another region is refused.
    pub fn load(path: &Path, region: Option<&str>) -> Result<Self, CatalogFileError> {
        let bytes = std::fs::read(path).map_err(|error| CatalogFault::Unreadable(error.to_string()));
        bytes
            .and_then(|bytes| Self::parse(&bytes, region))
            .map_err(|fault| CatalogFileError { path: path.into(), fault })
    }

    pub fn parse(bytes: &[u8], region: Option<&str>) -> Result<Self, CatalogFault> {
        let damaged = |error: serde_json::Error| CatalogFault::Damaged(error.to_string());
        // A cut just after a decimal point reads as a bad number.
        let is_cut = |error: &serde_json::Error| error.is_eof() || (bytes.starts_with(b"{") && bytes.ends_with(b"."));
        let header: Header = serde_json::from_slice(bytes).map_err(|error| match is_cut(&error) {
            true => CatalogFault::Truncated,
            false if String::from_utf8_lossy(bytes).contains(FORMAT) => damaged(error),
            false => CatalogFault::Foreign,
        })?;
        if header.format != FORMAT {
            return Err(CatalogFault::Foreign);
        }
        if header.version > VERSION {
            return Err(CatalogFault::Newer(header.version));
        }
        let mut file: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        if let Some(wanted) = region.filter(|wanted| *wanted != file.region) {
            return Err(CatalogFault::OtherRegion { saved: file.region, wanted: wanted.into() });
        }
        file.types.sort_by(|a, b| a.facts.name.cmp(&b.facts.name));
        file.check().map_err(CatalogFault::Damaged)?;
        Ok(file)
    }

    fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for ListedType { facts, on_demand, zones } in &self.types {
            let name = &facts.name;
            if name.is_empty() || facts.vcpus == 0 || facts.memory_mib == 0 {
                return Err(format!("type {name:?} lacks a name, CPUs or memory"));
            }
            if facts.interfaces.max(facts.ipv4_per_interface) > MOST_ADDRESSES {
                return Err(format!("type {name:?} has an impossible number of interfaces or addresses"));
            }
            if !names.insert(name) {
                return Err(format!("type {name:?} is listed twice"));
            }
            if let Some(price) = zones.values().chain([on_demand]).flatten().find(|price| **price <= 0.0) {
                return Err(format!("type {name:?} has the price {price}"));
            }
        }
        if self.types.iter().any(|listed| listed.on_demand.is_some() && !listed.zones.is_empty()) {
            return Ok(());
        }
        Err("no type has both a price and a zone".into())
    }

    /// JSON with a line for each type, so that two files compare well.
    pub fn to_json(&self) -> String {
        let text = |text: &str| serde_json::Value::from(text);
        let lines: Vec<_> = self.types.iter().map(|listed| compact(serde_json::json!(listed)).to_string()).collect();
        format!(
            "{{\"format\":\"{FORMAT}\",\"version\":{VERSION},\"region\":{},\"savedAt\":\"{}\",\"currency\":{},\
             \"estimated\":{},\"types\":[\n{}\n]}}\n",
            text(&self.region),
            self.saved_at,
            text(&self.currency),
            self.estimated,
            lines.join(",\n")
        )
    }

    pub fn zones(&self) -> BTreeSet<&SmolStr> {
        self.types.iter().flat_map(|listed| listed.zones.keys()).collect()
    }

    /// Stands in for the lookups that need AWS. What the class's status lacks is filled in: a subnet in every zone,
    /// a security group, and an image for each architecture. Conditions are left as they are.
    pub fn resolve(&self, class: &EC2NodeClass) -> EC2NodeClass {
        let mut status = class.status.clone().unwrap_or_default();
        if status.subnets.is_empty() {
            status.subnets = self.stand_in_subnets();
        }
        if status.security_groups.is_empty() {
            status.security_groups = vec![stand_in::security_group()];
        }
        if status.amis.is_empty() {
            status.amis = stand_in::images(class, None);
        }
        EC2NodeClass { status: Some(status), ..class.clone() }
    }

    pub(crate) fn stand_in_subnets(&self) -> Vec<Subnet> {
        let subnet = |(zone, number): (&SmolStr, u32)| Subnet {
            id: format!("subnet-sim{number}"),
            zone: zone.to_string(),
            zone_id: format!("sim-az{number}"),
        };
        self.zones().into_iter().zip(1..).map(subnet).collect()
    }

    /// The types as the class would launch them, with its status [resolved](Self::resolve). The region is the file's.
    pub fn instance_types(&self, class: &EC2NodeClass, settings: &TypeSettings) -> Vec<InstanceType> {
        let (class, settings) = (self.resolve(class), TypeSettings { region: self.region.clone(), ..settings.clone() });
        let shaper = Shaper::new(&class, &settings);
        self.types.iter().map(|listed| shaper.instance_type(&listed.facts, &listed.prices())).collect()
    }

    /// Judges the class's kubelet settings against these types.
    pub fn check_kubelet(&self, class: &EC2NodeClass, settings: &TypeSettings) -> Result<(), KubeletFault> {
        Shaper::new(class, settings).check_kubelet(self.types.iter().map(|listed| &listed.facts))
    }
}

impl ListedType {
    pub fn prices(&self) -> Vec<ZonePrices> {
        let in_zone = |(zone, spot): (&SmolStr, &Option<f64>)| ZonePrices {
            zone: zone.clone(),
            on_demand: self.on_demand,
            spot: *spot,
        };
        self.zones.iter().map(in_zone).collect()
    }
}

/// Leaves out the facts that have their default, so that a large region fits a ConfigMap's megabyte.
fn compact(mut listed: serde_json::Value) -> serde_json::Value {
    if let Some(facts) = listed["facts"].as_object_mut() {
        facts.retain(|_, value| !(value.is_null() || *value == false || *value == 0));
    }
    listed
}
