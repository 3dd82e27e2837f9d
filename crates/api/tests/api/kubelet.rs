use joiner_api::ec2_node_class::{AmiFamily, Formulas, Kubelet, KubeletFault, Variables};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::yaml;

const TYPE: Variables = Variables {
    instance_type: "m5.xlarge",
    vcpus: 4,
    memory_mib: 16384,
    default_enis: 4,
    ips_per_eni: 15,
    max_pods: 58,
};

fn computed(kubelet: Value) -> Result<Value, KubeletFault> {
    let kubelet: Kubelet = serde_json::from_value(kubelet).unwrap();
    let values = Formulas::compile(&kubelet, true)?
        .evaluate(|pods| Variables { max_pods: pods.map_or(TYPE.max_pods, i64::from), ..TYPE })?;
    Ok(json!(kubelet.with(&values)))
}

fn pods(formula: &str) -> Result<Value, KubeletFault> {
    computed(json!({"maxPods": formula})).map(|kubelet| kubelet["maxPods"].clone())
}

#[test]
fn any_field_of_the_kubelet_is_valid_and_is_written_back_as_it_was() {
    let text = "{maxPods: 30, serializeImagePulls: false, imageMaximumGCAge: 168h, featureGates: {NodeSwap: true}, \
        memoryThrottlingFactor: 0.8, enforceNodeAllocatable: [], authentication: {webhook: {cacheTTL: 1m}}, \
        shutdownGracePeriodByPodPriority: [{priority: 1, shutdownGracePeriodSeconds: 30}], reservedSystemCPUs: '0-1,4', \
        evictionMinimumReclaim: {nodefs.available: 2.5%}, clusterDNS: [10.0.0.1, 10.0.0.2]}";
    let kubelet: Kubelet = yaml(text);
    assert_eq!(json!(kubelet), yaml::<Value>(text));
    assert_eq!([AmiFamily::AL2023, AmiFamily::Custom].map(|family| kubelet.validate(family)), [Ok(()), Ok(())]);
    assert_eq!(kubelet.reserved_cpus(), Some(vec![0, 1, 4]));
}

#[test]
fn a_mistake_reads_all_the_same_and_is_named_by_its_field() {
    for (text, words) in [
        ("registryPullQps: 5", "registryPullQps: there is no such field; did you mean \"registryPullQPS\""),
        ("warpDrive: true", "warpDrive: the kubelet has no such field"),
        ("logging: {colour: red}", "logging.colour: the kubelet has no such field"),
        ("registryPullQPS: '5'", "registryPullQPS: must be a whole number"),
        ("maxPods: 3000000000", "maxPods: must be a whole number"),
        ("maxPods: [1]", "maxPods: must be a whole number"),
        ("maxPods: -1", "maxPods: must not be negative"),
        ("podsPerCore: -1", "podsPerCore: must not be negative"),
        ("clusterDNS: 10.0.0.1", "clusterDNS: must be a list"),
        ("syncFrequency: soon", "syncFrequency: must be a duration"),
        ("reservedMemory: [{numaNode: a}]", "reservedMemory[0].numaNode: must be"),
        ("reservedSystemCPUs: 3-1", "reservedSystemCPUs: must be a list such as"),
        ("reservedSystemCPUs: 0-99999999", "reservedSystemCPUs: must be a list such as"),
        ("kubeReserved: {pid: 100}", "kubeReserved.pid: must be a string"),
        ("kubeReserved: {cpu: null, gpu: '1'}", "kubeReserved: must be a map"),
        ("kubeReserved: {gpu: '1'}", "kubeReserved.gpu: the valid keys are"),
        ("systemReserved: {memory: -1Gi}", "systemReserved.memory: \"-1Gi\" is not 0 or more"),
        ("evictionHard: {memory: 5%}", "evictionHard.memory: the valid keys are"),
        ("evictionHard: {memory.available: 101%}", "\"101%\" is not a quantity"),
        ("evictionMinimumReclaim: {memory.available: some}", "\"some\" is not a quantity"),
        ("evictionSoft: {memory.available: 5%}", "must also be in evictionSoftGracePeriod"),
        ("evictionSoftGracePeriod: {memory.available: 1m}", "must also be in evictionSoft"),
        ("imageGCHighThresholdPercent: 101", "must be from 0 to 100"),
        ("imageGCHighThresholdPercent: 50, imageGCLowThresholdPercent: 50", "must be greater"),
        ("registerWithTaints: []", "set the taints in the NodePool"),
        ("reservedSystemCPUs: '0', kubeReservedCgroup: /runtime", "rules out a reserved cgroup"),
        ("registerNode: false", "registerNode: must be true"),
        ("providerID: mine", "providerID: cannot be the same"),
        ("kind: Pod", "kind: must be KubeletConfiguration"),
        (&format!("reservedSystemCPUs: '{}0'", "0-8191,".repeat(200)), "must be a list such as"),
        (&format!("staticPodPath: {}", "a".repeat(40_000)), "must not be over"),
    ] {
        let fault = yaml::<Kubelet>(&format!("{{{text}}}")).validate(AmiFamily::AL2023).expect_err(text);
        assert!(fault.reason == "InvalidKubeletConfiguration" && fault.to_string().contains(words), "{text}: {fault}");
    }
}

#[test]
fn a_family_refuses_what_it_would_drop() {
    use AmiFamily::{AL2, Bottlerocket, Windows2019, Windows2022, Windows2025};
    for (text, refusing) in [
        ("{registryPullQPS: 5}", &[AL2, Bottlerocket, Windows2019, Windows2022, Windows2025][..]),
        ("{clusterDNS: [a, b]}", &[AL2, Bottlerocket, Windows2019, Windows2022, Windows2025]),
        ("{podsPerCore: 4}", &[Bottlerocket]),
        ("{clusterDNS: [a], maxPods: vcpus, cpuCFSQuota: false}", &[]),
    ] {
        for family in AmiFamily::ALIASED.into_iter().chain([AmiFamily::Custom]) {
            let reason = yaml::<Kubelet>(text).validate(family).err().map(|fault| fault.reason);
            assert_eq!(
                reason,
                refusing.contains(&family).then_some("UnsupportedKubeletConfiguration"),
                "{family} {text}"
            );
        }
    }
}

#[test]
fn formulas_are_evaluated() {
    for (formula, number) in [
        ("default_enis * (ips_per_eni - 1) + 2", 58),
        ("min(50, max_pods) + max(1, vcpus % 3)", 51),
        ("memory_mib / 1000 - (-1)", 17),
        ("double(vcpus) * 2.9", 11),
        ("max(vcpus, 0.5) * 1.5 + double(int(1.9))", 7),
        ("vcpus > 2 && !(memory_mib <= 4096) || false ? 1 : 2", 1),
        ("instance_type.startsWith('m5.') && instance_type.endsWith('large') ? 1 : 2", 1),
        ("instance_type.matches('^c') ? 1 : instance_type.matches('^m[0-9]') ? 2 : 3", 2),
        ("instance_type in ['m5.large', 'm5.xlarge'] && instance_type.contains('.') ? size(instance_type) : 0", 9),
        ("110", 110),
    ] {
        assert_eq!(pods(formula), Ok(json!(number)), "{formula}");
    }
}

#[test]
fn results_get_their_units_are_rounded_up_and_see_the_computed_limit_on_pods() {
    let formulas =
        json!({"cpu": "vcpus * 13", "memory": "max_pods * 10", "ephemeral-storage": "1 + 2", "pid": "vcpus * 7"});
    let kubelet =
        json!({"maxPods": "vcpus * 5", "kubeReserved": formulas, "systemReserved": {"cpu": "1", "memory": "1 * 32"}});
    let values = json!({"cpu": "60m", "memory": "208Mi", "ephemeral-storage": "3Gi", "pid": "28"});
    let expected = json!({"maxPods": 20, "kubeReserved": values, "systemReserved": {"cpu": "1", "memory": "32Mi"}});
    assert_eq!(computed(kubelet), Ok(expected));
}

#[test]
fn a_bad_or_costly_formula_is_refused_with_its_cause() {
    let (invalid, failed) = ("KubeletExpressionInvalid", "KubeletExpressionEvalFailed");
    let wide = format!("size([{}])", ["1"; 300].join(", "));
    for (formula, reason, words) in [
        ("vcpus *", invalid, "a syntax error"),
        ("", invalid, "a syntax error"),
        ("cores * 2", invalid, "the name cores"),
        ("vcpus * 1.5", invalid, "* on (int, double)"),
        ("max(1, 2, 3)", invalid, "max on (int, int, int)"),
        ("vcpus > 2", invalid, "a result of type bool"),
        ("false ? 'a' : 1", invalid, "on (bool, string, int)"),
        ("size([1, 2].map(a, [1, 2].map(b, a)))", invalid, "a loop"),
        ("instance_type.matches('(a{999}){999}') ? 1 : 2", invalid, "too large"),
        ("instance_type.matches(instance_type) ? 1 : 2", invalid, "not spelled out"),
        (&wide, invalid, "more than 200 terms"),
        (&format!("{}1", "1 + ".repeat(900)), invalid, "levels"),
        (&"(".repeat(5000), invalid, "levels"),
        (&"1".repeat(20_000), invalid, "bytes"),
        ("vcpus - 8", failed, "fails for m5.xlarge: it gives -4"),
        ("memory_mib * 1000000", failed, "which is not from 0 to 2147483647"),
        ("1 / (vcpus - 4)", failed, "zero"),
        ("1.0 / 0.0", failed, "no finite number"),
        ("9223372036854775807 + vcpus", failed, "verflow"),
    ] {
        let fault = pods(formula).expect_err(formula);
        let message = fault.to_string();
        assert!(fault.reason == reason && message.contains(words), "{formula:.60}: {} {message}", fault.reason);
        assert!(message.starts_with("spec.kubelet.maxPods: "), "{message}");
    }
    assert_eq!(pods(&format!("{}1", "1 + ".repeat(39))), Ok(json!(40)), "the deepest fits the stack");
}

#[test]
fn formulas_need_their_gate_and_plain_values_do_not() {
    let reason = |text: &str| Formulas::compile(&yaml(text), false).err().map(|fault| fault.reason);
    assert_eq!(reason("{maxPods: 5, kubeReserved: {cpu: '1', memory: 1Gi}}"), None);
    for text in ["{maxPods: '5'}", "{systemReserved: {cpu: vcpus}}"] {
        assert_eq!(reason(text), Some("KubeletExpressionsDisabled"));
    }
}

proptest! {
    #[test]
    fn any_text_gives_a_count_or_a_fault(formula in r"(vcpus|max|int|instance_type|in|1|2\.5|'a'|é|[-+*/%(),.?:!<\[\] ]){0,9}") {
        prop_assert!(pods(&formula).ok().is_none_or(|count| count.is_u64()));
    }
}
