{{/* RBAC cannot say "its own node". These policies can, because a pod's token names the node that it runs on. */}}

{{- define "plegwatch.policy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plegwatch-{{ .name }}
  labels: {{- include "plegwatch.labels" .root | nindent 4 }}
spec:
  policyName: plegwatch-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plegwatch-{{ .name }}
  labels: {{- include "plegwatch.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [{{ .resources }}]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .root.Release.Namespace }}:plegwatch'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue(['(no node)'])[0]
    - name: versions
      expression: "oldObject == null ? [object] : [object, oldObject]"
{{- end }}

{{- if and .Values.admissionPolicy (include "plegwatch.since130" .) }}
{{- include "plegwatch.policy" (dict "root" . "name" "nodes" "resources" "nodes, nodes/status") }}
  validations:
    - message: an agent may change only its own node
      expression: object.metadata.name == variables.node
    - message: an agent may change only its own conditions
      expression: >-
        variables.versions.all(a, a.status.?conditions.orValue([]).all(c,
          c.?message.orValue('').startsWith('plegwatch: ') ||
          variables.versions.all(b, c in b.status.?conditions.orValue([]))))
    - message: an agent may change only its own annotations
      expression: >-
        variables.versions.all(a, a.metadata.?annotations.orValue({}).all(key,
          key.startsWith('plegwatch.io/') ||
          object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
    - message: an agent may change only its own taint
      expression: >-
        variables.versions.all(a, a.spec.?taints.orValue([]).all(t,
          t.key == 'plegwatch.io/stalled' || variables.versions.all(b, t in b.spec.?taints.orValue([]))))
    {{- range list "metadata.?labels" "metadata.?finalizers" "metadata.?ownerReferences" "spec.?providerID" "spec.?podCIDRs" "status.?addresses" "status.?daemonEndpoints" "status.?capacity" "status.?allocatable" "status.?nodeInfo" "status.?volumesInUse" "status.?volumesAttached" }}
    - message: an agent may not change {{ replace "?" "" . }}
      expression: dyn(object).{{ . }} == dyn(oldObject).{{ . }}
    {{- end }}

{{- include "plegwatch.policy" (dict "root" . "name" "events" "resources" "events") }}
  validations:
    - message: an agent may write only its own events, about its own node or a pod
      expression: >-
        variables.versions.all(e,
          e.?source.?component.orValue('') == 'plegwatch' && e.?source.?host.orValue('') == variables.node &&
          (e.involvedObject.kind == 'Pod' || e.involvedObject.kind == 'Node' && e.involvedObject.name == variables.node))

{{- include "plegwatch.policy" (dict "root" . "name" "summaries" "resources" "configmaps") }}
  validations:
    - message: an agent may write only its own node's summary
      expression: >-
        variables.versions.all(m, m.metadata.?annotations[?'plegwatch.io/node'].orValue('') == variables.node) &&
        (object.metadata.name == 'plegwatch-node-' + variables.node ||
          size(variables.node) > 238 && object.metadata.name.startsWith('plegwatch-node-'))

{{- if and (ne .Values.repair.mode "off") .Values.repair.restart_pod }}
{{- include "plegwatch.policy" (dict "root" . "name" "evictions" "resources" "pods/eviction") }}
  validations:
    - message: an agent may evict only as a dry run
      expression: request.dryRun || object.?deleteOptions.?dryRun.orValue([]) == ['All']
{{- end }}
{{- end }}
