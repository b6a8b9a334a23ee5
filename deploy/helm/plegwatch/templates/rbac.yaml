{{- $repair := .Values.repair -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plegwatch
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plegwatch
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
rules:
  # Conditions and events.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # Telling why a pod of its own node is stuck.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  {{- if ne $repair.mode "off" }}
  # Repair: a pod's opt-out, and whether it came back.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- if $repair.restart_pod }}
  # Repair: a dry-run eviction asks the pod's disruption budget.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if and (eq $repair.mode "on") (has $repair.hand_over (list "cordon" "taint")) }}
  # Repair: handing the node over.
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plegwatch
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plegwatch}
subjects:
  - {kind: ServiceAccount, name: plegwatch, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plegwatch
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
rules:
  # The node's summary for `plegwatch fleet`. Repair reads plegwatch-control.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, patch]}
  {{- if include "plegwatch.needsSlots" . }}
  # Repair: the slots.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
    resourceNames:
      {{- range until (int .Values.repairSlots) }}
      - plegwatch-repair-{{ . }}
      {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plegwatch
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plegwatch}
subjects:
  - {kind: ServiceAccount, name: plegwatch, namespace: {{ .Release.Namespace }}}
