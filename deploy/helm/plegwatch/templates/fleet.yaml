{{/* Summaries outlive their nodes, so something other than the agents must remove them. Agents may delete nothing. */}}

{{- define "plegwatch.prune" -}}
name: plegwatch-prune
namespace: {{ .Release.Namespace }}
labels: {{- include "plegwatch.labels" . | nindent 2 }}
{{- end -}}

{{- if .Values.fleet.prune.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "plegwatch.prune" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "plegwatch.prune" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "plegwatch.prune" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plegwatch-prune}
subjects:
  - {kind: ServiceAccount, name: plegwatch-prune, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/{{ semverCompare ">=1.21.0-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
kind: CronJob
metadata: {{- include "plegwatch.prune" . | nindent 2 }}
spec:
  schedule: {{ .Values.fleet.prune.schedule | quote }}
  # A run that is stuck on a stalled node must not hold up the next.
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        spec:
          serviceAccountName: plegwatch-prune
          restartPolicy: Never
          nodeSelector: {{- toYaml .Values.nodeSelector | nindent 12 }}
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - {key: CriticalAddonsOnly, operator: Exists}
          {{- with .Values.image.pullSecrets }}
          imagePullSecrets: {{- toYaml . | nindent 12 }}
          {{- end }}
          containers:
            - name: prune
              image: {{ include "plegwatch.image" . | quote }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              args: [fleet, --prune, --namespace={{ .Release.Namespace }}]
              resources: {{- toYaml .Values.resources | nindent 16 }}
              securityContext:
                runAsNonRoot: true
                runAsUser: 65534
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
{{- end }}
