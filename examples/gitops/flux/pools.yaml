apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: pools
  namespace: flux-system
spec:
  interval: 10m
  # The first try may come before the CRD is there.
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: workerpool}
  path: examples/gitops/pools
  prune: true
  # A pool goes when it leaves Git, and not when this Kustomization is deleted together with the operator's.
  deletionPolicy: Orphan
  # Flux reads a pool's Ready, Reconciling and Stalled conditions as they are. A model can take this long to load.
  wait: true
  timeout: 45m
