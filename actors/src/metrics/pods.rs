//! The state of each pod, and how long pods wait.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_api::labels;
use joiner_planner::model::{Key, Node, Pod};
use metrics::histogram;
use smol_str::SmolStr;

use super::page::{self, Page};
use super::{Scope, seconds_between};
use crate::board::Verdict;
use crate::replica::lock;
use crate::{Changes, Kind, Replica};

/// Follows each pod from when it is seen Pending until it is ready.
#[derive(Default)]
pub(super) struct Timer(BTreeMap<Key, Start>);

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
    pub fn observe(&mut self, replica: &Replica, scope: &Scope, changes: &Changes) {
        let cluster = &scope.cluster;
        let bound = changes.keys(Kind::Pods).flat_map(|node| cluster.pods_on(node));
        let is_starting = |pod: &Pod| pod.phase == "Pending" && pod.ready != Some(true);
        for pod in cluster.unbound_pods().chain(bound).filter(|pod| is_starting(pod)) {
            if self.0.get(&pod.key).is_none_or(|start| start.uid != pod.uid) {
                let start = Start { uid: pod.uid.clone(), seen: scope.now, judged: false, placed: false, bound: false };
                self.0.insert(pod.key.clone(), start);
            }
        }
        let mut verdicts = lock(&replica.0.board.verdicts);
        self.0.retain(|key, start| {
            let Some(pod) = cluster.pods().get(key).filter(|pod| pod.uid == start.uid && pod.is_active()) else {
                return false;
            };
            start.advance(pod, verdicts.get(key).filter(|verdict| verdict.uid == pod.uid), scope);
            pod.ready != Some(true)
        });
        verdicts.retain(|key, _| self.0.contains_key(key));
    }
}

impl Start {
    fn advance(&mut self, pod: &Pod, verdict: Option<&Verdict>, scope: &Scope) {
        let is_first = |timed: &mut bool| !std::mem::replace(timed, true);
        let placed = verdict.and_then(|verdict| verdict.placed);
        if let Some(verdict) = verdict.filter(|_| is_first(&mut self.judged)) {
            histogram!("karpenter_pods_scheduling_decision_duration_seconds")
                .record(seconds_between(self.seen, verdict.judged));
        }
        if let Some(placed) = placed.filter(|_| is_first(&mut self.placed)) {
            histogram!("karpenter_provisioner_scheduling_duration_seconds").record(seconds_between(self.seen, placed));
        }
        if pod.node.is_some() && is_first(&mut self.bound) {
            let bound = pod.bound_at.unwrap_or(scope.now);
            if scope.duties {
                histogram!("karpenter_pods_bound_duration_seconds").record(seconds_between(pod.created, bound));
                histogram!("karpenter_pods_pending_duration_seconds").record(seconds_between(pod.created, bound));
            }
            if let Some(placed) = placed {
                histogram!("karpenter_pods_provisioning_bound_duration_seconds").record(seconds_between(placed, bound));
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
pub(super) fn render_pending(scope: &Scope, page: &mut Page) {
    let pending = scope.cluster.unbound_pods().filter(|pod| pod.is_pending() && !pod.class.shuns_pools());
    let (count, longest) =
        pending.fold((0.0, 0.0), |(count, longest), pod| (count + 1.0, scope.age(pod.created).max(longest)));
    page.add("joiner_pods_pending", "", count);
    page.add("joiner_pods_longest_pending_seconds", "", longest);
}

pub(super) fn render(replica: &Replica, scope: &Scope, page: &mut Page) {
    let verdicts = lock(&replica.0.board.verdicts).clone();
    for pod in scope.cluster.pods().values() {
        let node = pod.node.as_ref().and_then(|name| scope.cluster.nodes().get(name));
        let of_pod = || page::labels([("name", pod.key.name.as_str()), ("namespace", &pod.key.namespace)]);
        let mut waits = |gauges: [&str; 2], since| {
            if pod.phase == "Pending" {
                page.add(gauges[0], &of_pod(), scope.age(since));
                if pod.node.is_none() {
                    page.add(gauges[1], &of_pod(), scope.age(since));
                }
            }
        };
        let verdict = verdicts.get(&pod.key).filter(|verdict| verdict.uid == pod.uid);
        if let Some(placed) = verdict.and_then(|verdict| verdict.placed) {
            waits(
                [
                    "karpenter_pods_provisioning_unstarted_time_seconds",
                    "karpenter_pods_provisioning_unbound_time_seconds",
                ],
                placed,
            );
        }
        if node.map_or(scope.duties, |node| scope.has_node(node)) {
            waits(["karpenter_pods_unstarted_time_seconds", "karpenter_pods_unbound_time_seconds"], pod.created);
            page.add("karpenter_pods_state", &(of_pod() + &state(scope, pod, node.map(|node| &**node))), 1.0);
        }
        let is_routed_here = || replica.route(&pod.class).is_some_and(|pool| scope.pools.contains(&pool));
        if pod.is_pending() && verdict.is_none_or(|verdict| verdict.placed.is_none()) && is_routed_here() {
            page.add(
                "karpenter_pods_provisioning_scheduling_undecided_time_seconds",
                &of_pod(),
                scope.age(pod.created),
            );
        }
    }
}

fn state(scope: &Scope, pod: &Pod, node: Option<&Node>) -> String {
    let flag = |value| if value { "true" } else { "false" };
    let of_node = |key| node.and_then(|node| node.labels.get(key)).map_or("", SmolStr::as_str);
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
        ("managed", flag(node.is_some_and(|node| scope.cluster.claim_of(node).is_some()))),
        ("nodepool", of_node(labels::NODE_POOL)),
        ("capacity_type", of_node(labels::CAPACITY_TYPE)),
        ("zone", of_node(labels::ZONE)),
        ("arch", of_node(labels::ARCH)),
        ("instance_type", of_node(labels::INSTANCE_TYPE)),
    ])
}
