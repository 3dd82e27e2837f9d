//! The tenures that this replica is running.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;
use tracing::info;

use super::lease::Subject;
use crate::start::{Place, Role};
use crate::{Epoch, Replica, Tenure};

pub(super) struct Tenures {
    replica: Replica,
    workplace: Place,
    running: BTreeMap<Subject, Tenure>,
    /// Those that are finishing their last writes before the replica resigns.
    retiring: BTreeSet<Subject>,
    /// The epoch in which each pool was last given up.
    spent: BTreeMap<Subject, Epoch>,
}

impl Tenures {
    pub fn new(replica: &Replica, workplace: Place) -> Self {
        let (running, retiring, spent) = Default::default();
        Self { replica: replica.clone(), workplace, running, retiring, spent }
    }

    pub fn is_running(&self, subject: &Subject) -> bool {
        self.running.contains_key(subject)
    }

    pub fn is_spent(&self, subject: &Subject, epoch: Epoch) -> bool {
        self.spent.get(subject) == Some(&epoch)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.retiring.is_empty()
    }

    pub fn begin(&mut self, subject: Subject, epoch: Epoch) {
        if self.is_running(&subject) {
            return;
        }
        let (role, pool) = match &subject {
            Subject::Member(_) => (Role::Member, SmolStr::default()),
            Subject::Duties => (Role::Duties, SmolStr::default()),
            Subject::Pool(pool) => (Role::Pool, pool.clone()),
        };
        announce(&subject, epoch, "acquired");
        let tenure = Tenure::new(&self.replica, pool, epoch);
        self.spent.remove(&subject);
        self.replica.0.ledger.book().held.insert(subject.clone(), epoch);
        self.running.insert(subject, tenure.clone());
        self.workplace.run(move || role.start_actors(&tenure));
    }

    /// Ends tenures at once, with their writes under way.
    pub fn end_unless(&mut self, keep: impl Fn(&Subject, Epoch) -> bool) {
        let lost = self.running.iter().filter(|(subject, tenure)| !keep(subject, tenure.epoch()));
        for subject in lost.map(|(subject, _)| subject.clone()).collect::<Vec<_>>() {
            self.take(&subject, "lost").iter().for_each(Tenure::end);
        }
    }

    /// The caller winds the tenure down.
    pub fn retire(&mut self, subject: &Subject, epoch: Epoch) -> Option<Tenure> {
        self.spent.insert(subject.clone(), epoch);
        self.take(subject, "released")
    }

    /// The caller winds each down, and then calls [`Tenures::retired`].
    pub fn retire_all(&mut self) -> Vec<(Subject, Tenure)> {
        let subjects: Vec<_> = self.running.keys().cloned().collect();
        self.retiring.extend(subjects.iter().cloned());
        subjects.into_iter().filter_map(|subject| Some((subject.clone(), self.take(&subject, "released")?))).collect()
    }

    pub fn retired(&mut self, subject: &Subject) {
        self.retiring.remove(subject);
    }

    fn take(&mut self, subject: &Subject, how: &'static str) -> Option<Tenure> {
        let tenure = self.running.remove(subject)?;
        tenure.close();
        self.replica.0.ledger.book().held.remove(subject);
        announce(subject, tenure.epoch(), how);
        Some(tenure)
    }
}

impl Drop for Tenures {
    fn drop(&mut self) {
        self.running.values().for_each(Tenure::end);
    }
}

fn announce(subject: &Subject, epoch: Epoch, change: &'static str) {
    match subject {
        Subject::Member(_) => {}
        Subject::Duties => info!("{change} the duties"),
        Subject::Pool(pool) => {
            info!(%pool, epoch, "{change} nodepool");
            metrics::counter!("joiner_nodepool_handovers_total", "change" => change).increment(1);
        }
    }
}
