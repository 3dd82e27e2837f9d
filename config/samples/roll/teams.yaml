# Two teams, each with a pool. `shop` runs one pod to a node, and the pods of `reports` must not be evicted.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: shop
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c6g.large]}
      taints:
        - {key: shop, effect: NoSchedule}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: reports
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m6g.large, m6g.xlarge]}
      taints:
        - {key: reports, effect: NoSchedule}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 5
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop, team: shop}
    spec:
      nodeSelector: {karpenter.sh/nodepool: shop}
      tolerations: [{key: shop, operator: Exists}]
      containers:
        - name: shop
          image: nginx
          resources:
            requests: {cpu: 1500m, memory: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
spec:
  replicas: 3
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports, team: data}
      annotations: {karpenter.sh/do-not-disrupt: "true"}
    spec:
      nodeSelector: {karpenter.sh/nodepool: reports}
      tolerations: [{key: reports, operator: Exists}]
      containers:
        - name: reports
          image: nginx
          resources:
            requests: {cpu: "1", memory: 2Gi}
