# Edit the Application that installs Karpenter. A second one would fight it for the same objects.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: karpenter, namespace: argocd}
spec:
  project: default
  destination: {server: https://kubernetes.default.svc, namespace: kube-system}
  source:
    # Change these three, and change them back to return.
    repoURL: example.test/joiner/charts
    chart: joiner
    targetRevision: 0.1.0
    helm:
      releaseName: karpenter
      # Leave this as it was. Turning it on with `prune` would delete the CRDs that the Application owns, and every node.
      skipCrds: false
      valuesObject:
        settings: {clusterName: shop, interruptionQueue: shop}
  syncPolicy:
    # On the way back, Joiner's admission policy must go, or it would confine Karpenter.
    automated: {prune: true}
    syncOptions: [ServerSideApply=true]
