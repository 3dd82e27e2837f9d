//! Whether the controller's service account may do what Joiner does. An access review stores nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use futures::{StreamExt, stream};
use itertools::Itertools;
use joiner_api::NodePool;
use joiner_api::tuning::{EVICT_SURGE, Tuning};
use joiner_cluster::{Resource, history};
use kube::api::{ListParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

use super::{Area, Check, Status};
use crate::cluster::{Connection, Controller, ReadError};
use crate::settings::Settings;

const AREA: Area = Area("rbac");
const AT_ONCE: usize = 16;

/// The group, the resources and the verbs.
type Rule = (&'static str, &'static str, &'static str);

const ALWAYS: [Rule; 14] = [
    ("", "namespaces persistentvolumeclaims persistentvolumes services", "list watch"),
    ("elbv2.k8s.aws", "targetgroupbindings", "list watch"),
    ("apps", "daemonsets", "list watch"),
    ("policy", "poddisruptionbudgets", "list watch"),
    ("storage.k8s.io", "csinodes storageclasses volumeattachments", "list watch"),
    ("karpenter.sh", "nodepools", "get list watch patch"),
    ("karpenter.sh", "nodeclaims", "get list watch create patch delete"),
    ("karpenter.sh", "nodeclaims/status nodepools/status", "patch"),
    ("karpenter.k8s.aws", "ec2nodeclasses", "list watch patch"),
    ("karpenter.k8s.aws", "ec2nodeclasses/status", "patch"),
    ("", "nodes", "get list watch patch delete"),
    ("", "nodes/status", "patch"),
    ("", "pods", "get list watch delete"),
    ("", "events pods/eviction", "create"),
];
const LEASES: Rule = ("coordination.k8s.io", "leases", "get list watch create update patch delete");
const HISTORY: Rule = ("", "configmaps", "create patch");
const HINTS: [Rule; 1] = [("", "pods/status", "patch")];
const OVERLAYS: [Rule; 2] =
    [("karpenter.sh", "nodeoverlays", "list watch"), ("karpenter.sh", "nodeoverlays/status", "patch")];
const BUFFERS: [Rule; 4] = [
    ("autoscaling.x-k8s.io", "capacitybuffers", "list watch"),
    ("autoscaling.x-k8s.io", "capacitybuffers/status", "patch"),
    ("", "podtemplates", "list watch"),
    ("apps", "deployments replicasets statefulsets", "list watch"),
];
const REQUESTS: [Rule; 3] = [
    ("autoscaling.x-k8s.io", "provisioningrequests", "get list watch patch"),
    ("autoscaling.x-k8s.io", "provisioningrequests/status", "patch"),
    ("", "podtemplates", "list watch"),
];
const POD_GROUPS: [Rule; 1] = [("scheduling.k8s.io", "podgroups", "get list watch patch")];
const DEVICES: [Rule; 1] = [("resource.k8s.io", "deviceclasses resourceclaims resourceslices", "list watch")];
const SURGE: [Rule; 3] =
    [("", "pods", "create patch"), ("", "persistentvolumeclaims", "get"), ("apps", "deployments replicasets", "get")];

#[derive(Debug, Clone)]
pub struct Account {
    namespace: String,
    name: String,
}

impl Account {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (namespace, name) = text.split_once([':', '/']).ok_or("expected NAMESPACE:NAME")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

pub async fn check(connection: &Connection, controller: Option<&Controller>, named: Option<&Account>) -> Vec<Check> {
    let deployed = controller.map(|it| Account { namespace: it.namespace.clone(), name: it.service_account.clone() });
    // In the controller's own pod, the caller is the account.
    let is_inside = ["KUBERNETES_SERVICE_HOST", "POD_NAME"].iter().all(|name| std::env::var_os(name).is_some());
    let account = named.or(deployed.as_ref().filter(|_| !is_inside));
    if account.is_none() && !is_inside {
        return vec![
            AREA.skip(
                "the controller's service account is not known",
                "Name it with --service-account NAMESPACE:NAME.",
            ),
        ];
    }
    let who = account
        .map_or("this pod's service account".into(), |it| format!("service account {}:{}", it.namespace, it.name));
    let home = controller
        .map(Controller::lease_namespace)
        .or(account.map(|it| it.namespace.as_str()))
        .unwrap_or(&connection.namespace);
    let pools = connection.list::<NodePool>(&Resource::Pools.path(""), &ListParams::default()).await;
    let surges = pools.is_ok_and(|(pools, _)| pools.iter().any(|pool| Tuning::of(pool).evict_surge));
    let mut rules = rules(controller, surges);
    for (resource, more) in [(Resource::Requests, &REQUESTS[..]), (Resource::PodGroups, &POD_GROUPS)] {
        if is_served(connection, resource).await {
            rules.extend(more);
        }
    }
    let wanted = rules.into_iter().unique().flat_map(|(group, resources, verbs)| {
        resources.split(' ').cartesian_product(verbs.split(' ')).map(move |(resource, verb)| (group, resource, verb))
    });
    let review = async |(group, resource, verb): Rule| {
        let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
        let namespace = if [LEASES.1, HISTORY.1].contains(&resource) { home } else { "" };
        let name = if resource == HISTORY.1 { history::HEAD } else { "" };
        let what = json!({"group": group, "resource": kind, "name": name, "subresource": part, "verb": verb, "namespace": namespace});
        ((resource, verb), is_allowed(connection, account, what).await)
    };
    let answers: Vec<_> = stream::iter(wanted).map(review).buffered(AT_ONCE).collect().await;
    if let Some(error) = answers.iter().find_map(|(_, answer)| answer.as_ref().err()) {
        return vec![AREA.skip(format!("access cannot be reviewed: {error}"), "")];
    }
    let denied =
        answers.iter().filter(|(_, answer)| matches!(answer, Ok(false))).map(|(right, _)| *right).collect_vec();
    if denied.is_empty() {
        return vec![AREA.ok(format!("{who} has all {} rights that Joiner needs", answers.len()))];
    }
    let by_resource =
        denied.chunk_by(|a, b| a.0 == b.0).map(|run| format!("{} {}", run.iter().map(|it| it.1).join("/"), run[0].0));
    let message = format!("{who} may not: {}", by_resource.collect_vec().join(", "));
    vec![match controller {
        _ if denied.contains(&("pods", "create")) && controller.is_none_or(|it| it.is_joiner) => AREA.fail(
            message,
            format!("Upgrade the release with Joiner's chart, and set surge.enabled=true for {EVICT_SURGE}."),
        ),
        Some(it) if !it.is_joiner => {
            AREA.found(Status::Warning, message, "Karpenter does without these. Joiner's chart grants them.")
        }
        _ => AREA.fail(
            message,
            "Upgrade the release with Joiner's chart, which grants them, or add them to the account's roles.",
        ),
    }]
}

fn rules(controller: Option<&Controller>, surges: bool) -> Vec<Rule> {
    let own: BTreeMap<_, _> =
        std::env::vars_os().flat_map(|(name, value)| value.into_string().map(|it| (name, it))).collect();
    let inherited = |name: &str| own.get(OsStr::new(name)).map(String::as_str);
    let (settings, _) = Settings::of_variables(|name| controller.and_then(|it| it.setting(name)).or(inherited(name)));
    let gates = &settings.planning.feature_gates;
    let parts: [(bool, &[Rule]); 9] = [
        (true, &ALWAYS),
        (true, &[HISTORY]),
        (!settings.disable_leader_election, &[LEASES]),
        (gates.placement_hints, &HINTS),
        (gates.pod_deletion_cost_management && !surges, &[("", "pods", "patch")]),
        (surges, &SURGE),
        (gates.node_overlay, &OVERLAYS),
        (gates.capacity_buffer, &BUFFERS),
        (!settings.planning.ignore_dra_requests, &DEVICES),
    ];
    parts.into_iter().filter(|(is_needed, _)| *is_needed).flat_map(|(_, rules)| rules).copied().collect()
}

/// By discovery, which anyone may read: a list is refused before it is looked for.
async fn is_served(connection: &Connection, resource: Resource) -> bool {
    let group = connection.ask(connection.client.list_api_group_resources(resource.api_version())).await;
    group.is_ok_and(|group| group.resources.iter().any(|it| it.kind == resource.kind()))
}

/// Without an account, asks about the caller.
async fn is_allowed(connection: &Connection, account: Option<&Account>, what: Value) -> Result<bool, ReadError> {
    let kind = if account.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    let mut review =
        json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": {"resourceAttributes": what}});
    if let Some(Account { namespace, name }) = account {
        review["spec"]["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
        review["spec"]["groups"] =
            json!(["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")]);
    }
    let request = Request::new(format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase()));
    let request = request.create(&PostParams::default(), review.to_string().into());
    let answer: Value =
        connection.ask(connection.client.request(request.map_err(|it| ReadError::Failed(it.to_string()))?)).await?;
    Ok(answer["status"]["allowed"] == true)
}
