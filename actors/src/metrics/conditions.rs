//! The `operator_*` metrics: the conditions of claims, pools, classes and nodes, and how long their deletion takes.

use jiff::Timestamp;
use joiner_api::conditions::Condition;
use joiner_api::{Labels, labels};
use joiner_planner::Snapshot;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use metrics::{counter, histogram};
use smol_str::SmolStr;

use super::page::{self, Page};
use super::{Scope, seconds_between};
use crate::{Changes, Event, Kind, Object, Replica, Resource, Target};

const KINDS: [(Kind, Resource); 4] = [
    (Kind::Claims, Resource::Claims),
    (Kind::Pools, Resource::Pools),
    (Kind::Nodes, Resource::Nodes),
    (Kind::NodeClasses, Resource::NodeClasses),
];

/// What the four kinds have in common.
struct Standing<'a> {
    target: Target,
    labels: Option<&'a Labels>,
    states: Vec<State<'a>>,
    deletion: Option<Timestamp>,
    /// Whose owner exports it. `None`: the duties holder.
    pool: Option<&'a SmolStr>,
}

struct State<'a> {
    kind: &'a str,
    status: &'a str,
    reason: &'a str,
    message: &'a str,
    since: Timestamp,
}

impl<'a> Standing<'a> {
    fn of(cluster: &'a Snapshot, resource: Resource, name: &str) -> Option<Self> {
        match resource {
            Resource::Claims => cluster.claims().get(name).map(|claim| Self {
                labels: Some(&claim.labels),
                ..Self::new(claim.target(), &claim.object.metadata, claim.conditions(), Some(&claim.pool))
            }),
            Resource::Pools => cluster.pools.get(name).map(|pool| {
                let conditions = pool.object.status.iter().flat_map(|status| &status.conditions);
                Self::new(pool.target(), &pool.object.metadata, conditions, Some(&pool.name))
            }),
            Resource::NodeClasses => cluster.node_classes.get(name).map(|class| {
                Self::new(
                    class.target(),
                    &class.metadata,
                    class.status.iter().flat_map(|status| &status.conditions),
                    None,
                )
            }),
            _ => cluster.nodes().get(name).map(|node| Self {
                target: node.target(),
                labels: Some(&node.labels),
                states: (node.conditions.iter())
                    .map(|it| State { kind: &it.kind, status: &it.status, reason: "", message: "", since: it.since })
                    .collect(),
                deletion: node.deletion,
                pool: cluster.claim_of(node).map(|claim| &claim.pool),
            }),
        }
    }

    fn new(
        target: Target,
        metadata: &ObjectMeta,
        conditions: impl IntoIterator<Item = &'a Condition>,
        pool: Option<&'a SmolStr>,
    ) -> Self {
        let state = |it: &'a Condition| State {
            kind: &it.type_,
            status: &it.status,
            reason: &it.reason,
            message: &it.message,
            since: it.last_transition_time.0,
        };
        let deletion = metadata.deletion_timestamp.as_ref().map(|time| time.0);
        Self { target, labels: None, states: conditions.into_iter().map(state).collect(), deletion, pool }
    }

    fn is_in(&self, scope: &Scope) -> bool {
        self.pool.map_or(scope.duties, |pool| scope.pools.contains(pool))
    }

    fn metric(&self, name: &str) -> String {
        format!("operator_{}_{name}", self.target.resource.kind().to_lowercase())
    }

    fn label(&self, key: &str) -> &'a str {
        self.labels.and_then(|labels| labels.get(key)).map_or("", SmolStr::as_str)
    }
}

pub(super) fn render(scope: &Scope, all_kinds: bool, page: &mut Page) {
    let cluster = &scope.cluster;
    let classes = cluster.node_classes.keys().map(|name| (Resource::NodeClasses, name));
    let others = (cluster.claims().keys().map(|name| (Resource::Claims, name)))
        .chain(cluster.pools.keys().map(|name| (Resource::Pools, name)))
        .chain(cluster.nodes().keys().map(|name| (Resource::Nodes, name)));
    let objects = classes.chain(others.take_while(|_| all_kinds));
    for object in
        objects.filter_map(|(resource, name)| Standing::of(cluster, resource, name)).filter(|it| it.is_in(scope))
    {
        let of_object = page::labels([
            ("name", object.target.key.name.as_str()),
            ("karpenter_sh_nodepool", object.label(labels::NODE_POOL)),
            ("karpenter_k8s_aws_ec2nodeclass", object.label(labels::NODE_CLASS)),
            ("karpenter_sh_initialized", object.label(labels::INITIALIZED)),
        ]);
        for state in &object.states {
            let labels = of_object.clone()
                + &page::labels([("type", state.kind), ("status", state.status), ("reason", state.reason)]);
            page.add(&object.metric("status_condition_count"), &labels, 1.0);
            page.add(&object.metric("status_condition_current_status_seconds"), &labels, scope.age(state.since));
        }
        if let Some(deletion) = object.deletion {
            page.add(&object.metric("termination_current_time_seconds"), &of_object, scope.age(deletion));
        }
    }
}

pub(super) fn observe(replica: &Replica, before: &Snapshot, scope: &Scope, changes: &Changes) {
    for (resource, name) in
        KINDS.into_iter().flat_map(|(kind, resource)| changes.keys(kind).map(move |name| (resource, name)))
    {
        let Some(old) = Standing::of(before, resource, name).filter(|old| old.is_in(scope)) else { continue };
        match Standing::of(&scope.cluster, resource, name).filter(|new| new.target.uid == old.target.uid) {
            Some(new) => observe_transitions(replica, &old, &new),
            None => {
                let seconds = old.deletion.map_or(0.0, |deletion| scope.age(deletion));
                histogram!(old.metric("termination_duration_seconds")).record(seconds);
            }
        }
    }
}

fn observe_transitions(replica: &Replica, old: &Standing, new: &Standing) {
    for state in &new.states {
        let left = old.states.iter().find(|old| old.kind == state.kind);
        if left.is_some_and(|left| left.status == state.status) {
            continue;
        }
        let State { kind, status, reason, message, since } = *state;
        let labels =
            [("type", kind), ("status", status), ("reason", reason)].map(|(key, value)| (key, value.to_owned()));
        counter!(new.metric("status_condition_transitions_total"), &labels).increment(1);
        let Some(left) = left else { continue };
        let labels = [("type", kind.to_owned()), ("status", left.status.to_owned())];
        histogram!(new.metric("status_condition_transition_seconds"), &labels)
            .record(seconds_between(left.since, since));
        // Claims have events of their own, and nodes the kubelet's.
        if matches!(new.target.resource, Resource::Pools | Resource::NodeClasses) {
            let detail = if message.is_empty() { String::new() } else { format!(", Message: {message}") };
            let from = left.status;
            let text = format!(
                "Status condition transitioned, Type: {kind}, Status: {from} -> {status}, Reason: {reason}{detail}"
            );
            replica.record(Event::normal(new.target.clone(), kind, text).keyed(status));
        }
    }
}
