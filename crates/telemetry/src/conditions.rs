//! The `operator_*` metrics: the conditions of claims, pools, classes, nodes and buffers, and their deletion.

use std::io;

use jiff::Timestamp;
use joiner_api::conditions::Condition;
use joiner_api::{Labels, labels};
use joiner_cluster::{Changes, Event, Kind, Object, Resource, Target};
use joiner_planner::Snapshot;
use joiner_planner::model::Key;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use smol_str::SmolStr;

use crate::Scope;
use crate::page::{self, Page};
use crate::scope::seconds_between;
use crate::tallies::{Id, Owner, Tallies};

const KINDS: [(Kind, Resource); 4] = [
    (Kind::Claims, Resource::Claims),
    (Kind::Pools, Resource::Pools),
    (Kind::Nodes, Resource::Nodes),
    (Kind::NodeClasses, Resource::NodeClasses),
];

/// The prefix of the older names, which tell the kinds apart by labels.
const DEPRECATED: &str = "operator_";

/// The buckets are Karpenter's, in seconds. The short are of node classes and of the older names.
const SHORT: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const LONG: &[f64] = &[0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0];

fn cluster_scoped(name: &SmolStr) -> Key {
    Key::new("", name.clone())
}

fn prefix(resource: Resource) -> String {
    format!("operator_{}_", resource.kind().to_lowercase())
}

/// Nodes never had the older names.
fn deprecated_labels(resource: Resource) -> Option<[(&'static str, &'static str); 2]> {
    let (group, _) = resource.api_version().split_once('/')?;
    Some([("group", group), ("kind", resource.kind())])
}

/// What the kinds have in common.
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
    fn of(cluster: &'a Snapshot, resource: Resource, key: &Key) -> Option<Self> {
        let name = &key.name;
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
            Resource::Buffers => cluster.buffers().get(key).map(|buffer| {
                let conditions = buffer.object.status.iter().flat_map(|status| &status.conditions);
                Self::new(buffer.target(), &buffer.object.metadata, conditions, None)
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
        self.pool.map_or(scope.duties, |pool| scope.pools.contains_key(pool))
    }

    /// The metric under each of its names, with the labels that the name adds, and its buckets if it is a histogram.
    fn metrics(&self, name: &str, labels: &[(&'static str, &str)]) -> Vec<(Id, &'static [f64])> {
        let resource = self.target.resource;
        let labels = page::labels(labels.iter().copied().chain(self.groups()));
        let older =
            deprecated_labels(resource).map(|of_kind| (DEPRECATED.to_owned() + name, page::labels(of_kind) + &labels));
        let bounds = if resource == Resource::NodeClasses { SHORT } else { LONG };
        [((prefix(resource) + name, labels), bounds)].into_iter().chain(older.map(|id| (id, SHORT))).collect()
    }

    fn owner(&self) -> Owner {
        let [(_, pool), (_, class), _] = self.groups();
        Owner { pool: pool.into(), class: class.into() }
    }

    /// The labels that many objects share.
    fn groups(&self) -> [(&'static str, &str); 3] {
        let label = |key: &str| self.labels.and_then(|labels| labels.get(key)).map_or("", SmolStr::as_str);
        let is_node = self.target.resource == Resource::Nodes;
        [
            ("karpenter_sh_nodepool", label(labels::NODE_POOL)),
            ("karpenter_k8s_aws_ec2nodeclass", label(labels::NODE_CLASS)),
            ("karpenter_sh_initialized", if is_node { label(labels::INITIALIZED) } else { "" }),
        ]
    }

    fn own_labels(&self) -> String {
        let Key { namespace, name } = &self.target.key;
        page::labels([("namespace", namespace.as_str()), ("name", name.as_str())].into_iter().chain(self.groups()))
    }
}

pub(crate) fn render(scope: &Scope, all_kinds: bool, page: &mut Page) -> io::Result<()> {
    let cluster = &scope.cluster;
    let kinds: [(Resource, Vec<Key>); 5] = [
        (Resource::NodeClasses, cluster.node_classes.keys().map(cluster_scoped).collect()),
        (Resource::Claims, cluster.claims().keys().map(cluster_scoped).collect()),
        (Resource::Pools, cluster.pools.keys().map(cluster_scoped).collect()),
        (Resource::Nodes, cluster.nodes().keys().map(cluster_scoped).collect()),
        (Resource::Buffers, cluster.buffers().keys().cloned().collect()),
    ];
    let mut deprecated = Vec::new();
    for (resource, keys) in kinds.into_iter().filter(|(kind, _)| all_kinds || *kind == Resource::NodeClasses) {
        let objects = keys.iter().filter_map(|key| Standing::of(cluster, resource, key));
        let rows: Vec<_> = objects.filter(|it| it.is_in(scope)).map(|it| (it.own_labels(), it)).collect();
        render_rows(scope, &prefix(resource), &rows, page)?;
        if let Some(of_kind) = deprecated_labels(resource).map(page::labels) {
            deprecated.extend(rows.into_iter().map(|(labels, object)| (labels + &of_kind, object)));
        }
    }
    render_rows(scope, DEPRECATED, &deprecated, page)
}

fn render_rows(scope: &Scope, prefix: &str, rows: &[(String, Standing)], page: &mut Page) -> io::Result<()> {
    for (name, is_age) in [("status_condition_count", false), ("status_condition_current_status_seconds", true)] {
        let name = format!("{prefix}{name}");
        let mut gauge = page.stream(&name);
        for (of_object, object) in rows {
            for state in &object.states {
                let of_state = page::labels([("type", state.kind), ("status", state.status), ("reason", state.reason)]);
                gauge.add(&[of_object, &of_state], if is_age { scope.age(state.since) } else { 1.0 })?;
            }
        }
    }
    let name = format!("{prefix}termination_current_time_seconds");
    let mut gauge = page.stream(&name);
    let mut leaving = rows.iter().filter_map(|(labels, object)| Some((labels, object.deletion?)));
    leaving.try_for_each(|(labels, since)| gauge.add(&[labels], scope.age(since)))
}

pub(crate) fn observe(before: &Snapshot, scope: &Scope, changes: &Changes, tallies: &mut Tallies) -> Vec<Event> {
    let mut events = Vec::new();
    let named = KINDS
        .into_iter()
        .flat_map(|(kind, resource)| changes.keys(kind).map(move |name| (resource, cluster_scoped(name))));
    let buffers = before.buffers().keys().take_while(|_| changes.has(Kind::Buffers));
    for (resource, key) in named.chain(buffers.map(|key| (Resource::Buffers, key.clone()))) {
        let Some(old) = Standing::of(before, resource, &key).filter(|old| old.is_in(scope)) else { continue };
        match Standing::of(&scope.cluster, resource, &key).filter(|new| new.target.uid == old.target.uid) {
            Some(new) => observe_transitions(&old, &new, tallies, &mut events),
            None => {
                let seconds = old.deletion.map_or(0.0, |deletion| scope.age(deletion));
                for (id, bounds) in old.metrics("termination_duration_seconds", &[]) {
                    tallies.record(&old.owner(), id, bounds, seconds);
                }
            }
        }
    }
    events
}

fn observe_transitions(old: &Standing, new: &Standing, tallies: &mut Tallies, events: &mut Vec<Event>) {
    for state in &new.states {
        let left = old.states.iter().find(|old| old.kind == state.kind);
        if left.is_some_and(|left| left.status == state.status) {
            continue;
        }
        let State { kind, status, reason, message, since } = *state;
        let labels = [("type", kind), ("status", status), ("reason", reason)];
        for (id, _) in new.metrics("status_condition_transitions_total", &labels) {
            tallies.count(&new.owner(), id);
        }
        let Some(left) = left else { continue };
        let labels = [("type", kind), ("status", left.status), ("to_status", status)];
        for (id, bounds) in new.metrics("status_condition_transition_seconds", &labels) {
            tallies.record(&new.owner(), id, bounds, seconds_between(left.since, since));
        }
        // Lifecycle tells of claims and pools, and the kubelet of nodes.
        if matches!(new.target.resource, Resource::NodeClasses | Resource::Buffers) {
            events.push(Event::transition(new.target.clone(), kind, [left.status, status], reason, message));
        }
    }
}
