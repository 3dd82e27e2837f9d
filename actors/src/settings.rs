//! What the command line tells the actors.

use std::time::Duration;

use joiner_cluster::Resource;
use joiner_planner::decide;

#[derive(Debug, Clone)]
pub struct Settings {
    pub cluster_name: String,
    /// The pod's name. A replica that starts under a name takes over from whoever had it before.
    pub replica_name: String,
    /// Where the Leases are kept.
    pub namespace: String,
    /// Off: this replica owns everything, and reads and writes no Lease.
    pub leader_election: bool,
    pub duties_lease: String,
    pub batch_idle: Duration,
    pub batch_max: Duration,
    pub planner: decide::Settings,
    /// Writes a second, for each kind of object.
    pub kube_qps: u32,
    pub kube_burst: u32,
    /// Whether to export a series for each node, pod and claim.
    pub state_metrics: bool,
    /// Whether interruptions are announced.
    pub has_queue: bool,
    pub gates: Gates,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gates {
    pub reserved_capacity: bool,
    pub legacy_repair: bool,
    pub node_overlay: bool,
    pub capacity_buffer: bool,
}

impl Settings {
    pub(crate) fn watches(&self, resource: Resource) -> bool {
        match resource {
            Resource::Overlays => self.gates.node_overlay,
            Resource::StatefulSets if !self.planner.default_spreads.is_empty() => true,
            _ if resource.is_for_buffers() => self.gates.capacity_buffer,
            // They also tell which extended resources a Node need not list.
            Resource::DeviceClasses => true,
            _ if resource.is_for_devices() => self.planner.plans_devices,
            _ => true,
        }
    }

    /// Karpenter serves no gang, so to its shadow their pods are like any others.
    pub(crate) fn shadow_watches(&self, resource: Resource) -> bool {
        let is_for_gangs = resource == Resource::PodTemplates && !self.gates.capacity_buffer;
        self.watches(resource) && resource.gang_kind().is_none() && !is_for_gangs
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: "joiner".into(),
            replica_name: "joiner".into(),
            namespace: "kube-system".into(),
            leader_election: true,
            duties_lease: joiner_shard::lease::DEFAULT_DUTIES.into(),
            batch_idle: Duration::from_secs(1),
            batch_max: Duration::from_secs(10),
            planner: decide::Settings::default(),
            kube_qps: 200,
            kube_burst: 300,
            state_metrics: true,
            has_queue: true,
            gates: Gates::default(),
        }
    }
}

impl Default for Gates {
    fn default() -> Self {
        Self { reserved_capacity: true, legacy_repair: false, node_overlay: false, capacity_buffer: false }
    }
}
