mod budgets;
mod conditions;
mod crds;
mod durations;
mod hashes;
mod kubelet;
mod node_classes;
mod quantities;
mod requirements;
mod taints;
mod tuning;
mod validation;

use joiner_api::ec2_node_class::EC2NodeClassSpec;
use joiner_api::node_pool::NodePoolSpec;
use serde::de::DeserializeOwned;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// A pool whose `template.spec` has these fields, in flow style.
fn pool(fields: &str) -> NodePoolSpec {
    let class = "nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}";
    yaml(&format!("template: {{spec: {{{class}, {fields}}}}}"))
}

/// An AL2023 class with these further fields, in flow style.
fn class(fields: &str) -> EC2NodeClassSpec {
    yaml(&format!("{{role: nodes, amiSelectorTerms: [{{alias: al2023@latest}}], {fields}}}"))
}
