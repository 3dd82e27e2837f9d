# A one-replica Deployment gets its next pod Ready before a drain evicts the old one.
# The chart needs surge.enabled=true.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/evict-surge: "true"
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
