apiVersion: v1
kind: Namespace
metadata:
  name: workerpool-system
  annotations:
    # Deleting the namespace would delete every pool in it.
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    pod-security.kubernetes.io/enforce: restricted
