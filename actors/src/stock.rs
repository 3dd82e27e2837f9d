//! What the Cataloguer has last published. Only it writes, and anyone may read on any thread.

use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_planner::Catalog;
use joiner_planner::catalog::TypeTable;
use smol_str::SmolStr;
use tokio::sync::watch;

use crate::facts::Facts;

/// A cheap handle.
#[derive(Clone)]
pub struct Stock(pub(crate) watch::Receiver<Published>);

#[derive(Default)]
pub(crate) struct Published {
    /// With the facts applied.
    pub catalog: Arc<Catalog>,
    pub tables: BTreeMap<SmolStr, Arc<TypeTable>>,
    pub facts: Facts,
    /// How many catalogs have been installed.
    pub revision: u64,
    /// A newer catalog is on its way, and will be announced.
    pub is_building: bool,
}

impl Stock {
    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.borrow().catalog.clone()
    }

    /// A node class's instance types before overlays, for a claim whose pool has no market.
    pub fn type_table(&self, node_class: &str) -> Option<Arc<TypeTable>> {
        self.0.borrow().tables.get(node_class).cloned()
    }

    /// Zero until the first catalog is there.
    pub(crate) fn revision(&self) -> u64 {
        self.0.borrow().revision
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Published) -> T) -> T {
        read(&self.0.borrow())
    }
}
