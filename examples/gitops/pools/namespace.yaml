apiVersion: v1
kind: Namespace
metadata:
  name: inference
  annotations:
    # Deleting the namespace would delete every pool in it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    # Any stricter level refuses the host network.
    pod-security.kubernetes.io/enforce: privileged
