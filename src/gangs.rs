//! Where a gang and its pods stand, in the words that `plan`, `explain` and `top` share.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{Effect, Taint};
use joiner_planner::gang;
use joiner_planner::model::{Gang, GangPhase, Key, Node, Obstacle, Pod};
use serde::Serialize;

use crate::output::units::count;
use crate::view::View;

pub const HEADERS: [&str; 6] = ["GANG", "PHASE", ">PODS", ">NODES", "ZONE", "WHY"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangRow {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub phase: &'static str,
    /// How many must have room.
    pub pods: usize,
    /// Those that it has room on, bought for it or not.
    pub nodes: usize,
    pub zone: Option<String>,
    /// Why it lacks room, as in a request's conditions.
    pub reason: Option<Obstacle>,
    pub message: String,
}

pub struct Standing<'a> {
    view: &'a View,
    pub gang: &'a Gang,
    /// How many pods need room now, whether or not they exist.
    pub wanted: usize,
    /// The members that are owed room, each with the pod that the room is made for.
    owed: BTreeMap<Key, Arc<Pod>>,
    /// How many members have not ended.
    members: usize,
    keeps_its_pods: bool,
}

/// Why a pod that a gang keeps has no node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    Foreign,
    NoRoom,
    /// Its group has fewer pods than its minimum.
    Gathering,
    /// Its request has all the pods that it asked for.
    Surplus,
    /// Its group's minimum comes first.
    Later,
    Coming,
    Booked,
}

impl GangRow {
    pub fn cells(&self) -> [String; 6] {
        [
            format!("{} {}/{}", self.kind, self.namespace, self.name),
            self.phase.into(),
            self.pods.to_string(),
            self.nodes.to_string(),
            self.zone.clone().unwrap_or_else(|| "-".into()),
            self.message.clone(),
        ]
    }
}

impl Wait {
    /// Whether nothing that is under way will end it.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Foreign | Self::NoRoom | Self::Gathering | Self::Surplus)
    }
}

impl<'a> Standing<'a> {
    pub fn new(view: &'a View, gang: &'a Gang) -> Self {
        let demand = gang.demand(&view.cluster, view.now);
        Self {
            wanted: demand.wanted.len(),
            owed: demand.waiting.iter().map(|pod| pod.key.clone()).zip(demand.wanted).collect(),
            members: view.cluster.members(&gang.key).filter(|pod| pod.is_active()).count(),
            keeps_its_pods: gang.keeps_its_pods(&view.cluster, view.now),
            view,
            gang,
        }
    }

    /// Those that lack room come first.
    pub fn all(view: &'a View) -> Vec<Self> {
        let gangs = view.cluster.gangs().values().sorted_by_key(|gang| gang.booking.shortfall.is_none());
        gangs.map(|gang| Self::new(view, gang)).collect()
    }

    /// Its pods that have no node, and that no pool plans for.
    pub fn kept(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        let members = self.view.cluster.members(&self.gang.key);
        members.filter(|pod| {
            self.keeps_its_pods && pod.is_active() && pod.node.as_ref().or(pod.nominated_node.as_ref()).is_none()
        })
    }

    pub fn phase(&self) -> &'static str {
        match self.gang.booking.phase {
            _ if !self.gang.is_served() => "Ignored",
            GangPhase::Waiting if !self.keeps_its_pods => "Running",
            GangPhase::Waiting => "Waiting",
            GangPhase::Buying => "Buying",
            GangPhase::Booked => "Booked",
            GangPhase::Failed => "Failed",
            GangPhase::Revoked => "Revoked",
        }
    }

    fn is_gathering(&self) -> bool {
        self.gang.request().is_none() && self.members < self.gang.size()
    }

    /// One sentence, without its full stop.
    pub fn message(&self) -> String {
        let (gang, booking) = (self.gang, &self.gang.booking);
        match booking.phase {
            _ if !gang.is_served() || booking.shortfall.is_some() => gang::summary(gang),
            GangPhase::Failed | GangPhase::Revoked => "Another controller has given up on it".into(),
            _ if !booking.seats.is_empty() || booking.search.since.is_some() => gang::summary(gang),
            _ if !self.keeps_its_pods => "Its minimum of pods has nodes".into(),
            _ if self.is_gathering() => {
                format!(
                    "It has {} of its minimum of {}, and nothing is bought for fewer",
                    self.members,
                    count(gang.size(), "pod")
                )
            }
            GangPhase::Waiting if gang.request().is_none() && self.wanted == 0 => {
                "No scheduler has found its pods unschedulable, and nothing is bought until one does".into()
            }
            GangPhase::Waiting => "Joiner has not taken it up yet".into(),
            _ => gang::summary(gang),
        }
    }

    pub fn row(&self) -> GangRow {
        let Gang { key, booking, .. } = self.gang;
        GangRow {
            kind: key.kind.name(),
            namespace: key.key.namespace.to_string(),
            name: key.key.name.to_string(),
            phase: self.phase(),
            pods: self.gang.size(),
            nodes: booking.hosts().len(),
            zone: booking.zone.as_ref().filter(|_| !booking.seats.is_empty()).map(ToString::to_string),
            reason: booking.shortfall.as_ref().map(|it| it.reason),
            message: self.message(),
        }
    }

    pub fn wait_of(&self, pod: &Pod) -> Wait {
        let (gang, is_owed) = (self.gang, self.owed.contains_key(&pod.key));
        match gang.request() {
            _ if !gang.is_served() => Wait::Foreign,
            _ if gang.booking.shortfall.is_some() || gang.booking.is_final() => Wait::NoRoom,
            None if self.is_gathering() => Wait::Gathering,
            None if !is_owed && self.wanted > 0 => Wait::Later,
            Some(request) if !is_owed && pod.unschedulable && request.terms.is_ok() => Wait::Surplus,
            _ if gang.booking.phase == GangPhase::Booked && !gang.booking.seats.is_empty() => Wait::Booked,
            _ => Wait::Coming,
        }
    }

    /// It follows "it", or a pod's name.
    pub fn describe(&self, wait: Wait) -> String {
        let (key, pods) = (&self.gang.key, count(self.gang.size(), "pod"));
        match wait {
            Wait::Foreign => format!("consumes {key}, whose class is another controller's to serve"),
            Wait::NoRoom => format!("belongs to {key}, which has no room. {}", self.message()),
            Wait::Gathering | Wait::Coming => format!("waits with {key}. {}", self.message()),
            Wait::Surplus => {
                format!("is past what {key} asked for, which is {pods} in all, so no node is bought for it")
            }
            Wait::Later => format!("is planned once {key} has nodes for its minimum of {pods}"),
            Wait::Booked => format!("has room that {key} has booked, and waits for kube-scheduler"),
        }
    }

    /// What may keep a pod from the room that was booked for its template.
    pub fn misfits(&self, pod: &Pod) -> Vec<String> {
        let Some(template) = self.owed.get(&pod.key).filter(|it| it.is_virtual()) else { return Vec::new() };
        let (cluster, own, asked) = (&self.view.cluster, &pod.class, &template.class);
        let mut found = Vec::new();
        if own.requests.iter().any(|(name, amount)| amount > asked.requests.get(name)) {
            found.push(format!(
                "it requests {}, and PodTemplate {} only {}",
                own.requests, template.key, asked.requests
            ));
        }
        let hosts = self.gang.booking.seats.get(&asked.kin).into_iter().flat_map(BTreeMap::keys);
        let nodes = hosts.filter_map(|host| cluster.nodes().get(&cluster.host_name(host))).collect_vec();
        let is_selected = |node: &&Arc<Node>| own.node_terms.iter().any(|term| term.matches(&node.labels));
        if !nodes.is_empty() && !nodes.iter().any(is_selected) {
            found.push(format!("it selects none of the nodes that were booked for PodTemplate {}", template.key));
        }
        let stops_only_it = |taint: &&Taint| {
            taint.effect != Effect::PreferNoSchedule
                && taint.is_tolerated_by(&asked.tolerations)
                && !taint.is_tolerated_by(&own.tolerations)
        };
        let taint = nodes.iter().flat_map(|node| node.taints.iter()).find(stops_only_it);
        found.extend(
            taint.map(|it| format!("it does not tolerate the taint {}, as PodTemplate {} does", it.key, template.key)),
        );
        found
    }

    /// What to change for the gang as a whole.
    pub fn advice(&self) -> Vec<String> {
        let (gang, booking) = (self.gang, &self.gang.booking);
        let remedy = match &booking.shortfall {
            _ if !gang.is_served() => Some(FOREIGN),
            Some(shortfall) => Some(remedy(shortfall.reason)),
            None if self.is_gathering() && self.members > 0 => {
                Some("Create the rest of its pods, or lower its minCount.")
            }
            None => None,
        };
        let again =
            "A request is not tried again once it has ended so. Kueue makes a new one, or else delete and create it.";
        let is_stored = gang.is_served() && !gang.uid().is_empty();
        remedy.into_iter().chain((booking.is_final() && is_stored).then_some(again)).map(Into::into).collect()
    }
}

const FOREIGN: &str = "To have Joiner serve it, use the class best-effort-atomic-scale-up.autoscaling.x-k8s.io, or \
    check-capacity.autoscaling.x-k8s.io without processorInstance.";

fn remedy(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::InvalidRequest => "Mend the counts or the parameters that the cause names.",
        Obstacle::PodTemplateNotFound => "Create the PodTemplate in the request's namespace, before the request.",
        Obstacle::PodsFitNowhere => {
            "Change the pods' requests, selectors or tolerations, or have a NodePool allow what they need."
        }
        Obstacle::CapacityIsNotFound => {
            "Free some room, or use the class best-effort-atomic-scale-up.autoscaling.x-k8s.io, which buys nodes."
        }
        Obstacle::LimitExceeded => {
            "Raise that limit so that the whole gang fits under it, or wait until other nodes have gone."
        }
        Obstacle::InsufficientCapacity => {
            "Allow more instance types, zones or capacity types, reserve capacity, or wait."
        }
        Obstacle::LaunchFailed => "See why the pool cannot launch: `joiner explain nodepool NAME` and `joiner doctor`.",
        Obstacle::NodesLost => {
            "See why its nodes went: `joiner history`. Check their image, user data and startup taints."
        }
        Obstacle::PodsNotBound => {
            "See what keeps its pods from their room: `joiner explain pod NAME` and `kubectl describe pod`."
        }
    }
}
