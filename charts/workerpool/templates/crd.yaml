{{- /* Helm never upgrades what is in a chart's crds folder, so the CRD is a template. */}}
{{- if .Values.crd.install }}
{{ .Files.Get "files/crd.yaml" | fromYaml | toYaml }}
{{- end }}
