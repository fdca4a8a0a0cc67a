image:
  # Required: where you pushed the image. Every worker on the host network pulls it too, for its preflight.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For the operator's own pods. Workers take theirs from the pool's podTemplate or service account.
imagePullSecrets: []
# A registry, with an optional path, from which the default images of engines and routers are pulled in place of their
# own. An image that a pool names is pulled as it is written.
imageMirror: ""

# One leads and the others stand by.
replicas: 2
# The host ports that blocks are taken from.
portRanges: [20000-21999]
# The namespaces whose pools are run. Empty means all.
namespaces: []
# Check each block for listeners outside Kubernetes before its worker starts.
preflight: true
# The cache of weights that begin with hf:// or s3://. A model with `weights.claim` uses that claim instead.
weightsCache:
  # On each node that runs such a model.
  directory: /var/lib/workerpool
  # Beyond this, what was used least recently is evicted. A change of either applies to pods that are created afterwards.
  size: 500Gi
log:
  level: info
  format: json

crd:
  # Turn this off in all releases but one, or where the CRD is applied from crds/.
  install: true

rbac:
  # With `namespaces`: also let the operator read nodes and list all pods. Without that, it cannot move a block out of
  # the way of other namespaces' host ports, nor tell that a node is dead.
  readCluster: true
  # Let the built-in view role read pools, and the edit and admin roles write them.
  aggregate: true
  # Refuse a pool's HTTPRoute, or a change to it, from someone who may not create HTTPRoutes.
  checkRoutes: true

metrics:
  port: 8080
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # Scrapes the pods of every pool's endpoint.
  podMonitor:
    enabled: false
    # Also scrape the engines' own metrics.
    engines: true
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    # What Grafana's sidecar looks for.
    labels:
      grafana_dashboard: "1"

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
