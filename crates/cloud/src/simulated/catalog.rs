//! What the simulated region has for sale, and what every node class finds in it.

use std::collections::BTreeMap;

use joiner_api::ec2_node_class::{Ami, SecurityGroup, Subnet};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Operator, RequirementSpec, labels};
use smol_str::{SmolStr, format_smolstr};

use crate::{Architecture, ClassFindings, TypeFacts, TypeSettings, ZonePrices, estimate_price, instance_type};

/// What follows the region's name in the name of each zone.
pub const ZONES: [char; 3] = ['a', 'b', 'c'];

const FIRST_RELEASE: &str = "v1";

/// EC2's instance types, as the `moto` package describes them.
pub fn bundled_types() -> Vec<TypeFacts> {
    let table = include_bytes!("../../data/instance-types.csv").as_slice();
    let rows = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(table).into_deserialize();
    rows.collect::<Result<_, _>>().expect("the bundled table is generated to match TypeFacts")
}

pub struct Catalog {
    types: BTreeMap<SmolStr, (TypeFacts, Vec<ZonePrices>)>,
    settings: TypeSettings,
}

impl Catalog {
    pub fn new(types: Vec<TypeFacts>, settings: TypeSettings) -> Self {
        let priced = |facts: TypeFacts| {
            let prices = zones(&settings).map(|zone| zone_prices(&facts, zone)).collect();
            (facts.name.clone(), (facts, prices))
        };
        Self { types: types.into_iter().map(priced).collect(), settings }
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.types.values().map(|(facts, prices)| instance_type(facts, prices, class, &self.settings)).collect()
    }

    pub fn price(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> Option<f64> {
        let prices = self.types.get(instance_type)?.1.iter().find(|prices| prices.zone == zone)?;
        if capacity_type == CapacityType::Spot { prices.spot } else { prices.on_demand }
    }

    /// Any selector finds the one subnet of each zone and the one security group.
    pub fn findings(&self, class: &EC2NodeClass, release: Option<&str>) -> ClassFindings {
        let subnets = zones(&self.settings).zip(1..).map(|(zone, number)| Subnet {
            id: format!("subnet-sim{number}"),
            zone: zone.into(),
            zone_id: format!("sim-az{number}"),
        });
        let named_profile = class.spec.instance_profile.clone();
        let role = class.spec.role.as_deref().unwrap_or_default();
        ClassFindings {
            subnets: Ok(subnets.collect()),
            security_groups: Ok(vec![SecurityGroup { id: "sg-sim1".into(), name: "simulated".into() }]),
            amis: Ok(images(class, release.unwrap_or(FIRST_RELEASE))),
            instance_profile: Ok(named_profile.unwrap_or_else(|| format!("simulated-{role}"))),
            validation: Ok(()),
        }
    }
}

fn zones(settings: &TypeSettings) -> impl Iterator<Item = SmolStr> {
    ZONES.into_iter().map(|letter| format_smolstr!("{}{letter}", settings.region))
}

/// Spot costs 30% to 50% of on-demand, by family and zone.
fn zone_prices(facts: &TypeFacts, zone: SmolStr) -> ZonePrices {
    let on_demand = estimate_price(facts);
    let percent = 30 + digest(&format!("{}/{zone}", facts.family())) % 21;
    let spot = (on_demand * percent as f64 * 100.0).ceil() / 1e4;
    ZonePrices { zone, on_demand: Some(on_demand), spot: Some(spot) }
}

/// One image for each architecture. A pinned alias or an id keeps its images through new releases.
fn images(class: &EC2NodeClass, release: &str) -> Vec<Ami> {
    let terms = &class.spec.ami_selector_terms;
    let alias = terms.iter().find_map(|term| term.alias.as_deref()?.split_once('@'));
    let pinned_id = terms.iter().find_map(|term| term.id.as_ref());
    let (family, version) = match alias {
        Some((family, "latest")) => (family, release),
        Some(pinned) => pinned,
        None => ("custom", pinned_id.map_or(release, String::as_str)),
    };
    let image = |architecture: Architecture| {
        let name = format!("simulated-{family}-{}-{version}", architecture.as_str());
        let requirement = RequirementSpec {
            key: labels::ARCH.into(),
            operator: Operator::In,
            values: vec![architecture.as_str().into()],
            min_values: None,
        };
        let id = pinned_id.cloned().unwrap_or_else(|| format!("ami-sim{:014x}", digest(&name) >> 8));
        Ami { id, name, requirements: vec![requirement], deprecated: false }
    };
    [Architecture::Amd64, Architecture::Arm64].map(image).into()
}

/// FNV-1a. Unlike the standard hasher it stays the same from one build to the next, so an upgrade drifts no node.
fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
