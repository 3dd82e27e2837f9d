# No rolls in Berlin's office hours, nothing over the holidays, and else ten nodes an hour, a zone at a time.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/budget-time-zone: Europe/Berlin
    joiner.sh/budget-freeze: 2030-11-29, 12-20..01-05
    joiner.sh/budget-nodes-per-hour: "10"
    joiner.sh/budget-zones-at-once: "1"
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.k8s.aws
        kind: EC2NodeClass
        name: default
      requirements:
        - key: karpenter.sh/capacity-type
          operator: In
          values: [on-demand]
        - key: karpenter.k8s.aws/instance-category
          operator: In
          values: [c, m, r]
  disruption:
    consolidateAfter: 5m
    budgets:
      - nodes: 10%
      - nodes: "0"
        reasons: [Drifted]
        schedule: "0 9 * * mon-fri"
        duration: 8h
