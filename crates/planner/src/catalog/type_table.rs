//! The instance types of one node class, with their labels interned into columns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_api::{InstanceType, Offering, Requirement, Resources};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::model::device::SliceSpec;

#[derive(Debug)]
pub struct TypeTable {
    /// In order of name.
    pub(super) types: Vec<Arc<InstanceType>>,
    /// Where each type's offerings start in a column.
    pub(super) first_row: Vec<u32>,
    columns: Arc<BTreeMap<SmolStr, Column>>,
    pub(super) layouts: Arc<Layouts>,
}

/// The devices that the types are expected to publish.
#[derive(Debug, Default)]
pub(super) struct Layouts {
    pub distinct: Vec<Vec<SliceSpec>>,
    /// By type, for those that have any.
    pub of_type: FxHashMap<usize, usize>,
}

/// One label's value for every offering.
#[derive(Debug)]
pub(crate) struct Column {
    /// The distinct values. `None` is "no such label".
    pub values: Vec<Option<SmolStr>>,
    pub rows: Vec<u16>,
}

impl TypeTable {
    pub fn new(mut types: Vec<InstanceType>) -> Self {
        types.sort_by(|a, b| a.name.cmp(&b.name));
        let of_types = types.iter().flat_map(|kind| kind.labels.keys().map(SmolStr::as_str));
        let keys: BTreeSet<&str> = of_types.chain(Offering::KEYS).collect();
        let columns = Arc::new(keys.into_iter().map(|key| (key.into(), Column::new(key, &types))).collect());
        let sizes = types.iter().map(|kind| kind.offerings.len() as u32);
        let first_row = sizes.scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect();
        let layouts = Arc::new(Layouts::new(&types));
        Self { types: types.into_iter().map(Arc::new).collect(), first_row, columns, layouts }
    }

    /// With each type's capacity and allocatable as `size` gives them. All that stays the same is shared.
    pub(super) fn resized(&self, size: impl Fn(&InstanceType) -> (Resources, Resources)) -> Self {
        let resize = |kind: &Arc<InstanceType>| match size(kind) {
            (capacity, allocatable) if capacity == kind.capacity && allocatable == kind.allocatable => kind.clone(),
            (capacity, allocatable) => Arc::new(InstanceType { capacity, allocatable, ..InstanceType::clone(kind) }),
        };
        let types = self.types.iter().map(resize).collect();
        Self { types, first_row: self.first_row.clone(), columns: self.columns.clone(), layouts: self.layouts.clone() }
    }

    pub fn types(&self) -> &[Arc<InstanceType>] {
        &self.types
    }

    pub(crate) fn column(&self, key: &str) -> Option<&Column> {
        self.columns.get(key)
    }
}

impl Layouts {
    fn new(types: &[InstanceType]) -> Self {
        let mut all = Self::default();
        for (index, slices) in types.iter().map(SliceSpec::foreseen).enumerate().filter(|(_, it)| !it.is_empty()) {
            let known = all.distinct.iter().position(|other| *other == slices);
            all.of_type.insert(index, known.unwrap_or(all.distinct.len()));
            all.distinct.extend(known.is_none().then_some(slices));
        }
        all
    }
}

impl Column {
    fn new(key: &str, types: &[InstanceType]) -> Self {
        let (mut values, mut rows, mut known) = (Vec::new(), Vec::new(), FxHashMap::default());
        for kind in types {
            let of_type = kind.labels.get(key).map(SmolStr::as_str);
            for offering in &kind.offerings {
                let value = offering.label(key).or(of_type);
                rows.push(*known.entry(value).or_insert_with(|| {
                    values.push(value.map(SmolStr::from));
                    values.len() as u16 - 1
                }));
            }
        }
        Self { values, rows }
    }

    /// Whether each distinct value passes.
    pub fn verdicts(&self, requirement: &Requirement) -> Vec<bool> {
        self.values.iter().map(|value| requirement.allows(value.as_deref())).collect()
    }
}
