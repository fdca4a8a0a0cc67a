# Kustomize reads no file outside a base's own folder, so this offers the CRD to examples/gitops/kustomize/prerequisites.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crd.yaml]
