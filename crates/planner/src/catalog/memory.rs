//! The memory that each instance type really has. The cloud only estimates what the hypervisor and the kernel keep.
//! It also only guesses how many pod ENIs a type has, so those are learnt in the same way.

use std::collections::{BTreeMap, BTreeSet};

use joiner_api::ec2_node_class::Ami;
use joiner_api::resources::{MEMORY, POD_ENI};
use joiner_api::{EC2NodeClass, InstanceType, conditions, labels};
use smol_str::SmolStr;

use crate::Snapshot;

/// What Nodes have reported, by image, since the kernel's share depends on it. Classes with the same images learn
/// together, and so go on sharing a shelf.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RealMemory(BTreeMap<SmolStr, TypeMemory>);

/// The least that has been seen, by instance type and resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeMemory(BTreeMap<(SmolStr, &'static str), i64>);

impl RealMemory {
    /// A figure outlives its Node, and is forgotten once no class uses its image.
    pub fn learn(&mut self, cluster: &Snapshot) {
        let current: BTreeSet<&str> =
            cluster.node_classes.values().flat_map(|class| images(class)).map(|image| image.id.as_str()).collect();
        self.0.retain(|image, _| current.contains(image.as_str()));
        for claim in cluster.claims().values().filter(|claim| claim.is(conditions::REGISTERED)) {
            let image = claim.object.status.as_ref().and_then(|status| status.image_id.as_deref());
            if let Some(image) = image.filter(|image| current.contains(image))
                && let Some(kind) = claim.labels.get(labels::INSTANCE_TYPE)
                && let Some(node) = cluster.node_of(claim)
            {
                for resource in [MEMORY, POD_ENI] {
                    let amount = node.capacity.get(resource);
                    if amount > 0 {
                        self.0.entry(image.into()).or_default().lower((kind.clone(), resource), amount);
                    }
                }
            }
        }
    }

    pub fn of(&self, class: &EC2NodeClass) -> TypeMemory {
        let mut least = TypeMemory::default();
        for (key, &amount) in images(class).filter_map(|image| self.0.get(image.id.as_str())).flat_map(|seen| &seen.0) {
            least.lower(key.clone(), amount);
        }
        least
    }
}

impl TypeMemory {
    /// Replaces the estimates. What the kubelet holds back stays as it was.
    pub fn correct(&self, mut types: Vec<InstanceType>) -> Vec<InstanceType> {
        for kind in &mut types {
            if let Some(&real) = self.0.get(&(kind.name.clone(), POD_ENI)) {
                kind.capacity.set(POD_ENI, real);
                kind.allocatable.set(POD_ENI, real);
            }
            let Some(&real) = self.0.get(&(kind.name.clone(), MEMORY)) else { continue };
            let (estimate, usable) = (kind.capacity.get(MEMORY), kind.allocatable.get(MEMORY));
            kind.capacity.set(MEMORY, real);
            // With nothing left for pods, there is no telling by how much the reservations pass the estimate.
            if usable > 0 {
                kind.allocatable.set(MEMORY, (real - (estimate - usable)).max(0));
            }
        }
        types
    }

    fn lower(&mut self, key: (SmolStr, &'static str), amount: i64) {
        let least = self.0.entry(key).or_insert(amount);
        *least = amount.min(*least);
    }
}

fn images(class: &EC2NodeClass) -> impl Iterator<Item = &Ami> {
    class.status.iter().flat_map(|status| &status.amis)
}
