# The operator without Helm. An overlay must name the image: see ../overlay. The CRD is in ../prerequisites.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [operator.yaml]
# Kustomize cannot rewrite an image inside an argument, so that of preflights and endpoints goes through a variable.
configurations: [image-fields.yaml]
patches:
  - target: {kind: Deployment, name: workerpool}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --image=$(PREFLIGHT_IMAGE)
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: PREFLIGHT_IMAGE, value: "workerpool:0.2.0"}]
