apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - name: workerpool
    newName: registry.example.com/workerpool
    newTag: 0.2.0
