# Which nodes may be bought. The fewer the requirements, the cheaper the fleet can be.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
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
        - key: karpenter.k8s.aws/instance-generation
          operator: Gt
          values: ["4"]
  limits:
    cpu: 1000
  disruption:
    # Quick, so that you can watch it. In production give pods minutes to settle, and use a smaller budget.
    consolidateAfter: 5s
    budgets:
      - nodes: 50%
