# Nodes are replaced within the budgets when 12 to 14 days old, and deleted regardless at 21 days.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/expire-after: 14d
    joiner.sh/expire-jitter: 2d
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
      expireAfter: 504h
