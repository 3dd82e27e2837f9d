//! Finds classes of pods by their labels, so that a plan visits only those that its selectors may concern.

use std::hash::BuildHasher;

use imbl::OrdSet;
use rustc_hash::FxBuildHasher;

use super::{ClassId, PodClass, Selector};

/// A label's key and value.
type Pair<'a> = (&'a str, &'a str);

/// Labels are held as hashes, so an answer may name a class too many.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClassIndex {
    by_label: OrdSet<(u64, ClassId)>,
    /// By one label that each required anti-affinity term asks of the pods that it avoids.
    by_avoided: OrdSet<(u64, ClassId)>,
}

/// A label that more classes have is no better a lead than any other.
const COMMON: usize = 64;

impl ClassIndex {
    pub(super) fn add(&mut self, class: &PodClass) {
        self.by_label.extend(labels(class));
        self.by_avoided.extend(avoided(class));
    }

    pub(super) fn remove(&mut self, class: &PodClass) {
        labels(class).for_each(|entry| _ = self.by_label.remove(&entry));
        avoided(class).for_each(|entry| _ = self.by_avoided.remove(&entry));
    }

    /// The classes that may match all the selectors. `None` if any may.
    pub fn selected_by<'s>(
        &self,
        selectors: impl Iterator<Item = &'s Selector>,
    ) -> Option<impl Iterator<Item = ClassId>> {
        let having = |anchor: Pair| under(&self.by_label, Some(anchor));
        let anchors = selectors.flat_map(Selector::anchors);
        anchors.min_by_key(|&anchor| having(anchor).take(COMMON).count()).map(having)
    }

    /// The classes whose required anti-affinity may select a pod with some of these labels. One may come twice.
    pub fn avoiding<'s>(&self, labels: impl Iterator<Item = Pair<'s>>) -> impl Iterator<Item = ClassId> {
        labels.map(Some).chain([None]).flat_map(|label| under(&self.by_avoided, label))
    }
}

fn under<'i>(index: &'i OrdSet<(u64, ClassId)>, label: Option<Pair>) -> impl Iterator<Item = ClassId> + use<'i> {
    let key = hash(label);
    index.range((key, ClassId::default())..).take_while(move |(found, _)| *found == key).map(|&(_, class)| class)
}

fn labels(class: &PodClass) -> impl Iterator<Item = (u64, ClassId)> {
    class.label_pairs().map(|label| (hash(Some(label)), class.id))
}

fn avoided(class: &PodClass) -> impl Iterator<Item = (u64, ClassId)> {
    class.anti_affinity.iter().map(|term| (hash(term.selector.anchors().next()), class.id))
}

fn hash(label: Option<Pair>) -> u64 {
    FxBuildHasher.hash_one(label)
}
