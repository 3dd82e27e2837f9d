terraform {
  required_providers {
    helm = { source = "hashicorp/helm", version = "~> 3.0" }
  }
}

variable "chart" {
  description = "Joiner's chart, such as oci://HOST/PATH/charts/joiner, or Karpenter's to return"
  type        = string
}

variable "chart_version" {
  type = string
}

# Edit the resource that installs Karpenter. With another address, name or namespace, the release is destroyed first.
resource "helm_release" "karpenter" {
  name      = "karpenter"
  namespace = "kube-system"
  chart     = var.chart
  version   = var.chart_version
  atomic    = true
  values    = [yamlencode({ settings = { clusterName = "shop", interruptionQueue = "shop" } })]
}
