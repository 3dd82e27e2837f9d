# One pod in a pool of two types. It runs on c6g.medium, the cheaper by list price, until discount.yaml is applied.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: small
  annotations:
    # A cent an hour would otherwise take a minute to count as lasting.
    joiner.sh/eviction-price: $0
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
        - key: node.kubernetes.io/instance-type
          operator: In
          values: [c6g.medium, m6g.medium]
      taints:
        - key: small
          effect: NoSchedule
  disruption:
    consolidateAfter: 5s
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: small
spec:
  replicas: 1
  selector:
    matchLabels: {app: small}
  template:
    metadata:
      labels: {app: small}
    spec:
      nodeSelector:
        karpenter.sh/nodepool: small
      tolerations:
        - key: small
          operator: Exists
      containers:
        - name: small
          image: nginx
          resources:
            requests: {cpu: 500m, memory: 256Mi}
