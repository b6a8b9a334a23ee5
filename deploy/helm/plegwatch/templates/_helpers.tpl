{{/* Objects have fixed names: a node has room for one agent, and so a cluster for one release. */}}

{{- define "plegwatch.labels" -}}
app.kubernetes.io/name: plegwatch
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "plegwatch.selector" -}}
app.kubernetes.io/name: plegwatch
app.kubernetes.io/component: agent
{{- end }}

{{- define "plegwatch.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Not empty from Kubernetes 1.30, which brought admission policies, tokens that name their node, and appArmorProfile. */}}
{{- define "plegwatch.since130" -}}
{{ if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}yes{{ end }}
{{- end }}

{{/* Not empty if a repair step that needs a slot is allowed. */}}
{{- define "plegwatch.needsSlots" -}}
{{- with .Values.repair }}
{{- if and (ne .mode "off") (or .restart_pod .restart_runtime (ne (.hand_over | default "off") "off")) }}yes{{ end }}
{{- end }}
{{- end }}

{{- define "plegwatch.config" -}}
{{- $config := deepCopy .Values.config }}
{{- with .Values.endpoint }}{{ $_ := set $config "endpoint" . }}{{ end }}
{{- if .Values.advisories }}{{ $_ := set $config "advisories" (list "/etc/plegwatch/advisories.yaml") }}{{ end }}
{{- if ne .Values.repair.mode "off" }}{{ $_ := set $config "repair" .Values.repair }}{{ end }}
{{- toYaml $config }}
{{- end }}
