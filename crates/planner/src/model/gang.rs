//! Gangs: pods that get their room all together or not at all, as a ProvisioningRequest or a PodGroup asks.

mod booking;
mod demand;
mod request;

use std::fmt;

use jiff::Timestamp;
use joiner_api::ProvisioningRequest;
use joiner_api::labels::annotations;
use joiner_api::provisioning_request::CONSUMES;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use smol_str::SmolStr;

pub use self::booking::{Booking, GangPhase, GangSeats, Obstacle, Refused, Search, Shortfall};
pub use self::demand::Demand;
pub(crate) use self::demand::seat;
pub use self::request::{MOST_REQUESTED_PODS, PodSet, Request, RequestClass, Terms};
use super::{Key, Workload, wire};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GangKind {
    Request,
    PodGroup,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    pub kind: GangKind,
    pub key: Key,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Gang {
    pub key: GangKey,
    /// Without its annotations.
    pub metadata: ObjectMeta,
    pub source: Source,
    pub booking: Booking,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Request(Box<Request>),
    /// Its pods exist already, and kube-scheduler binds none until so many have room.
    PodGroup {
        min_count: usize,
        /// It names a topology key. No domain that a launch can promise is narrower than a zone.
        is_confined: bool,
    },
}

impl GangKind {
    pub const ALL: [Self; 2] = [Self::Request, Self::PodGroup];

    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "ProvisioningRequest",
            Self::PodGroup => "PodGroup",
        }
    }
}

impl GangKey {
    pub(super) fn of_pod(pod: &wire::Pod) -> Option<Self> {
        let consumed = CONSUMES.iter().find_map(|key| pod.metadata.annotations.get(*key));
        let named = [
            (GangKind::Request, consumed.map_or("", String::as_str)),
            (GangKind::PodGroup, &pod.spec.scheduling_group.pod_group_name),
        ];
        let (kind, name) = named.into_iter().find(|(_, name)| !name.is_empty())?;
        Some(Self { kind, key: Key::new(pod.metadata.namespace.clone(), name) })
    }

    /// As a claim stores it.
    pub fn to_annotation(&self) -> String {
        format!("{}/{}", self.kind.name(), self.key)
    }

    pub(super) fn from_annotation(text: &str) -> Option<Self> {
        let (kind, (namespace, name)) =
            text.split_once('/').and_then(|(kind, key)| Some((kind, key.split_once('/')?)))?;
        let kind = GangKind::ALL.into_iter().find(|known| known.name() == kind)?;
        Some(Self { kind, key: Key::new(namespace, name) })
    }
}

impl fmt::Display for GangKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.key)
    }
}

impl Gang {
    /// It has no pod sets until a snapshot finds its templates.
    pub fn of_request(mut object: ProvisioningRequest) -> Self {
        let metadata = std::mem::take(&mut object.metadata);
        let request = Request::new(object.spec, object.status.unwrap_or_default());
        let inherited = Booking::shown_by(&request.status.conditions);
        Self::new(GangKind::Request, metadata, Source::Request(request.into()), inherited)
    }

    /// `None` for a group whose pods are scheduled one by one.
    pub fn of_pod_group(wire::PodGroup { metadata, spec }: wire::PodGroup) -> Option<Self> {
        let min_count = spec.scheduling_policy.gang?.min_count;
        let source = Source::PodGroup { min_count, is_confined: !spec.scheduling_constraints.topology.is_empty() };
        Some(Self::new(GangKind::PodGroup, metadata, source, Booking::default()))
    }

    fn new(kind: GangKind, mut metadata: ObjectMeta, source: Source, otherwise: Booking) -> Self {
        let text = |text: &Option<String>| SmolStr::from(text.as_deref().unwrap_or_default());
        let key = GangKey { kind, key: Key::new(text(&metadata.namespace), text(&metadata.name)) };
        let stored = metadata.annotations.take().and_then(|mut all| all.remove(annotations::BOOKING));
        let stored = stored.and_then(|text| serde_json::from_str::<Booking>(&text).ok());
        // A copy of a manifest brings the record of another object along.
        let booking = stored.filter(|booking| booking.uid == text(&metadata.uid)).unwrap_or(otherwise);
        metadata.managed_fields = None;
        Self { key, metadata, source, booking }
    }

    pub(super) fn resolve<'w>(&mut self, find: impl Fn(&Key) -> Option<&'w Workload>) {
        if let Source::Request(request) = &mut self.source {
            request.resolve(&self.key.key, find);
        }
    }

    pub fn request(&self) -> Option<&Request> {
        if let Source::Request(request) = &self.source { Some(request) } else { None }
    }

    /// False for a request that is another controller's to answer.
    pub fn is_served(&self) -> bool {
        self.request().is_none_or(|request| request.class.is_some())
    }

    /// None unless it is a valid request that Joiner serves.
    pub fn pod_sets(&self) -> &[PodSet] {
        self.request().and_then(|request| request.terms.as_ref().ok()).map_or(&[], |terms| &terms.sets)
    }

    /// How many pods must have room.
    pub fn size(&self) -> usize {
        match &self.source {
            Source::Request(request) => request.spec.pod_sets.iter().map(|set| set.count.max(0) as usize).sum(),
            Source::PodGroup { min_count, .. } => *min_count,
        }
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn created(&self) -> Timestamp {
        self.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }
}
