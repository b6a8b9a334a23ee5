# plegwatch for Kubernetes 1.20 to 1.29. Made by deploy/render from deploy/helm/plegwatch; change it there.
apiVersion: v1
kind: Namespace
metadata:
  name: plegwatch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plegwatch
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  # Conditions and events.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # Telling why a pod of its own node is stuck.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plegwatch}
subjects:
  - {kind: ServiceAccount, name: plegwatch, namespace: plegwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plegwatch
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  # The node's summary for `plegwatch fleet`. Repair reads plegwatch-control.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plegwatch
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plegwatch}
subjects:
  - {kind: ServiceAccount, name: plegwatch, namespace: plegwatch}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: plegwatch
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: plegwatch
      app.kubernetes.io/component: agent
  # An agent that refuses its configuration exits within this time, and so stops the rollout.
  minReadySeconds: 5
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: plegwatch
        app.kubernetes.io/component: agent
      annotations:
        # The configuration file. Not a ConfigMap: agents may write those, and must not configure one another.
        plegwatch.io/config: |
          {}
        container.apparmor.security.beta.kubernetes.io/plegwatch: unconfined
    spec:
      serviceAccountName: plegwatch
      priorityClassName: "system-node-critical"
      # The host's processes are the evidence, and /proc/1/root leads to the runtime's socket, also after it restarts.
      hostPID: true
      # Starts without the CNI plugin, which may be what hangs, and keeps the report on the node's loopback address.
      hostNetwork: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: plegwatch
          image: "localhost/plegwatch:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - name: PLEGWATCH_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: PLEGWATCH_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: PLEGWATCH_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          # Says only that the agent's own loop turns. Patient, because a stalled node could not start the agent again.
          livenessProbe:
            httpGet:
              host: "127.0.0.1"
              port: 20280
              path: /healthz
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 48Mi
          # docs/security.md gives the reason for each line.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_CHROOT]
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: config, mountPath: /etc/plegwatch, readOnly: true}
            - {name: state, mountPath: /var/lib/plegwatch}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['plegwatch.io/config']"}
        - name: state
          hostPath: {path: /var/lib/plegwatch, type: DirectoryOrCreate}
