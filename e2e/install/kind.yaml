apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
# The suite's stand-in Nodes send no heartbeats.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs:
        node-monitor-grace-period: 24h
        node-startup-grace-period: 24h
