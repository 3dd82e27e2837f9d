//! `joiner plan` with kubelet formulas, and with claims on GPUs.

use crate::plan::{POOL, workload};
use crate::stage::plan;

fn class(annotations: &str, kubelet: &str) -> String {
    format!(
        "---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {{name: default, annotations: {{{annotations}}}}}
spec:
  role: nodes
  amiSelectorTerms: [{{alias: al2023@latest}}]
  subnetSelectorTerms: [{{id: subnet-1}}]
  securityGroupSelectorTerms: [{{id: sg-1}}]
  kubelet: {{{kubelet}}}
"
    )
}

fn with_kubelet(kubelet: &str) -> String {
    format!("{POOL}{}{}", class("", kubelet), workload("Deployment", "web", "replicas: 6", "500m"))
}

fn nodes(flags: &str, input: &str) -> usize {
    let outcome = plan(&format!("{flags} -o json"), input);
    assert_eq!(outcome.code, 0, "{outcome:#?}");
    outcome.json()["nodes"].as_array().unwrap().len()
}

#[test]
fn a_plan_leaves_the_room_that_formulas_reserve() {
    assert_eq!(nodes("", &with_kubelet("podPidsLimit: 100")), 2);
    assert_eq!(nodes("", &with_kubelet("kubeReserved: {cpu: vcpus * 300}")), 3);
    assert_eq!(nodes("--aws-feature-gates NodeClassCEL=true", &with_kubelet("maxPods: vcpus / 2 + 0")), 6);
    assert!(plan("", with_kubelet("maxPods: vcpus * 9")).out.contains("feature gates NodeClassCEL=true"));
}

#[test]
fn a_class_that_the_controller_would_refuse_says_why() {
    for (flags, kubelet, code, words) in [
        ("", "maxPod: 5", 2, "spec.kubelet.maxPod: the kubelet has no such field"),
        ("", "maxPods: cores * 2", 2, "spec.kubelet.maxPods: the formula has the name cores"),
        ("", "maxPods: vcpus - 2", 1, "the formula fails for"),
        ("--aws-feature-gates NodeClassCEL=false", "maxPods: vcpus", 1, "need the AWS feature gate NodeClassCEL"),
    ] {
        let outcome = plan(flags, with_kubelet(kubelet));
        let said = outcome.transcript().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(outcome.code == code && said.contains(words), "{outcome:#?}");
    }
}

fn renderers(annotations: &str) -> String {
    let template = "---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: card}
spec: {spec: {devices: {requests: [{name: card, exactly: {deviceClassName: gpu.nvidia.com}}]}}}
";
    let claims = "spec: {resourceClaims: [{name: card, resourceClaimTemplateName: card}], containers";
    let pods = workload("Deployment", "render", "replicas: 6", "100m").replace("spec: {containers", claims);
    format!("{}{}{template}{pods}", POOL.replace("[m5.large]", "[m5.large, g5.xlarge]"), class(annotations, ""))
}

#[test]
fn pods_get_the_gpus_that_their_template_claims() {
    assert_eq!(nodes("", &renderers("")), 6);
    let shared = renderers("karpenter.k8s.aws/nvidia-consumable-capacity: '3'");
    assert_eq!(nodes("--aws-feature-gates DRANVIDIAGPU=true", &shared), 2);
    let refused = plan("--aws-feature-gates DRAEFA=true", shared);
    assert!(refused.code == 1 && refused.out.contains("no node has free devices"), "{refused:#?}");
    assert!(plan("", renderers("karpenter.k8s.aws/nvidia-consumable-capacity: '0'")).out.contains("cannot be read"));
}
