apiVersion: v2
name: joiner
description: A Kubernetes node autoscaler for AWS that replaces Karpenter in place
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [autoscaling, aws, karpenter, nodes]
# A release fills these in. They stand in for values, which `helm upgrade --reuse-values` takes from the old chart.
annotations:
  joiner.sh/image-repository: ""
  joiner.sh/source-url: ""
