//! What the simulated region has for sale, and what every node class finds in it.

use jiff::Timestamp;
use joiner_api::ec2_node_class::{Ami, Release, SecurityGroup, Subnet};
use joiner_api::{CapacityType, EC2NodeClass, InstanceType, Operator, RequirementSpec, labels};
use smol_str::{SmolStr, format_smolstr};

use crate::{
    Architecture, CatalogFile, ClassFindings, ListedType, TypeFacts, TypeSettings, estimate_price, instance_type,
};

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
    file: CatalogFile,
    subnets: Vec<Subnet>,
    settings: TypeSettings,
}

impl Catalog {
    pub fn new(types: Vec<TypeFacts>, settings: TypeSettings) -> Self {
        let file = listing(types, &settings.region);
        Self { subnets: file.stand_in_subnets(), file, settings }
    }

    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        self.file.types.iter().map(|it| instance_type(&it.facts, &it.prices(), class, &self.settings)).collect()
    }

    pub fn price(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> Option<f64> {
        let index = self.file.types.binary_search_by(|it| it.facts.name.as_str().cmp(instance_type)).ok()?;
        let listed = &self.file.types[index];
        let spot = *listed.zones.get(zone)?;
        if capacity_type == CapacityType::Spot { spot } else { listed.on_demand }
    }

    pub fn zone_id(&self, zone: &str) -> Option<SmolStr> {
        self.subnets.iter().find(|subnet| subnet.zone == zone).map(|subnet| subnet.zone_id.as_str().into())
    }

    /// Any selector finds the one subnet of each zone and the one security group. `releases` follow the first.
    pub fn findings(&self, class: &EC2NodeClass, releases: &[(SmolStr, Timestamp)]) -> ClassFindings {
        let named_profile = class.spec.instance_profile.clone();
        let role = class.spec.role.as_deref().unwrap_or_default();
        let later = releases.iter().rev().map(|(name, created)| (Some(name.as_str()), *created));
        let history =
            later.chain([(None, Timestamp::UNIX_EPOCH)]).filter(|_| matches!(class.image_min_age(), Ok(Some(_))));
        let dated = |(name, created)| images(class, name).into_iter().map(move |ami| Release { ami, created });
        ClassFindings {
            subnets: Ok(self.subnets.clone()),
            security_groups: Ok(vec![security_group()]),
            amis: Ok(images(class, releases.last().map(|(name, _)| name.as_str()))),
            releases: history.flat_map(dated).collect(),
            reservations: Ok(Vec::new()),
            placement_group: Ok(()),
            instance_profile: Ok(named_profile.unwrap_or_else(|| format!("simulated-{role}"))),
            validation: Ok(()),
            refused_pools: Vec::new(),
        }
    }
}

pub fn listing(mut types: Vec<TypeFacts>, region: &str) -> CatalogFile {
    types.sort_by(|a, b| a.name.cmp(&b.name));
    CatalogFile {
        region: region.into(),
        saved_at: Timestamp::UNIX_EPOCH,
        currency: "USD".into(),
        estimated: true,
        types: types.into_iter().map(|facts| priced(facts, region)).collect(),
    }
}

/// Spot costs 30% to 50% of on-demand, by family and zone.
fn priced(facts: TypeFacts, region: &str) -> ListedType {
    let on_demand = estimate_price(&facts);
    let in_zone = |letter| {
        let zone = format_smolstr!("{region}{letter}");
        let percent = 30 + digest(&format!("{}/{zone}", facts.family())) % 21;
        (zone, Some((on_demand * percent as f64 * 100.0).ceil() / 1e4))
    };
    ListedType { zones: ZONES.map(in_zone).into(), on_demand: Some(on_demand), facts }
}

pub fn security_group() -> SecurityGroup {
    SecurityGroup { id: "sg-sim1".into(), name: "simulated".into() }
}

/// One image for each architecture. A pinned alias or an id keeps its images through new releases.
pub fn images(class: &EC2NodeClass, release: Option<&str>) -> Vec<Ami> {
    let release = release.unwrap_or(FIRST_RELEASE);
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
pub fn digest(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
