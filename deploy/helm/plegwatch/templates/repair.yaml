{{- if ne .Values.repair.mode "off" }}
# Empty. Its annotations pause repair on every node; see docs/repair.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plegwatch-control
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
{{- end }}
{{- if include "plegwatch.needsSlots" . }}
{{- range until (int .Values.repairSlots) }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: plegwatch-repair-{{ . }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "plegwatch.labels" $ | nindent 4 }}
    plegwatch.io/repair-slot: "true"
{{- end }}
{{- end }}
