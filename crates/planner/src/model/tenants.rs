//! The pods bound to one node, and what they take of it.

use std::sync::Arc;

use joiner_api::Resources;

use super::{ClassId, Pod};

#[derive(Debug, Clone, Default)]
pub struct Tenants {
    /// In order of key.
    pub pods: Vec<Arc<Pod>>,
    /// Requested by those that are not terminal.
    pub requests: Resources,
    /// The daemons' part of `requests`.
    pub daemon_requests: Resources,
    /// The class of each active pod, in order. Counting these spares a visit to every pod.
    pub active: Vec<ClassId>,
}

impl Tenants {
    pub(super) fn admit(&mut self, pod: &Arc<Pod>) {
        self.pods.insert(self.pods.partition_point(|other| other.key < pod.key), pod.clone());
        if pod.is_active() {
            self.active.insert(self.active.partition_point(|&id| id < pod.class.id), pod.class.id);
        }
        self.account(pod, Resources::add);
    }

    pub(super) fn release(&mut self, pod: &Pod) {
        self.pods.remove(self.pods.partition_point(|other| other.key < pod.key));
        if pod.is_active() {
            self.active.remove(self.active.partition_point(|&id| id < pod.class.id));
        }
        self.account(pod, Resources::subtract);
    }

    fn account(&mut self, pod: &Pod, change: fn(&mut Resources, &Resources)) {
        if !pod.is_terminal() {
            change(&mut self.requests, &pod.class.requests);
            if pod.class.is_daemon() {
                change(&mut self.daemon_requests, &pod.class.requests);
            }
        }
    }
}
