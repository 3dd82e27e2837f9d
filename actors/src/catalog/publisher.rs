//! Keeps the published catalog true to the facts that are in force, and announces each change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_cluster::{Kind, Kube};
use joiner_planner::Catalog;
use joiner_planner::catalog::TypeTable;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::facts::{Fact, Facts, apply};
use crate::stock::Published;

pub(super) struct Publisher {
    kube: Kube,
    stock: watch::Sender<Published>,
    in_force: BTreeSet<Fact>,
}

impl Publisher {
    pub fn new(kube: &Kube, stock: watch::Sender<Published>) -> Self {
        Self { kube: kube.clone(), stock, in_force: BTreeSet::new() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.stock.borrow().catalog.clone()
    }

    pub fn begin_build(&self) {
        self.stock.send_modify(|stock| stock.is_building = true);
    }

    pub fn install(&self, mut catalog: Catalog, tables: BTreeMap<SmolStr, Arc<TypeTable>>) {
        apply(&self.in_force, &tables, &mut catalog);
        self.stock.send_modify(|stock| {
            (stock.catalog, stock.tables) = (Arc::new(catalog), tables);
            (stock.revision, stock.is_building) = (stock.revision + 1, false);
        });
        self.kube.announce(Kind::Catalog);
    }

    pub fn change_facts(&self, change: impl FnOnce(&mut Facts)) {
        self.stock.send_modify(|stock| change(&mut stock.facts));
    }

    /// Answers with when the next fact expires.
    pub fn apply_facts(&mut self) -> Option<Instant> {
        let mut next = None;
        self.stock.send_modify(|stock| {
            let in_force;
            (in_force, next) = stock.facts.in_force();
            if in_force != self.in_force {
                apply(&in_force, &stock.tables, Arc::make_mut(&mut stock.catalog));
                self.in_force = in_force;
                self.kube.announce(Kind::Shortages);
            }
        });
        next
    }
}
