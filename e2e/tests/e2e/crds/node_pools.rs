const LABELS: &str = "template.metadata.labels";
const REQUIREMENTS: &str = "template.spec.requirements";

pub const GOOD: &[(&str, &str)] = &[
    (LABELS, "{team: '', node-role.kubernetes.io/web: a, karpenter.sh/capacity-type: spot}"),
    (REQUIREMENTS, "[{key: karpenter.k8s.aws/instance-cpu, operator: Gte, values: ['0']}]"),
    (REQUIREMENTS, "[{key: karpenter.k8s.aws/instance-family, operator: Exists, minValues: 50}]"),
    (REQUIREMENTS, "[{key: a, operator: In, values: [x1, x2], minValues: 2}, {key: a, operator: NotIn}]"),
    ("template.spec.taints", "[{key: example.com/a, value: b, effect: NoExecute}]"),
    ("template.spec.expireAfter", "Never"),
    ("template.spec.terminationGracePeriod", "1h30m0s"),
    ("disruption", "{consolidateAfter: Never, consolidationPolicy: Balanced}"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{nodes: 100%, schedule: '@daily', duration: 1h30m0s}]}"),
    (
        "disruption",
        "{consolidateAfter: 0s, budgets: [{schedule: '0 9 * * mon-fri', duration: 8h, reasons: [Drifted]}]}",
    ),
    ("limits", "{cpu: 1000, memory: 1.5Ti, nodes: '3'}"),
    ("weight", "100"),
];

pub const BAD: &[(&str, &str, &str)] = &[
    (LABELS, "{karpenter.sh/nodepool: a}", "karpenter.sh/nodepool is restricted"),
    (LABELS, "{kubernetes.io/hostname: a}", "kubernetes.io/hostname is restricted"),
    (LABELS, "{my.karpenter.k8s.aws/a: b}", "karpenter.k8s.aws is restricted"),
    (LABELS, "{team: 'a b'}", "should match"),
    (REQUIREMENTS, "null", "Required"),
    (REQUIREMENTS, "[{key: karpenter.sh/mine, operator: Exists}]", "karpenter.sh is restricted"),
    (REQUIREMENTS, "[{key: karpenter.sh/nodepool, operator: Exists}]", "karpenter.sh/nodepool is restricted"),
    (REQUIREMENTS, "[{key: 'a b', operator: Exists}]", "[0].key"),
    (REQUIREMENTS, "[{key: a, operator: Is}]", "[0].operator"),
    (REQUIREMENTS, "[{key: a, operator: In}]", "In needs at least one value"),
    (REQUIREMENTS, "[{key: a, operator: Gt, values: ['-1']}]", "exactly one integer"),
    (REQUIREMENTS, "[{key: a, operator: Lte, values: ['1', '2']}]", "exactly one integer"),
    (REQUIREMENTS, "[{key: a, operator: Lt, values: [big]}]", "exactly one integer"),
    (REQUIREMENTS, "[{key: a, operator: In, values: [b], minValues: 2}]", "minValues cannot be more"),
    (REQUIREMENTS, "[{key: a, operator: Exists, minValues: 51}]", "[0].minValues"),
    ("template.spec.nodeClassRef", "null", "Required"),
    ("template.spec.nodeClassRef.name", "''", "may not be empty"),
    ("template.spec.nodeClassRef.group", "karpenter.k8s.aws/v1", "should match"),
    ("template.spec.taints", "[{key: a}]", "[0].effect"),
    ("template.spec.startupTaints", "[{key: a, value: '', effect: NoSchedule}]", "[0].value"),
    ("template.spec.expireAfter", "30d", "should match"),
    ("template.spec.terminationGracePeriod", "Never", "should match"),
    ("disruption", "{consolidationPolicy: WhenEmpty}", "consolidateAfter: Required"),
    ("disruption", "{consolidateAfter: 0s, consolidationPolicy: Always}", "consolidationPolicy"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{nodes: 101%}]}", "budgets[0].nodes"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{nodes: 5}]}", "budgets[0].nodes"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{schedule: '@daily'}]}", "must be set together"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{schedule: '* * *', duration: 1h}]}", "budgets[0].schedule"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{schedule: '@daily', duration: 30s}]}", "budgets[0].duration"),
    ("disruption", "{consolidateAfter: 0s, budgets: [{reasons: [Expired]}]}", "budgets[0].reasons"),
    ("limits", "{memory: 10GB}", "limits.memory"),
    ("weight", "0", "greater than or equal to 1"),
    ("replicas", "-1", "greater than or equal to 0"),
];

pub const GOOD_STATIC: &[(&str, &str)] = &[("limits", "{nodes: 3}")];

pub const BAD_STATIC: &[(&str, &str, &str)] =
    &[("weight", "1", "together with replicas"), ("limits", "{nodes: 3, cpu: 1}", "only limits.nodes")];
