//! What stands in for AWS's answers where it cannot be asked: in the simulated cloud, and in a plan made from files.

use joiner_api::ec2_node_class::{Ami, SecurityGroup};
use joiner_api::{EC2NodeClass, Operator, RequirementSpec, labels};

use crate::{Architecture, TypeFacts};

const FIRST_RELEASE: &str = "v1";

/// EC2's instance types, as the `moto` package describes them.
pub fn bundled_types() -> Vec<TypeFacts> {
    let table = include_bytes!("../data/instance-types.csv").as_slice();
    let rows = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(table).into_deserialize();
    rows.collect::<Result<_, _>>().expect("the bundled table is generated to match TypeFacts")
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
