{{- $listen := .Values.config.listen | default "127.0.0.1:20280" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plegwatch
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "plegwatch.selector" . | nindent 6 }}
  # An agent that refuses its configuration exits within this time, and so stops the rollout.
  minReadySeconds: 5
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "plegwatch.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # The configuration file. Not a ConfigMap: agents may write those, and must not configure one another.
        plegwatch.io/config: | {{- include "plegwatch.config" . | nindent 10 }}
        {{- with .Values.advisories }}
        plegwatch.io/advisories: {{ quote . }}
        {{- end }}
        {{- if not (include "plegwatch.since130" .) }}
        container.apparmor.security.beta.kubernetes.io/plegwatch: unconfined
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: plegwatch
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # The host's processes are the evidence, and /proc/1/root leads to the runtime's socket, also after it restarts.
      hostPID: true
      # Starts without the CNI plugin, which may be what hangs, and keeps the report on the node's loopback address.
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: plegwatch
          image: {{ include "plegwatch.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - name: PLEGWATCH_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: PLEGWATCH_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: PLEGWATCH_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          {{- if .Values.metrics.enabled }}
            - name: HOST_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: PLEGWATCH_METRICS_LISTEN
              value: "{{ .Values.metrics.address }}:{{ .Values.metrics.port }}"
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          {{- end }}
          # Says only that the agent's own loop turns. Patient, because a stalled node could not start the agent again.
          livenessProbe:
            httpGet:
              host: {{ regexReplaceAll ":[0-9]+$" $listen "" | trimAll "[]" | quote }}
              port: {{ splitList ":" $listen | last }}
              path: /healthz
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # docs/security.md gives the reason for each line.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_CHROOT{{ if eq .Values.repair.mode "on" }}, KILL{{ end }}]
            seccompProfile: {type: RuntimeDefault}
            {{- if include "plegwatch.since130" . }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- with .Values.seLinuxType }}
            seLinuxOptions: {type: {{ . }}}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/plegwatch, readOnly: true}
            - {name: state, mountPath: /var/lib/plegwatch}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['plegwatch.io/config']"}
              {{- if .Values.advisories }}
              - path: advisories.yaml
                fieldRef: {fieldPath: "metadata.annotations['plegwatch.io/advisories']"}
              {{- end }}
        - name: state
          hostPath: {path: /var/lib/plegwatch, type: DirectoryOrCreate}
{{- if .Values.criticalPodQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: plegwatch
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plegwatch.labels" . | nindent 4 }}
spec:
  # More than any cluster has nodes: the quota only has to exist.
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
