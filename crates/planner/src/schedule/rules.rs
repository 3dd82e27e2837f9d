//! kube-scheduler's rules, each written once for every stage. [`crate::check`] has its own.
//!
//! | Rule | Module |
//! |---|---|
//! | Taints and node affinity | [`node`] |
//! | Resources | [`amounts`] |
//! | Host ports | [`ports`] |
//! | Volumes and attach limits | [`volumes`] |
//! | Dynamic resource allocation | [`devices`] |
//! | Spread, affinity and anti-affinity | [`topology`], over the sets of pods in [`counters`] |
//! | Where DaemonSets run | [`daemons`] |

pub(crate) mod amounts;
mod counters;
mod daemons;
mod devices;
mod node;
mod ports;
mod topology;
mod volumes;

pub(crate) use self::amounts::{Amounts, Axes, UNLIMITED, fits};
pub(crate) use self::counters::{Definition, Membership, SpreadScope, TopologyIndex};
pub use self::daemons::Daemon;
pub(crate) use self::daemons::{DaemonAffinity, daemon_affinities};
pub(crate) use self::devices::{
    DeviceNeeds, Holdings, Inventory, Own, Place, counted_driver, is_device_amount, unequipped,
};
pub(crate) use self::node::{Mismatch, NodeFilter, node_refusal};
pub(crate) use self::ports::is_port_taken;
pub(crate) use self::topology::{Counter, DomainCounts, DomainRule, HostCounts, TopologyRules};
pub(crate) use self::volumes::{Extras, Needs, NeedsResolver, attachments, reaches_volumes};
