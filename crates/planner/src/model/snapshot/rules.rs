//! Lets a model of the fleet live under the rules of the real cluster.

use std::sync::Arc;

use super::Snapshot;

impl Snapshot {
    /// Takes all that is neither a pod, a Node nor a claim.
    pub(crate) fn take_rules_of(&mut self, real: &Self) {
        let mut own = std::mem::take(self);
        for key in own.buffers.clone().keys().filter(|key| !real.buffers.contains_key(*key)) {
            own.remove_buffer(key);
        }
        // Each holds a share of its class, which pods hold too.
        for (key, buffer) in &real.buffers {
            if own.buffers.get(key).is_none_or(|known| !Arc::ptr_eq(known, buffer)) {
                own.remove_buffer(key);
                buffer.resolved.iter().for_each(|resolved| drop(own.share_class(&resolved.class)));
                own.buffers.insert(key.clone(), buffer.clone());
            }
        }
        *self = Self {
            pods: own.pods,
            unbound: own.unbound,
            nominated: own.nominated,
            moves: own.moves,
            tenants: own.tenants,
            classes: own.classes,
            class_index: own.class_index,
            daemon_classes: own.daemon_classes,
            nodes: own.nodes,
            likenesses: own.likenesses,
            nodes_by_provider: own.nodes_by_provider,
            claims: own.claims,
            claims_by_provider: own.claims_by_provider,
            claims_by_pool: own.claims_by_pool,
            ..real.clone()
        };
    }
}
