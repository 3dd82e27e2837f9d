//! The label, annotation and finalizer keys that Joiner reads and writes.

use std::collections::BTreeMap;

use smol_str::SmolStr;

pub type Labels = BTreeMap<SmolStr, SmolStr>;

pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
pub const NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const RESERVATION_ID: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
pub const RESERVATION_INTERRUPTIBLE: &str = "karpenter.k8s.aws/capacity-reservation-interruptible";
pub const PLACEMENT_GROUP_ID: &str = "karpenter.k8s.aws/placement-group-id";
pub const PLACEMENT_GROUP_PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const SIZE: &str = "karpenter.k8s.aws/instance-size";

/// Followed by one of [`INSTANCE_FACTS`].
pub const INSTANCE_PREFIX: &str = "karpenter.k8s.aws/instance-";
pub const INSTANCE_FACTS: [&str; 22] = [
    "hypervisor",
    "encryption-in-transit-supported",
    "category",
    "capability-flex",
    "family",
    "generation",
    "size",
    "local-nvme",
    "cpu",
    "cpu-manufacturer",
    "cpu-sustained-clock-speed-mhz",
    "memory",
    "ebs-bandwidth",
    "network-bandwidth",
    "tenancy",
    "gpu-name",
    "gpu-manufacturer",
    "gpu-count",
    "gpu-memory",
    "accelerator-name",
    "accelerator-manufacturer",
    "accelerator-count",
];

/// The well-known keys that do not start with [`INSTANCE_PREFIX`].
pub const WELL_KNOWN: [&str; 14] = [
    NODE_POOL,
    CAPACITY_TYPE,
    ZONE,
    ZONE_ID,
    REGION,
    INSTANCE_TYPE,
    WINDOWS_BUILD,
    ARCH,
    OS,
    RESERVATION_ID,
    RESERVATION_TYPE,
    RESERVATION_INTERRUPTIBLE,
    PLACEMENT_GROUP_ID,
    PLACEMENT_GROUP_PARTITION,
];

pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const NODE_CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";

pub mod annotations {
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
    pub const REBOOT_GRACE: &str = "karpenter.sh/reboot-termination-grace-period";
    pub const PRE_BOOT_ID: &str = "karpenter.sh/reboot-pre-boot-id";
    pub const DISRUPTION_COST: &str = "karpenter.sh/disruption-cost";
    pub const POD_DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
    pub const POOL_HASH: &str = "karpenter.sh/nodepool-hash";
    pub const POOL_HASH_VERSION: &str = "karpenter.sh/nodepool-hash-version";
    pub const CLASS_HASH: &str = "karpenter.k8s.aws/ec2nodeclass-hash";
    pub const CLASS_HASH_VERSION: &str = "karpenter.k8s.aws/ec2nodeclass-hash-version";
    pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";
    pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
    pub const PRICE_OVERLAY_APPLIED: &str = "karpenter.sh/price-overlay-applied";
    pub const CAPACITY_OVERLAY_APPLIED: &str = "karpenter.sh/capacity-overlay-applied";
    /// On a claim: the drivers, with commas, whose devices its node is bought for.
    pub const DRA_DRIVERS: &str = "karpenter.sh/requested-dra-drivers";
    pub const INSTANCE_PROFILE: &str = "karpenter.k8s.aws/instance-profile-name";
    pub const TAGGED: &str = "karpenter.k8s.aws/tagged";
    pub const CLUSTER_NAME_TAGGED: &str = "compatibility.karpenter.k8s.aws/cluster-name-tagged";

    /// On a claim: the pod classes it was planned for, so that nobody plans them twice.
    pub const POD_CLASSES: &str = "joiner.sh/pod-classes";
    /// On a claim: the same by kin, which finds those pods and their successors whatever happens to their labels.
    pub const POD_KINS: &str = "joiner.sh/pod-kins";
    /// On a claim whose Node took none of the pods that it was bought for: why.
    pub const UNFIT: &str = "joiner.sh/unfit";
    /// On a Node: Joiner has cordoned it until its DaemonSets have their pods there.
    pub const AWAITS_DAEMONS: &str = "joiner.sh/awaits-daemons";
    /// On a pool: what has lately gone otherwise than planned.
    pub const SETBACKS: &str = "joiner.sh/setbacks";
    /// On a claim: the claims it replaces, which admission credits against the pool's limits.
    pub const REPLACES: &str = "joiner.sh/replaces";
    /// On a claim: the pool that planned it and that pool's epoch, as `pool/epoch`.
    pub const PLANNED_BY: &str = "joiner.sh/planned-by";
    /// On a claim: its share of one fleet request, written before the request is sent.
    pub const LAUNCH: &str = "joiner.sh/launch";
    /// On a claim: the disruption command that is removing it, or that it is a replacement for.
    pub const COMMAND: &str = "joiner.sh/command";
    /// On a claim that was bought for a pod that a move stranded: how often in a row that pod has been moved.
    pub const STRANDED: &str = "joiner.sh/stranded";
    /// On a claim: when EC2 advised that its spot instance be rebalanced.
    pub const REBALANCE_ADVISED: &str = "joiner.sh/rebalance-advised";
    /// On a claim: the DaemonSet templates that it was launched to make room for, as a JSON list of digests.
    pub const ROOM_FOR: &str = "joiner.sh/room-for";
    /// On a pool: the time from which a DaemonSet's new pod may have a node replaced. Empty until its owner sets it.
    pub const DAEMONS_SINCE: &str = "joiner.sh/daemons-since";
    /// On a class: its [`baseline`](crate::hash::baseline).
    pub const HASH_BASELINE: &str = "joiner.sh/hash-baseline";
    /// On a claim: the id of its command, once that has taken its turn at the PodDisruptionBudgets.
    pub const DRAINS_NEXT: &str = "joiner.sh/drains-next";
    /// On a pool: the claims that it gave up in the last hour, each with the time by which it was deleted.
    pub const RECENT_DISRUPTIONS: &str = "joiner.sh/recent-disruptions";
    /// On a pool: how far its roll has got, and the pods whose successors it waits for.
    pub const ROLL: &str = "joiner.sh/roll";
    /// On a claim: the ProvisioningRequest or PodGroup that it was bought for, as `Kind/namespace/name`.
    pub const GANG: &str = "joiner.sh/gang";
    /// On a ProvisioningRequest or PodGroup: the room that is set aside for it, and how far the search has got.
    pub const BOOKING: &str = "joiner.sh/booking";
    /// On a claim: the times of its latest reboots.
    pub const REBOOTS: &str = "joiner.sh/reboots";
    /// On a claim: why it was deleted, when that was not voluntary.
    pub const DELETED_FOR: &str = "joiner.sh/deleted-for";
}

/// Whether the cloud or the pool's name, rather than the user, gives this label its value.
pub fn is_well_known(key: &str) -> bool {
    WELL_KNOWN.contains(&key) || key.strip_prefix(INSTANCE_PREFIX).is_some_and(|fact| INSTANCE_FACTS.contains(&fact))
}

/// Whether the key lies in one of Karpenter's domains without being well known.
pub fn is_reserved(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    let within = |domain| prefix.strip_suffix(domain).is_some_and(|rest: &str| rest.is_empty() || rest.ends_with('.'));
    (within("karpenter.sh") || within("karpenter.k8s.aws")) && !is_well_known(key)
}

/// The stable spelling of a key that has an older or a driver-specific one.
pub fn normalize(key: &str) -> &str {
    match key {
        "failure-domain.beta.kubernetes.io/zone" | "topology.ebs.csi.aws.com/zone" => ZONE,
        "failure-domain.beta.kubernetes.io/region" => REGION,
        "beta.kubernetes.io/arch" => ARCH,
        "beta.kubernetes.io/os" => OS,
        "beta.kubernetes.io/instance-type" => INSTANCE_TYPE,
        stable => stable,
    }
}

/// Copies labels out of an API object.
pub fn compact<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}
