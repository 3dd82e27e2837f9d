# Tells Joiner that m types cost you 45% less than their list price. Needs the NodeOverlay feature gate.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: m-discount
spec:
  requirements:
    - key: karpenter.k8s.aws/instance-category
      operator: In
      values: [m]
    # Without this requirement, the discount holds in every pool.
    - key: karpenter.sh/nodepool
      operator: In
      values: [small]
  priceAdjustment: "-45%"
