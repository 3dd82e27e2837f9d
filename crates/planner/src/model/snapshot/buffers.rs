//! CapacityBuffers, and the workloads that give virtual pods their shape.

use std::sync::Arc;

use imbl::OrdMap;
use joiner_api::CapacityBuffer;
use smol_str::SmolStr;

use super::Snapshot;
use crate::model::buffer::POD_TEMPLATE;
use crate::model::{Buffer, Key, Pod, Workload};

impl Snapshot {
    /// Its template may be put before it or after. Answers with the buffer that it replaces.
    pub fn put_buffer(&mut self, mut object: CapacityBuffer) -> Option<Arc<Buffer>> {
        object.metadata.managed_fields = None;
        let buffer = Buffer::new(object, |source| self.workloads.get(source));
        let old = self.remove_buffer(&buffer.key);
        if let Ok(resolved) = &buffer.resolved {
            self.share_class(&resolved.class);
        }
        self.buffers.insert(buffer.key.clone(), Arc::new(buffer));
        old
    }

    pub fn remove_buffer(&mut self, key: &Key) -> Option<Arc<Buffer>> {
        let buffer = self.buffers.remove(key)?;
        if let Ok(resolved) = &buffer.resolved {
            self.release_class(resolved.class.id);
        }
        Some(buffer)
    }

    /// Answers whether that changed a pod's spreads or, as [`Self::remove_workload`] does, a template that is in use.
    pub fn put_workload(&mut self, workload: Workload) -> bool {
        let source = (workload.kind.clone(), workload.key.clone());
        let is_new = self.workloads.get(&source) != Some(&workload);
        if !is_new {
            return false;
        }
        let selector = workload.selector.clone();
        let is_first = self.workloads.insert(source.clone(), workload).is_none();
        let has_respread =
            is_first && source.0 == "StatefulSet" && self.respread_selected(&source.1, [&selector].into_iter());
        self.reshape(&source) || has_respread
    }

    pub fn remove_workload(&mut self, kind: &str, key: &Key) -> bool {
        let source = (kind.into(), key.clone());
        self.workloads.remove(&source).is_some() && self.reshape(&source)
    }

    fn reshape(&mut self, source: &(SmolStr, Key)) -> bool {
        let shaped: Vec<_> = self.buffers.values().filter(|buffer| buffer.is_shaped_by(source)).cloned().collect();
        shaped.iter().for_each(|buffer| drop(self.put_buffer(buffer.object.clone())));
        (source.0 == POD_TEMPLATE && self.reshape_requests(&source.1)) || !shaped.is_empty()
    }

    pub fn buffers(&self) -> &OrdMap<Key, Arc<Buffer>> {
        &self.buffers
    }

    /// The virtual pods of all buffers. They are not among [`Self::pods`].
    pub fn buffer_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.buffers.values().flat_map(|buffer| buffer.pods())
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values()
    }
}
