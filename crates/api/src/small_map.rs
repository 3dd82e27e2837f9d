//! A map by name for a handful of entries. A `BTreeMap` allocates room for eleven, and every kind of pod holds several.

use std::fmt;

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

/// In order of name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SmallMap<V>(Vec<(SmolStr, V)>);

impl<V> SmallMap<V> {
    pub fn get(&self, name: &str) -> Option<&V> {
        self.position(name).ok().map(|index| &self.0[index].1)
    }

    /// Sets the name's value to what `merge` makes of the one that it has.
    pub fn merge(&mut self, name: SmolStr, merge: impl FnOnce(Option<&V>) -> V) {
        match self.position(&name) {
            Ok(index) => self.0[index].1 = merge(Some(&self.0[index].1)),
            Err(index) => {
                self.0.reserve_exact(self.0.is_empty().into());
                self.0.insert(index, (name, merge(None)));
            }
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<V> {
        self.position(name).ok().map(|index| self.0.remove(index).1)
    }

    pub fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.0.retain(|(_, value)| keep(value));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, &V)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.as_str().cmp(name))
    }
}

impl<V> Default for SmallMap<V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<V: fmt::Debug> fmt::Debug for SmallMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The ids of pod classes, which claims store, are digests of this form.
impl<V: Serialize> Serialize for SmallMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
