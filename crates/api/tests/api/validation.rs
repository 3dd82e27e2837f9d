use joiner_api::validation::{validate_overlay, validate_pool};

use crate::{pool, yaml};

#[test]
fn sound_pool_passes() {
    let sound = pool(
        "taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}], requirements: [
         {key: karpenter.sh/capacity-type, operator: In, values: [spot, future]},
         {key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ['2']},
         {key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ['9']},
         {key: node-role.kubernetes.io/web, operator: In, values: ['']}]",
    );
    assert_eq!(validate_pool(&sound), Ok(()));
}

#[test]
fn bad_requirement_is_named_with_its_cause() {
    let too_long = format!("key: {}, operator: Exists", "k".repeat(64));
    let table = [
        ("key: karpenter.sh/nodepool, operator: Exists", "restricted"),
        ("key: karpenter.k8s.aws/ec2nodeclass, operator: Exists", "restricted"),
        ("key: sub.karpenter.sh/mine, operator: Exists", "restricted"),
        ("key: kubernetes.io/hostname, operator: Exists", "restricted"),
        (&too_long, "not a valid label key"),
        ("key: team, operator: In, values: ['a b']", "\"a b\" is not a valid label value"),
        ("key: team, operator: In, values: [a], minValues: 2", "at least 2"),
        ("key: karpenter.sh/capacity-type, operator: In, values: [ondemand]", "reserved, spot, on-demand"),
        ("key: karpenter.sh/capacity-type, operator: In, values: [spot, x], minValues: 2", "at least 2"),
        ("key: karpenter.k8s.aws/instance-tenancy, operator: In, values: [host]", "default, dedicated"),
        ("key: size, operator: Gt, values: [big]", "one integer"),
    ];
    for (requirement, cause) in table {
        let error = validate_pool(&pool(&format!("requirements: [{{{requirement}}}]"))).unwrap_err().to_string();
        assert!(error.starts_with("spec.template.spec.requirements[0]: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn pool_fails_if_no_claim_could_carry_its_annotations_or_the_name_of_its_class() {
    let mut spec = pool("requirements: []");
    spec.template.metadata.annotations.insert("Example.com/Note".into(), "any text".into());
    assert_eq!(validate_pool(&spec), Ok(()));
    spec.template.metadata.annotations.insert("cost centre".into(), "7".into());
    spec.template.spec.node_class_ref.name = "c".repeat(64);
    let faults = validate_pool(&spec).unwrap_err().0;
    assert_eq!(faults[0], "spec.template.metadata.annotations: \"cost centre\" is not a valid annotation key");
    assert!(faults[1].starts_with("spec.template.spec.nodeClassRef.name: "), "{faults:?}");
}

#[test]
fn pool_fails_if_it_could_give_a_label_no_value() {
    for requirements in [
        "{key: karpenter.k8s.aws/instance-tenancy, operator: DoesNotExist}",
        "{key: shard, operator: Gt, values: ['4']}, {key: shard, operator: Lt, values: ['5']}",
    ] {
        let error = validate_pool(&pool(&format!("requirements: [{requirements}]"))).unwrap_err().to_string();
        assert!(error.contains("no value of label"), "{error}");
    }
}

#[test]
fn taint_may_not_repeat_across_the_two_lists() {
    let twice = pool("taints: [{key: a, value: x, effect: NoSchedule}], startupTaints: [{key: a, effect: NoSchedule}]");
    let error = validate_pool(&twice).unwrap_err().to_string();
    assert_eq!(error, "spec.template.spec.startupTaints[0]: duplicate taint key and effect a:NoSchedule");
}

#[test]
fn overlay_may_name_a_pool_but_not_a_built_in_resource() {
    let for_pool = "{requirements: [{key: karpenter.sh/nodepool, operator: Exists}], capacity: {example.com/fuse: 1}}";
    assert_eq!(validate_overlay(&yaml(for_pool)), Ok(()));
    let error = validate_overlay(&yaml("capacity: {vpc.amazonaws.com/efa: 1}")).unwrap_err().to_string();
    assert!(error.contains("vpc.amazonaws.com/efa"), "{error}");
}
