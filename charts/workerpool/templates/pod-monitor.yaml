{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
{{- $namespaces := ternary (dict "any" true) (dict "matchNames" $.Values.namespaces) (empty $.Values.namespaces) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- merge (include "workerpool.metadata" $ | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  namespaceSelector:
    {{- $namespaces | toYaml | nindent 4 }}
  selector:
    matchExpressions:
      - {key: workerpool.dev/endpoint, operator: Exists}
  podMetricsEndpoints:
    - port: admin
      interval: {{ .interval }}
      honorLabels: true
{{- if .engines }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- $name := printf "%s-engines" (include "workerpool.name" $) }}
  {{- merge (dict "name" $name) (include "workerpool.metadata" $ | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  namespaceSelector:
    {{- $namespaces | toYaml | nindent 4 }}
  selector:
    {{- /* An engine on several nodes reports through its leader, and vLLM's other workers do not listen. */}}
    matchLabels: {workerpool.dev/component: engine, workerpool.dev/worker: "0"}
  podMetricsEndpoints:
    {{- /* The guard lets anyone read the metrics at this port. */}}
    - port: http
      interval: {{ .interval }}
      relabelings:
        {{- /* An engine that loads for half an hour is no target that is down. */}}
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_ready], regex: "true"}
        {{- /* A pod's record has the path unless it is /metrics, which at TensorRT-LLM a read would empty. */}}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_annotation_workerpool_dev_record]
          regex: '.*"metricsPath":"([^"]+)".*'
          targetLabel: __metrics_path__
        {{- range list "pool" "model" "group" }}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_workerpool_dev_{{ . }}], targetLabel: {{ . }} }
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
