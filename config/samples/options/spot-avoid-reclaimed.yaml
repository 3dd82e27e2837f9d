# For an hour after EC2 reclaims a spot instance, this pool's launches steer away from its type and zone.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
  annotations:
    joiner.sh/spot-avoid-reclaimed: "true"
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
