# Two pools that share one limit. It is enough for one of them to state it.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: team-a-spot
  annotations:
    joiner.sh/limit-group: team-a
    joiner.sh/limit-group-max: cpu=500,memory=2Ti,nvidia.com/gpu=8,nodes=40,dollars-per-hour=25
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
          values: [spot]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: team-a-on-demand
  annotations:
    joiner.sh/limit-group: team-a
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
