# What has to outlive the operator. Deleting these deletes every pool, and `kubectl delete -k` heeds no annotation, so
# they are applied apart from the overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../../charts/workerpool/files
  - namespace.yaml
