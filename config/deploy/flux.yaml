apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: joiner, namespace: kube-system}
spec:
  interval: 1h
  url: oci://example.test/joiner/charts/joiner
  ref: {tag: 0.1.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
---
# Edit the HelmRelease that installs Karpenter, and keep its release's name and namespaces.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: karpenter, namespace: kube-system}
spec:
  interval: 10m
  releaseName: karpenter
  # This takes the place of `chart`. Change it back to return.
  chartRef: {kind: OCIRepository, name: joiner}
  upgrade:
    # By default Flux uninstalls a release whose chart gets another name.
    chartNameChangeStrategy: InPlaceUpdate
    remediation: {retries: 1}
  values:
    settings: {clusterName: shop, interruptionQueue: shop}
