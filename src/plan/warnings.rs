//! Mistakes that the API server accepts, and that cost money or leave nodes standing.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::ec2_node_class::Formulas;
use joiner_api::{Effect, Requirement, Taint, Toleration, labels, resources};
use joiner_planner::decide::Forecast;
use joiner_planner::model::{Key, Pod, PodClass, Pool, Protection};

use crate::explain::{class_faults, pool_faults};
use crate::input::{Field, Input, Remark};
use crate::output::units::count;
use crate::view::{View, Workload, kubelet_fault};

/// A container runtime refuses less, so this much is a slip of the unit.
const LEAST_MEMORY: i64 = 1 << 20;
const IMPLAUSIBLE_MILLICORES: i64 = 200_000;

pub fn all(view: &View, input: &Input, forecast: &Forecast) -> Vec<Remark> {
    let say = |kind: &str, name: &str, field: Field, message: String| match input
        .manifests
        .iter()
        .find(|it| it.kind() == kind && it.name() == name)
    {
        Some(manifest) => manifest.remark(&field, message),
        None => Remark::about(format!("{kind} {name}"), message),
    };
    let mut found = Vec::new();
    for pool in view.cluster.pools.values() {
        found.extend(pool_faults(view, pool).into_iter().map(|(field, why)| say("NodePool", &pool.name, field, why)));
    }
    for (pool, why) in &forecast.failures {
        found.push(say("NodePool", pool, "spec".into(), format!("a node cannot be bought: {why}")));
    }
    for (name, class) in &view.cluster.node_classes {
        found.extend(class_faults(class).into_iter().map(|(field, why)| say("EC2NodeClass", name, field, why)));
        let unready = kubelet_fault(class).map(|why| format!("it launches no node: {why}"));
        found.extend(unready.map(|why| say("EC2NodeClass", name, "spec.kubelet".into(), why)));
    }
    for name in view.cluster.overlays.keys() {
        let why = match view.catalog.overlay_verdicts.get(name) {
            Some((_, Err(fault))) => fault.to_string(),
            _ if !view.rules.gates.node_overlay => "the NodeOverlay feature gate is off".into(),
            _ => continue,
        };
        found.push(say("NodeOverlay", name, "spec".into(), format!("it is not applied: {why}")));
    }
    for buffer in input.manifests.iter().filter(|it| it.kind() == "CapacityBuffer") {
        let key = Key::new(buffer.namespace(), buffer.name());
        if !view.cluster.buffer_pods().any(|pod| pod.buffer().as_ref() == Some(&key)) {
            let why = "it keeps no room: its size is 0, what it refers to is missing, or its feature gate is off";
            found.push(buffer.remark(&"spec".into(), why));
        }
    }
    let is_given =
        |name: &str| input.manifests.iter().any(|it| it.kind() == "PodDisruptionBudget" && it.name() == name);
    for pdb in view.cluster.pdbs.values().filter(|pdb| is_given(&pdb.key.name)) {
        let why = "it allows no eviction, so the nodes of its pods are never consolidated or replaced";
        found.extend(pdb.forbids_all.then(|| say("PodDisruptionBudget", &pdb.key.name, "spec".into(), why.into())));
    }
    let pods = forecast.cluster.pods().values().into_group_map_by(|pod| pod.class.id);
    for workload in &view.workloads {
        found.extend(of_workload(forecast, workload, pods.get(&workload.class.id).map_or(&[], Vec::as_slice)));
    }
    let unpriced = view.cluster.claims().values().filter(|claim| claim.is_launched() && view.price_of(claim).is_none());
    for (kind, nodes) in
        unpriced.counts_by(|claim| claim.label(labels::INSTANCE_TYPE).unwrap_or("?")).into_iter().sorted()
    {
        found.push(Remark::about(
            kind,
            format!("it has no known price, so the costs leave out {}", count(nodes, "node")),
        ));
    }
    found
}

pub fn gates_assumed(view: &View) -> Option<String> {
    let (cluster, rules) = (&view.cluster, &view.rules);
    let has_formulas =
        cluster.node_classes.values().any(|class| Formulas::compile(&class.spec.kubelet, false).is_err());
    let needed = [
        ("NodeOverlay", rules.gates_assumed && !cluster.overlays.is_empty()),
        ("CapacityBuffer", rules.gates_assumed && cluster.buffer_pods().next().is_some()),
        ("StaticCapacity", rules.gates_assumed && cluster.pools.values().any(|pool| pool.is_static())),
        ("NodeClassCEL", rules.aws_gates_assumed && has_formulas),
        ("DRANVIDIAGPU", rules.aws_gates_assumed && rules.types.nvidia_devices),
        ("DRAEFA", rules.aws_gates_assumed && rules.types.efa_devices),
    ];
    let gates =
        needed.into_iter().filter(|(_, is_needed)| *is_needed).map(|(gate, _)| format!("{gate}=true")).join(",");
    (!gates.is_empty())
        .then(|| format!("The controller is taken to run with the feature gates {gates}, which are off by default."))
}

fn of_workload(forecast: &Forecast, Workload { manifest, class }: &Workload, pods: &[&Arc<Pod>]) -> Vec<Remark> {
    let template = manifest.template().unwrap_or_default();
    let (spec, mut found) = (template.join("spec"), Vec::new());
    let mut say = |field: Field, message: String| found.push(manifest.remark(&field, message));
    let requests = spec.join("containers").join(0).join("resources").join("requests");
    let (cpu, memory) = (class.requests.get(resources::CPU), class.requests.get(resources::MEMORY));
    if class.requests.iter().all(|(name, _)| name == resources::PODS) && !pods.is_empty() {
        say(
            requests.clone(),
            "it requests no CPU or memory, so nodes are bought as if it needed 100m and 200Mi".into(),
        );
    }
    if (1..LEAST_MEMORY).contains(&memory) {
        say(
            requests.join("memory"),
            format!("this comes to {}; a megabyte is Mi, and m is a thousandth", count(memory as usize, "byte")),
        );
    }
    if cpu >= IMPLAUSIBLE_MILLICORES {
        say(requests.join("cpu"), format!("this comes to {} whole CPUs; millicores end in m", cpu / 1000));
    }
    for (index, spread) in class.spreads.iter().enumerate() {
        if !spread.selector.matches(&class.labels) {
            let field = spec.join("topologySpreadConstraints").join(index).join("labelSelector");
            say(field, "it does not match the pod's own labels, so these pods are not spread".into());
        }
    }
    for (index, toleration) in class.tolerations.iter().enumerate() {
        if let Some(why) = lone_toleration(forecast, class, toleration, pods) {
            say(spec.join("tolerations").join(index), why);
        }
    }
    let annotation = template.join("metadata").join("annotations").join(labels::annotations::DO_NOT_DISRUPT);
    if pods.iter().any(|pod| pod.protection == Protection::Invalid) && manifest.get(&annotation) != "false" {
        say(annotation, "it protects nothing: the value must be \"true\" or a duration such as 2h".into());
    }
    let misplaced = Field::from("metadata.annotations").join(labels::annotations::DO_NOT_DISRUPT);
    if manifest.kind() != "Pod"
        && manifest.get(&misplaced).is_string()
        && pods.iter().any(|pod| pod.protection == Protection::None)
    {
        say(misplaced, "it protects nothing here: put it on the template of the pods".into());
    }
    found
}

/// A toleration lets a pod into a pool. It takes a selector to keep the pod out of the others.
fn lone_toleration(
    forecast: &Forecast,
    class: &PodClass,
    toleration: &Toleration,
    pods: &[&Arc<Pod>],
) -> Option<String> {
    let is_kubernetes_own = toleration.key.contains("kubernetes.io/") || toleration.key == "CriticalAddonsOnly";
    if toleration.key.is_empty() || is_kubernetes_own {
        return None;
    }
    let cluster = &forecast.cluster;
    let is_meant = |pool: &Pool| pool.object.spec.template.spec.taints.iter().any(|taint| toleration.tolerates(taint));
    let mut elsewhere: BTreeMap<&str, usize> = BTreeMap::new();
    for pool in pods.iter().filter_map(|pod| cluster.pools.get(cluster.nodes().get(pod.node.as_ref()?)?.pool()?)) {
        *elsewhere.entry(&pool.name).or_default() += usize::from(!is_meant(pool));
    }
    // A pod that asks for a device is kept to the nodes that have it.
    let needs_device = class.uses_device_claims || class.requests.iter().any(|(name, _)| name.contains('/'));
    let could_go = cluster.pools.values().find(|pool| !is_meant(pool) && !needs_device && admits(pool, class));
    let outcome = match elsewhere.into_iter().find(|(_, pods)| *pods > 0) {
        Some((pool, pods)) => format!("NodePool {pool} gets {} of this workload", count(pods, "pod")),
        None => format!("its pods may also run in NodePool {}", could_go?.name),
    };
    Some(match cluster.pools.values().find(|pool| is_meant(pool)) {
        Some(meant) if admits(meant, class) => format!(
            "a toleration does not select nodes: {outcome}. To keep to NodePool {0}, add the nodeSelector {1}: {0}",
            meant.name,
            labels::NODE_POOL
        ),
        None if class.node_terms.iter().all(|term| term.is_empty()) && !needs_device => {
            format!("a toleration does not select nodes, and no NodePool has a taint that it matches: {outcome}")
        }
        _ => return None,
    })
}

/// Going by taints and labels alone.
fn admits(pool: &Pool, class: &PodClass) -> bool {
    let passes = |taint: &Taint| taint.effect == Effect::PreferNoSchedule || taint.is_tolerated_by(&class.tolerations);
    let offers = |key: &str, wanted: &Requirement| match pool.requirements.get(key) {
        Some(own) => own.intersection(wanted).is_satisfiable(),
        None => labels::is_well_known(key) || wanted.allows(None),
    };
    pool.object.spec.template.spec.taints.iter().all(passes)
        && class.node_terms.iter().any(|term| term.iter().all(|(key, wanted)| offers(key, wanted)))
}
