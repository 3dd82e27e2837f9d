//! The state of each pod, and how long pods wait.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use imbl::OrdMap;
use jiff::Timestamp;
use joiner_api::labels;
use joiner_planner::Snapshot;
use joiner_planner::model::{Key, Node, Pod, PodClass};
use metrics::histogram;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::Scope;
use crate::page::{self, Page};
use crate::scope::seconds_between;

/// When plans first considered a pod, and first found it a place.
#[derive(Debug, Clone)]
pub(crate) struct Decision {
    pub uid: SmolStr,
    pub judged: Timestamp,
    pub placed: Option<Timestamp>,
}

pub(crate) type Decisions = OrdMap<Key, Decision>;

/// Follows each pod from when it is seen Pending until it is ready.
#[derive(Default)]
pub(crate) struct Timer {
    starts: BTreeMap<Key, Start>,
    /// The pending pods for which no plan of this replica has found a place yet.
    unplaced: BTreeSet<Key>,
}

struct Start {
    uid: SmolStr,
    seen: Timestamp,
    /// The steps that have been timed.
    judged: bool,
    placed: bool,
    bound: bool,
}

impl Timer {
    /// Every replica follows every pod. The duties holder exports the times that all of them know, and the replica
    /// that planned the pod those that only it does.
    pub fn observe(&mut self, earlier: &Snapshot, decisions: &mut Decisions, scope: &Scope) {
        // A decision comes with no change to its pod.
        let awaiting_decision = std::mem::take(&mut self.unplaced);
        for key in scope.cluster.pods_changed_since(earlier).chain(&awaiting_decision) {
            let pod = scope.cluster.pods().get(key).filter(|pod| pod.is_active());
            if !pod.is_some_and(|pod| self.follow(pod, decisions.get(key), scope)) {
                self.starts.remove(key);
                decisions.remove(key);
            }
        }
        // A plan may end after its pod has gone.
        if decisions.len() > self.starts.len() {
            *decisions =
                std::mem::take(decisions).into_iter().filter(|(key, _)| self.starts.contains_key(key)).collect();
        }
    }

    /// Answers whether the pod is still to be followed.
    fn follow(&mut self, pod: &Pod, decision: Option<&Decision>, scope: &Scope) -> bool {
        if self.starts.get(&pod.key).is_none_or(|start| start.uid != pod.uid) {
            if pod.phase != "Pending" || pod.ready == Some(true) {
                return false;
            }
            let start = Start { uid: pod.uid.clone(), seen: scope.now, judged: false, placed: false, bound: false };
            self.starts.insert(pod.key.clone(), start);
        }
        let Some(start) = self.starts.get_mut(&pod.key) else { return false };
        start.advance(pod, decision.filter(|decision| decision.uid == pod.uid), scope);
        if !start.placed && pod.is_pending() {
            self.unplaced.insert(pod.key.clone());
        }
        pod.ready != Some(true)
    }
}

impl Start {
    fn advance(&mut self, pod: &Pod, decision: Option<&Decision>, scope: &Scope) {
        let is_first = |timed: &mut bool| !std::mem::replace(timed, true);
        let placed = decision.and_then(|decision| decision.placed);
        if let Some(decision) = decision.filter(|_| is_first(&mut self.judged)) {
            histogram!("karpenter_pods_scheduling_decision_duration_seconds")
                .record(seconds_between(self.seen, decision.judged));
        }
        if let Some(placed) = placed.filter(|_| is_first(&mut self.placed)) {
            histogram!("karpenter_provisioner_scheduling_duration_seconds").record(seconds_between(self.seen, placed));
        }
        if pod.node.is_some() && is_first(&mut self.bound) {
            let (bound, devices) = (pod.bound_at.unwrap_or(scope.now), [of_devices(pod)]);
            if scope.duties {
                histogram!("karpenter_pods_bound_duration_seconds", &devices)
                    .record(seconds_between(pod.created, bound));
                histogram!("karpenter_pods_pending_duration_seconds").record(seconds_between(pod.created, bound));
            }
            if let Some(placed) = placed {
                histogram!("karpenter_pods_provisioning_bound_duration_seconds", &devices)
                    .record(seconds_between(placed, bound));
            }
        }
        if pod.ready == Some(true) {
            if scope.duties {
                histogram!("karpenter_pods_startup_duration_seconds").record(scope.age(pod.created));
                histogram!("karpenter_pods_startup_time_seconds").record(scope.age(pod.created));
            }
            if let Some(placed) = placed {
                histogram!("karpenter_pods_provisioning_startup_duration_seconds").record(scope.age(placed));
            }
        }
    }
}

/// Two series that are enough to alert on, however many pods there are.
pub(crate) fn render_pending(scope: &Scope, page: &mut Page) {
    let pending = scope.cluster.unbound_pods().filter(|pod| pod.is_pending() && !pod.class.shuns_pools());
    let (count, longest) =
        pending.fold((0.0, 0.0), |(count, longest), pod| (count + 1.0, scope.age(pod.created).max(longest)));
    page.add("joiner_pods_pending", "", count);
    page.add("joiner_pods_longest_pending_seconds", "", longest);
}

pub(crate) fn render(scope: &Scope, decisions: &Decisions, route: Route, page: &mut Page) -> io::Result<()> {
    let nodes = scope.cluster.nodes().values();
    let hosts: FxHashMap<_, _> =
        nodes.map(|node| (&node.name, scope.has_node(node).then(|| of_node(scope, node)))).collect();
    let nowhere = scope.duties.then(|| page::labels([("managed", "false")]));
    let (mut gauge, mut starting) = (page.stream("karpenter_pods_state"), Vec::new());
    for pod in scope.cluster.pods().values() {
        let host = pod.node.as_ref().and_then(|name| hosts.get(name)).unwrap_or(&nowhere);
        if let Some(host) = host {
            gauge.add(&[&of_pod(pod), &state(pod), host], 1.0)?;
        }
        if pod.phase == "Pending" {
            let placed = decisions.get(&pod.key).filter(|decision| decision.uid == pod.uid).and_then(|it| it.placed);
            starting.push(Starting { pod, is_ours: host.is_some(), placed });
        }
    }
    render_waits(scope, route, &starting, page)
}

type Route<'a> = &'a dyn Fn(&PodClass) -> Option<SmolStr>;

/// A pod whose phase is Pending.
struct Starting<'a> {
    pod: &'a Pod,
    is_ours: bool,
    /// When a plan of this replica first found it a place.
    placed: Option<Timestamp>,
}

fn render_waits(scope: &Scope, route: Route, pods: &[Starting], page: &mut Page) -> io::Result<()> {
    let mut waits = |name: &str, since: &dyn Fn(&Starting) -> Option<Timestamp>| {
        let mut gauge = page.stream(name);
        let mut waiting = pods.iter().filter_map(|it| Some((it.pod, since(it)?)));
        let devices = |pod| page::labels(name.contains("_unbound_").then(|| of_devices(pod)));
        waiting.try_for_each(|(pod, since)| gauge.add(&[&of_pod(pod), &devices(pod)], scope.age(since)))
    };
    let is_routed_here = |pod: &Pod| route(&pod.class).is_some_and(|pool| scope.pools.contains_key(&pool));
    waits("karpenter_pods_unstarted_time_seconds", &|it| it.is_ours.then_some(it.pod.created))?;
    waits("karpenter_pods_unbound_time_seconds", &|it| {
        (it.is_ours && it.pod.node.is_none()).then_some(it.pod.created)
    })?;
    waits("karpenter_pods_provisioning_unstarted_time_seconds", &|it| it.placed)?;
    waits("karpenter_pods_provisioning_unbound_time_seconds", &|it| it.placed.filter(|_| it.pod.node.is_none()))?;
    waits("karpenter_pods_provisioning_scheduling_undecided_time_seconds", &|it| {
        (it.pod.is_pending() && it.placed.is_none() && is_routed_here(it.pod)).then_some(it.pod.created)
    })
}

fn flag(value: bool) -> &'static str {
    if value { "true" } else { "false" }
}

fn of_devices(pod: &Pod) -> (&'static str, &'static str) {
    ("dynamic_resources", flag(pod.class.uses_device_claims))
}

fn of_pod(pod: &Pod) -> String {
    page::labels([("name", pod.key.name.as_str()), ("namespace", &pod.key.namespace)])
}

fn state(pod: &Pod) -> String {
    let owner = pod.class.owner.as_ref().map(|owner| {
        let kind = owner.kind.to_lowercase();
        format!("/apis/{}/namespaces/{}/{kind}s/{}", owner.api_version, pod.key.namespace, owner.name)
    });
    page::labels([
        ("owner", owner.as_deref().unwrap_or_default()),
        ("node", pod.node.as_deref().unwrap_or_default()),
        ("scheduled", flag(pod.node.is_some())),
        ("ready", flag(pod.ready == Some(true))),
        ("phase", &pod.phase),
    ])
}

fn of_node(scope: &Scope, node: &Node) -> String {
    let label = |key| node.labels.get(key).map_or("", SmolStr::as_str);
    page::labels([
        ("managed", flag(scope.cluster.claim_of(node).is_some())),
        ("nodepool", label(labels::NODE_POOL)),
        ("capacity_type", label(labels::CAPACITY_TYPE)),
        ("zone", label(labels::ZONE)),
        ("arch", label(labels::ARCH)),
        ("instance_type", label(labels::INSTANCE_TYPE)),
    ])
}
