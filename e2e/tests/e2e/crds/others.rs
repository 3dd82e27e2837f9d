pub const GOOD_CLAIMS: &[(&str, &str)] = &[
    ("requirements", "[{key: karpenter.sh/nodepool, operator: In, values: [a]}]"),
    ("requirements", "[{key: karpenter.k8s.aws/ec2nodeclass, operator: In, values: [a]}]"),
    ("resources.requests", "{cpu: 1500m, pods: 3}"),
];

pub const BAD_CLAIMS: &[(&str, &str, &str)] =
    &[("requirements", "[{key: kubernetes.io/hostname, operator: Exists}]", "restricted")];

pub const GOOD_OVERLAYS: &[(&str, &str)] = &[
    ("requirements", "[{key: karpenter.sh/nodepool, operator: In, values: [a]}]"),
    ("price", "'0.25'"),
    ("priceAdjustment", "'+250%'"),
    ("priceAdjustment", "'-100%'"),
    ("priceAdjustment", "'-12.5%'"),
    ("priceAdjustment", "'-0.01'"),
    ("capacity", "{example.com/fuse: 1, hugepages-2Mi: 100Mi}"),
    ("weight", "10000"),
];

pub const BAD_OVERLAYS: &[(&str, &str, &str)] = &[
    ("requirements", "null", "Required"),
    ("requirements", "[{key: a, operator: NotIn}]", "NotIn needs at least one value"),
    ("requirements", "[{key: karpenter.k8s.aws/instance-tenancy, operator: Exists}]", "restricted"),
    ("price", "'-1'", "should match"),
    ("priceAdjustment", "'10%'", "should match"),
    ("priceAdjustment", "'-101%'", "should match"),
    ("capacity", "{memory: 1Gi}", "cannot name"),
    ("weight", "10001", "less than or equal to 10000"),
];

pub const BAD_PRICED_OVERLAYS: &[(&str, &str, &str)] = &[("priceAdjustment", "'+1'", "cannot both be set")];

pub const GOOD_BUFFERS: &[(&str, &str)] = &[("limits", "{cpu: 4}"), ("percentage", "150")];

pub const BAD_BUFFERS: &[(&str, &str, &str)] = &[
    ("scalableRef", "{kind: Deployment, name: web}", "cannot both be set"),
    ("replicas", "null", "needs replicas or limits"),
    ("percentage", "-1", "greater than or equal to 0"),
];
