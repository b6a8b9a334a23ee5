{{- with .Values.metrics }}
{{- if .podMonitor.enabled }}
{{- if not .enabled }}{{ fail "metrics.podMonitor.enabled needs metrics.enabled, which serves metrics to the network" }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: plegwatch
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "plegwatch.labels" $ | nindent 4 }}
    {{- with .podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "plegwatch.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: plegwatch
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "plegwatch.labels" $ | nindent 4 }}
    {{- with .alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $.Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
