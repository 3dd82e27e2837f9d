//! Dynamic resource allocation: the devices that drivers publish, and the claims on them. All are read with serde.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use joiner_api::quantity::{self, BadQuantity};
use joiner_api::{InstanceType, Requirements};
use k8s_openapi::api::core::v1::NodeSelector;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;
use serde::de::IgnoredAny;
use smol_str::SmolStr;

use super::Key;
use super::cel::DeviceSelector;
use super::pod_class::node_term;

#[derive(Debug, Clone, Default)]
pub struct Devices {
    /// Off, a pod with a ResourceClaim is never planned.
    pub enabled: bool,
    pub classes: OrdMap<SmolStr, Arc<DeviceClass>>,
    pub slices: OrdMap<SmolStr, Arc<DeviceSlice>>,
    pub claims: OrdMap<Key, Arc<DeviceClaim>>,
}

impl Devices {
    /// Whether a DeviceClass stands behind this extended resource, which a Node then need not list.
    pub fn serves(&self, resource: &str) -> bool {
        match resource.strip_prefix("deviceclass.resource.kubernetes.io/") {
            Some(class) => self.classes.contains_key(class),
            None => self.classes.values().any(|class| class.spec.extended_resource_name == resource),
        }
    }

    /// Whether a driver has published a whole pool of a Node's own devices.
    pub(crate) fn has_published(&self, driver: &str, node: &str) -> bool {
        let slices = self.slices.values().map(|slice| &slice.spec);
        !complete(slices.filter(|slice| slice.driver == driver && slice.node_name.as_deref() == Some(node))).is_empty()
    }
}

/// In thousandths.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Quantity")]
pub(crate) struct Amount(pub i64);

impl TryFrom<Quantity> for Amount {
    type Error = BadQuantity;

    fn try_from(text: Quantity) -> Result<Self, BadQuantity> {
        quantity::parse_milli(&text.0).map(Self)
    }
}

/// The nodes from which something can be used.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "NodeSelector")]
pub(crate) struct Access {
    /// Any one will do: labels to have, and perhaps a name.
    pub terms: Vec<(Requirements, Option<SmolStr>)>,
}

impl Access {
    pub fn everywhere() -> Self {
        Self { terms: vec![(Requirements::default(), None)] }
    }
}

impl From<NodeSelector> for Access {
    fn from(selector: NodeSelector) -> Self {
        let mut terms = Vec::new();
        for term in &selector.node_selector_terms {
            match term.match_fields.as_deref().unwrap_or_default() {
                [] => terms.push((node_term(term), None)),
                [field] if field.operator == "In" => {
                    terms.extend(field.values.iter().flatten().map(|name| (node_term(term), Some(name.into()))));
                }
                _ => {}
            }
        }
        Self { terms }
    }
}

/// Only its presence matters.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(from = "IgnoredAny")]
pub(crate) struct Present;

impl From<IgnoredAny> for Present {
    fn from(_: IgnoredAny) -> Self {
        Self
    }
}

macro_rules! read {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $visibility struct $name { $($fields)* }
    )*};
}

read! {
    pub struct DeviceClass {
        pub(crate) spec: ClassSpec,
    }

    pub(crate) struct ClassSpec {
        pub selectors: Vec<DeviceSelector>,
        pub extended_resource_name: SmolStr,
    }

    /// A ResourceSlice.
    pub struct DeviceSlice {
        pub(crate) spec: SliceSpec,
    }

    pub(crate) struct SliceSpec {
        pub driver: SmolStr,
        pub pool: DevicePool,
        pub node_name: Option<SmolStr>,
        pub node_selector: Option<Access>,
        pub all_nodes: bool,
        pub devices: Vec<Device>,
        pub shared_counters: Vec<Counters>,
    }

    pub(crate) struct DevicePool {
        pub name: SmolStr,
        pub generation: i64,
        pub resource_slice_count: usize,
    }

    pub(crate) struct Device {
        pub name: SmolStr,
        pub attributes: BTreeMap<SmolStr, Attribute>,
        pub capacity: BTreeMap<SmolStr, Capacity>,
        pub consumes_counters: Vec<Counters>,
        pub node_name: Option<SmolStr>,
        pub node_selector: Option<Access>,
        pub all_nodes: bool,
        pub allow_multiple_allocations: bool,
        pub taints: Vec<DeviceTaint>,
    }

    pub(crate) struct DeviceTaint {
        pub effect: SmolStr,
    }

    pub(crate) struct Attribute {
        pub int: Option<i64>,
        pub bool: Option<bool>,
        pub string: Option<SmolStr>,
        pub version: Option<SmolStr>,
    }

    pub(crate) struct Capacity {
        pub value: Amount,
        pub request_policy: RequestPolicy,
    }

    pub(crate) struct RequestPolicy {
        pub default: Option<Amount>,
        pub valid_values: Vec<Amount>,
        pub valid_range: Option<ValidRange>,
    }

    pub(crate) struct ValidRange {
        pub min: Amount,
        pub max: Option<Amount>,
        pub step: Option<Amount>,
    }

    /// What a pool has, or what a device takes of that.
    pub(crate) struct Counters {
        #[serde(alias = "counterSet")]
        pub name: SmolStr,
        pub counters: BTreeMap<SmolStr, Capacity>,
    }

    /// A ResourceClaim.
    pub struct DeviceClaim {
        pub(crate) metadata: ClaimMetadata,
        pub(crate) spec: ClaimSpec,
        pub(crate) status: ClaimStatus,
    }

    pub(crate) struct ClaimMetadata {
        pub deletion_timestamp: Option<Present>,
    }

    pub(crate) struct ClaimSpec {
        pub devices: Wanted,
    }

    pub(crate) struct Wanted {
        pub requests: Vec<NamedRequest>,
        pub constraints: Vec<Constraint>,
    }

    pub(crate) struct NamedRequest {
        pub name: SmolStr,
        pub exactly: Option<Request>,
    }

    pub(crate) struct Request {
        pub device_class_name: SmolStr,
        pub selectors: Vec<DeviceSelector>,
        pub allocation_mode: SmolStr,
        pub count: Option<usize>,
        pub capacity: CapacityRequests,
        pub tolerations: Vec<Present>,
    }

    pub(crate) struct CapacityRequests {
        pub requests: BTreeMap<SmolStr, Amount>,
    }

    pub(crate) struct Constraint {
        /// Empty for all.
        pub requests: Vec<SmolStr>,
        pub match_attribute: Option<SmolStr>,
    }

    pub(crate) struct ClaimStatus {
        pub allocation: Option<Allocation>,
        pub reserved_for: Vec<Consumer>,
    }

    pub(crate) struct Allocation {
        pub devices: Allocated,
        pub node_selector: Option<Access>,
    }

    pub(crate) struct Allocated {
        pub results: Vec<Grant>,
    }

    pub(crate) struct Grant {
        pub driver: SmolStr,
        pub pool: SmolStr,
        pub device: SmolStr,
        pub admin_access: bool,
        pub consumed_capacity: BTreeMap<SmolStr, Amount>,
    }

    pub(crate) struct Consumer {
        pub resource: SmolStr,
        pub name: SmolStr,
    }
}

/// A name's domain and the rest. One without a domain is in its driver's.
pub(crate) fn qualified<'n>(driver: &'n str, name: &'n str) -> (&'n str, &'n str) {
    name.split_once('/').unwrap_or((driver, name))
}

/// Finds an attribute or a capacity, however its name is spelled.
pub(crate) fn look_up<'m, V>(map: &'m BTreeMap<SmolStr, V>, driver: &str, name: (&str, &str)) -> Option<&'m V> {
    map.iter().find(|(own, _)| qualified(driver, own) == name).map(|(_, value)| value)
}

impl Devices {
    pub(crate) fn pools(&self) -> Vec<Vec<&SliceSpec>> {
        complete(self.slices.values().map(|slice| &slice.spec))
    }
}

/// The slices of each pool's newest generation, once all of them have been published.
fn complete<'s>(slices: impl Iterator<Item = &'s SliceSpec>) -> Vec<Vec<&'s SliceSpec>> {
    let mut pools: BTreeMap<_, Vec<&SliceSpec>> = BTreeMap::new();
    for spec in slices {
        pools.entry((&spec.driver, &spec.pool.name)).or_default().push(spec);
    }
    let mut pools: Vec<_> = pools.into_values().collect();
    pools.retain_mut(|slices| {
        let newest = slices.iter().map(|slice| slice.pool.generation).max();
        slices.retain(|slice| Some(slice.pool.generation) == newest);
        slices.iter().all(|slice| slice.pool.resource_slice_count <= slices.len())
    });
    pools
}

impl SliceSpec {
    /// Those that a node of the type is expected to publish.
    pub(crate) fn foreseen(kind: &InstanceType) -> Vec<Self> {
        kind.slices.iter().filter_map(|slice| Self::deserialize(serde_json::json!(slice)).ok()).collect()
    }

    pub(crate) fn access_to(&self, device: &Device) -> Access {
        let name = device.node_name.as_ref().or(self.node_name.as_ref()).filter(|name| !name.is_empty());
        match device.node_selector.as_ref().or(self.node_selector.as_ref()) {
            Some(selector) => selector.clone(),
            None if name.is_none() && !device.all_nodes && !self.all_nodes => Access { terms: Vec::new() },
            None => Access { terms: vec![(Requirements::default(), name.cloned())] },
        }
    }
}

impl Request {
    /// Whether the device is of the kind asked for, whoever holds it. `None` if a selector fails on it.
    pub(crate) fn selects(&self, class: &DeviceClass, driver: &str, device: &Device) -> Option<bool> {
        for selector in class.spec.selectors.iter().chain(&self.selectors) {
            if !selector.selects(driver, device)? {
                return Some(false);
            }
        }
        let is_enough = |(name, wanted): (&SmolStr, &Amount)| {
            look_up(&device.capacity, driver, qualified(driver, name)).is_some_and(|has| has.value >= *wanted)
        };
        let tainted = device.taints.iter().any(|taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute"));
        Some(self.capacity.requests.iter().all(is_enough) && (!tainted || !self.tolerations.is_empty()))
    }
}

impl Capacity {
    /// What a request takes of a shared device's capacity, unless its policy refuses the request.
    pub(crate) fn taken_by(&self, wanted: Option<Amount>) -> Option<i64> {
        let policy = &self.request_policy;
        let Some(wanted) = wanted else { return Some(policy.default.unwrap_or(self.value).0) };
        if !policy.valid_values.is_empty() {
            return policy.valid_values.iter().filter(|&&valid| valid >= wanted).min().map(|valid| valid.0);
        }
        let Some(range) = &policy.valid_range else { return Some(wanted.0) };
        let above = wanted.0.saturating_sub(range.min.0).max(0).unsigned_abs();
        let step = range.step.map_or(1, |step| step.0.max(1)).unsigned_abs();
        let rounded = range.min.0.saturating_add_unsigned(above.next_multiple_of(step));
        range.max.is_none_or(|max| rounded <= max.0).then_some(rounded)
    }
}
