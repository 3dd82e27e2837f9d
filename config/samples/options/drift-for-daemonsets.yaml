# A node that is too full for a DaemonSet's pod is replaced, within the budgets.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/drift-for-daemonsets: "true"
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
