# Fills what is already paid for, and buys spot for the rest. The commitments hold for every pool.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/commitment-compute: savings-plan hourly=1.50 discount=28%
    joiner.sh/commitment-general: savings-plan family=m6i hourly=0.50 discount=38%
    joiner.sh/commitment-reserved: reserved-instances type=m5.large count=4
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
          values: [spot, on-demand]
