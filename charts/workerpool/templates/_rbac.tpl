{{/* What the operator does in a namespace with pools. */}}
{{- define "workerpool.poolRules" -}}
- apiGroups: [workerpool.dev]
  resources: [workerpools]
  verbs: [get, list, watch]
- apiGroups: [workerpool.dev]
  resources: [workerpools/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods, services, configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  # A Role allows this for its own namespace alone.
  resources: [pods/log, namespaces]
  verbs: [get]
- apiGroups: [apps]
  resources: [deployments, controllerrevisions]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [ingresses, networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [delete]
{{- end }}

{{/* To see why a pod is unschedulable, and whether a node is dead. */}}
{{- define "workerpool.clusterRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}

{{/* A create cannot be limited to a name. */}}
{{- define "workerpool.electionRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [workerpool]
  verbs: [get, update]
{{- end }}

{{/* A role and its binding. Takes the root context, the name of the rules, and a namespace or "" for the cluster. */}}
{{- define "workerpool.grant" -}}
{{- $root := index . 0 }}
{{- $rules := index . 1 }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "%s-%s" (include "workerpool.clusterName" $root) $rules }}
{{- $metadata := dict "name" $name "labels" (include "workerpool.labels" $root | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include (printf "workerpool.%sRules" $rules) $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "workerpool.name" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
