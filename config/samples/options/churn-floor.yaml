# Consolidation leaves nodes alone for their first two hours, and evicts a pod only to save 25 cents.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/consolidate-min-age: 2h
    joiner.sh/eviction-price: $0.25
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
