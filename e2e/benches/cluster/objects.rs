//! The benchmarks' manifests.

use joiner_api::labels;
use joiner_e2e::manifests::{self, Manifest};
use serde_json::json;

use super::workload::{Kind, Rule, Workload};

/// Nodes register after 10 to 35 s and are Ready 5 to 15 s later, and pods take 2 to 6 s to start and to end.
pub fn slow_cloud(seed: u64) -> Manifest {
    let metadata = json!({"name": joiner_cloud::simulated::CONFIG_MAP, "namespace": "kube-system"});
    let data = json!({"boot-time": "10s", "boot-seed": seed.to_string()});
    Manifest(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
}

/// Buys what `Market::general` holds.
pub fn pool(consolidate_after: &str) -> Manifest {
    let requirements = "[{key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}, \
        {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ['5']}, \
        {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]";
    manifests::pool("default")
        .set("spec.template.spec.requirements", requirements)
        .set("spec.disruption.consolidateAfter", consolidate_after)
}

/// Four services in five have one.
pub fn budgets(services: &[Workload]) -> impl Iterator<Item = Manifest> {
    let limits = services.iter().zip(["25%", "10%", "1"].into_iter().cycle()).enumerate();
    limits
        .filter(|(number, _)| number % 5 != 0)
        .map(|(_, (service, limit))| manifests::disruption_budget(&service.name, 0).set("spec.maxUnavailable", limit))
}

pub fn manifest(workload: &Workload) -> Manifest {
    let (name, pods) = (&workload.name, workload.pods);
    let (cpu, memory) = (&format!("{}m", workload.millicores), &format!("{}Mi", workload.mebibytes));
    match workload.kind {
        Kind::Daemon => manifests::daemon_set(name, cpu, memory)
            .set("spec.template.spec.priorityClassName", "system-node-critical")
            .set("spec.template.spec.tolerations", "[{operator: Exists}]"),
        // An eviction counts as a failure, and must not end the Job.
        Kind::Job { seconds } => manifests::job(name, pods, cpu, memory, seconds)
            .set("spec.backoffLimit", "100")
            .set("spec.ttlSecondsAfterFinished", "0"),
        Kind::Service { rule, release } => {
            let service = manifests::deployment(name, pods, cpu, memory)
                .set("spec.strategy.rollingUpdate", "{maxSurge: 25%, maxUnavailable: 0}")
                .set("spec.template.metadata.annotations.release", &format!("'{release}'"));
            with_rule(service, name, rule)
        }
    }
}

fn with_rule(service: Manifest, name: &str, rule: Rule) -> Manifest {
    let over = |key| format!("topologyKey: {key}, labelSelector: {{matchLabels: {{app: {name}}}}}");
    let spread = |service: Manifest, key, how| {
        let constraint = format!("[{{{}, matchLabelKeys: [pod-template-hash], {how}}}]", over(key));
        service.set("spec.template.spec.topologySpreadConstraints", &constraint)
    };
    match rule {
        Rule::Anywhere => service,
        Rule::OverZones => spread(service, labels::ZONE, "maxSkew: 1, minDomains: 3, whenUnsatisfiable: DoNotSchedule"),
        Rule::RatherOverHosts => spread(service, labels::HOSTNAME, "maxSkew: 2, whenUnsatisfiable: ScheduleAnyway"),
        Rule::OneToAHost => service.set(
            "spec.template.spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            &format!("[{{{}}}]", over(labels::HOSTNAME)),
        ),
    }
}
