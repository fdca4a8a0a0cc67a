apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: pools
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/workerpool.git
    targetRevision: main
    path: examples/gitops/pools
  destination:
    name: in-cluster
    namespace: inference
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # The first try may come before the CRD is there.
    retry:
      limit: 10
      # Otherwise a commit that the API server refuses keeps its own correction waiting until the retries are over.
      refresh: true
