# Three replicas on one node, with LocalStack for AWS.
image:
  repository: localhost/joiner
  tag: e2e
imagePullPolicy: Never
replicas: 3
affinity:
  podAntiAffinity: null
topologySpreadConstraints: []
settings:
  clusterName: e2e
  # LocalStack has neither EKS nor a price list.
  clusterEndpoint: https://cluster.invalid
  isolatedVPC: true
  interruptionQueue: e2e
controller:
  envFrom:
    - configMapRef:
        name: localstack
