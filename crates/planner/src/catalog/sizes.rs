//! What nodes really offer. The cloud only estimates it from the class, and user data or the image may reserve more.
//!
//! A type that has been seen gets what its Nodes report. A shortfall is carried over to the others, a surplus is not.

use std::collections::BTreeMap;

use joiner_api::labels::annotations::{CLASS_HASH, CLASS_HASH_VERSION};
use joiner_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, POD_ENI, PODS};
use joiner_api::{EC2NodeClass, InstanceType, Resources, conditions, hash, labels};
use smol_str::SmolStr;

use super::TypeTable;
use crate::Snapshot;
use crate::model::{Claim, Node};

/// Device plugins report the other resources late, and not for every pool of a class.
const LEARNT: [&str; 5] = [CPU, MEMORY, PODS, EPHEMERAL_STORAGE, POD_ENI];

/// By node class.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sightings(BTreeMap<SmolStr, Seen>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Seen {
    edition: Edition,
    /// On its present images. A figure outlives its Node, and is forgotten when the class or its images change.
    kept: Sizes,
    /// On older images, which matters most just before a roll. A new image may be the cure, so these go with their Nodes.
    passing: Sizes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Edition {
    hash: String,
    images: Vec<String>,
}

/// The least that has been seen, by instance type.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sizes(BTreeMap<SmolStr, Size>);

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    capacity: Resources,
    allocatable: Resources,
}

impl Sightings {
    pub fn learn(&mut self, cluster: &Snapshot) {
        self.0.retain(|name, _| cluster.node_classes.contains_key(name));
        for (name, class) in &cluster.node_classes {
            let edition = Edition::of(class);
            let known = self.0.remove(name).filter(|seen| seen.edition == edition);
            let kept = known.map(|seen| seen.kept).unwrap_or_default();
            self.0.insert(name.clone(), Seen { edition, kept, passing: Sizes::default() });
        }
        for claim in cluster.claims().values() {
            if let Some(Seen { edition, kept, passing }) = self.0.get_mut(claim.node_class())
                && edition.describes(claim)
                && let Some((kind, node)) = claim.labels.get(labels::INSTANCE_TYPE).zip(cluster.node_of(claim))
            {
                let image = claim.object.status.as_ref().and_then(|status| status.image_id.as_ref());
                let sizes = if image.is_none_or(|image| edition.images.contains(image)) { kept } else { passing };
                let least = sizes.0.entry(kind.clone()).or_default();
                lower(&mut least.capacity, &node.capacity);
                lower(&mut least.allocatable, &node.allocatable);
            }
        }
    }

    /// The next [`Self::learn`] goes only by the Nodes that exist, as every replica can.
    pub fn forget(&mut self, class: &str) {
        self.0.remove(class);
    }

    pub fn of(&self, class: &str) -> Sizes {
        let figures = self.0.get(class).into_iter().flat_map(|seen| seen.passing.0.iter().chain(&seen.kept.0));
        Sizes(figures.map(|(kind, size)| (kind.clone(), size.clone())).collect())
    }
}

impl Edition {
    fn of(class: &EC2NodeClass) -> Self {
        let images = class.status.iter().flat_map(|status| &status.amis).map(|image| image.id.clone()).collect();
        Self { hash: hash::class_hash(&class.spec), images }
    }

    fn describes(&self, claim: &Claim) -> bool {
        match claim.has_foreign_hash(CLASS_HASH_VERSION) {
            true => !claim.is(conditions::DRIFTED),
            false => claim.annotation(CLASS_HASH) == Some(&self.hash),
        }
    }
}

/// A zero is a figure that the kubelet has yet to report.
fn lower(least: &mut Resources, reported: &Resources) {
    for (name, amount) in LEARNT.map(|name| (name, reported.get(name))).into_iter().filter(|&(_, amount)| amount > 0) {
        least.set(name, least.stated(name).map_or(amount, |known| known.min(amount)));
    }
}

/// Whether the Node offers less than its type is thought to.
pub fn falls_short(node: &Node, kind: &InstanceType) -> bool {
    LEARNT.into_iter().any(|name| (1..kind.allocatable.get(name)).contains(&node.allocatable.get(name)))
}

/// A type as it was estimated, and as it is.
type Sample<'a> = (&'a InstanceType, &'a Size);

impl Sizes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn correct(&self, estimates: &TypeTable) -> TypeTable {
        let seen = estimates.types().iter().filter_map(|kind| Some((&**kind, self.0.get(&kind.name)?)));
        let samples: Vec<Sample> = seen.collect();
        estimates.resized(|kind| {
            let (mut capacity, mut allocatable) = (kind.capacity.clone(), kind.allocatable.clone());
            for name in LEARNT {
                let own = self.0.get(&kind.name).and_then(|size| size.of(name));
                if let Some((whole, usable)) = own.or_else(|| carried_over(kind, name, &samples)) {
                    capacity.set(name, whole);
                    allocatable.set(name, usable);
                }
            }
            (capacity, allocatable)
        })
    }
}

impl Size {
    /// The capacity, and the allocatable part of it.
    fn of(&self, name: &str) -> Option<(i64, i64)> {
        self.capacity.stated(name).zip(self.allocatable.stated(name))
    }
}

/// A guess that is too low may rule a type out for good, while one that is too high is put right by its first Node. So
/// where the samples allow several readings, this takes the milder.
fn carried_over(kind: &InstanceType, name: &str, samples: &[Sample]) -> Option<(i64, i64)> {
    let (whole, usable) = (kind.capacity.get(name), kind.allocatable.get(name));
    let samples = || {
        let figures = samples
            .iter()
            .filter_map(|(kind, size)| Some(((kind.capacity.get(name), kind.allocatable.get(name)), size.of(name)?)));
        figures.filter(|((_, estimate), _)| *estimate > 0)
    };
    let distance = |other: i64| scale(other.max(whole), 1000, other.min(whole));
    let ((guessed_whole, guessed_usable), (real_whole, real_usable)) =
        samples().min_by_key(|&((estimate, _), (_, real))| (distance(estimate), real)).filter(|_| usable > 0)?;
    match name {
        CPU | MEMORY => {
            let shrunk = scale(whole, real_whole.min(guessed_whole), guessed_whole);
            let hidden = ((real_whole - real_usable) - (guessed_whole - guessed_usable)).max(0);
            // What a large node holds back may be a share of it, and not an amount.
            let hidden = hidden.min(scale(hidden, whole, guessed_whole).max(usable / 4));
            Some((shrunk, (usable - (whole - shrunk) - hidden).max(0)))
        }
        PODS if real_usable < guessed_usable => {
            // One limit for all types shows as the same figure on two that should differ.
            let is_fixed =
                samples().any(|((_, estimate), (_, real))| real == real_usable && estimate != guessed_usable);
            let most = if is_fixed { real_usable } else { real_usable.max(scale(usable, real_usable, guessed_usable)) };
            Some((whole.min(most), usable.min(most)))
        }
        // Types that use their own disks have other sizes.
        EPHEMERAL_STORAGE if whole == guessed_whole => Some((whole.min(real_whole), usable.min(real_usable))),
        _ => None,
    }
}

fn scale(amount: i64, times: i64, over: i64) -> i64 {
    (i128::from(amount) * i128::from(times) / i128::from(over.max(1))).try_into().unwrap_or(i64::MAX)
}
