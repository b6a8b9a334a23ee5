# plegwatch for Kubernetes 1.30 and later. Made by deploy/render from deploy/helm/plegwatch; change it there.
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
  name: plegwatch-prune
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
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
  name: plegwatch-prune
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, delete]}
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
  name: plegwatch-prune
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plegwatch-prune}
subjects:
  - {kind: ServiceAccount, name: plegwatch-prune, namespace: plegwatch}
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
            appArmorProfile: {type: Unconfined}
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
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: plegwatch-prune
  namespace: plegwatch
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  schedule: "17 4 * * *"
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
          nodeSelector:
            kubernetes.io/os: linux
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
            - {key: CriticalAddonsOnly, operator: Exists}
          containers:
            - name: prune
              image: "localhost/plegwatch:0.1.0"
              imagePullPolicy: IfNotPresent
              args: [fleet, --prune, --namespace=plegwatch]
              resources:
                limits:
                  memory: 256Mi
                requests:
                  cpu: 20m
                  memory: 48Mi
              securityContext:
                runAsNonRoot: true
                runAsUser: 65534
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plegwatch-nodes
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:plegwatch:plegwatch'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue(['(no node)'])[0]
    - name: versions
      expression: "oldObject == null ? [object] : [object, oldObject]"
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
    - message: an agent may not change metadata.labels
      expression: dyn(object).metadata.?labels == dyn(oldObject).metadata.?labels
    - message: an agent may not change metadata.finalizers
      expression: dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers
    - message: an agent may not change metadata.ownerReferences
      expression: dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences
    - message: an agent may not change spec.providerID
      expression: dyn(object).spec.?providerID == dyn(oldObject).spec.?providerID
    - message: an agent may not change spec.podCIDRs
      expression: dyn(object).spec.?podCIDRs == dyn(oldObject).spec.?podCIDRs
    - message: an agent may not change status.addresses
      expression: dyn(object).status.?addresses == dyn(oldObject).status.?addresses
    - message: an agent may not change status.daemonEndpoints
      expression: dyn(object).status.?daemonEndpoints == dyn(oldObject).status.?daemonEndpoints
    - message: an agent may not change status.capacity
      expression: dyn(object).status.?capacity == dyn(oldObject).status.?capacity
    - message: an agent may not change status.allocatable
      expression: dyn(object).status.?allocatable == dyn(oldObject).status.?allocatable
    - message: an agent may not change status.nodeInfo
      expression: dyn(object).status.?nodeInfo == dyn(oldObject).status.?nodeInfo
    - message: an agent may not change status.volumesInUse
      expression: dyn(object).status.?volumesInUse == dyn(oldObject).status.?volumesInUse
    - message: an agent may not change status.volumesAttached
      expression: dyn(object).status.?volumesAttached == dyn(oldObject).status.?volumesAttached
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plegwatch-events
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:plegwatch:plegwatch'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue(['(no node)'])[0]
    - name: versions
      expression: "oldObject == null ? [object] : [object, oldObject]"
  validations:
    - message: an agent may write only its own events, about its own node or a pod
      expression: >-
        variables.versions.all(e,
          e.?source.?component.orValue('') == 'plegwatch' && e.?source.?host.orValue('') == variables.node &&
          (e.involvedObject.kind == 'Pod' || e.involvedObject.kind == 'Node' && e.involvedObject.name == variables.node))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plegwatch-summaries
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:plegwatch:plegwatch'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue(['(no node)'])[0]
    - name: versions
      expression: "oldObject == null ? [object] : [object, oldObject]"
  validations:
    - message: an agent may write only its own node's summary
      expression: >-
        variables.versions.all(m, m.metadata.?annotations[?'plegwatch.io/node'].orValue('') == variables.node) &&
        (object.metadata.name == 'plegwatch-node-' + variables.node ||
          size(variables.node) > 238 && object.metadata.name.startsWith('plegwatch-node-'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plegwatch-nodes
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: plegwatch-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plegwatch-events
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: plegwatch-events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plegwatch-summaries
  labels:
    app.kubernetes.io/name: plegwatch
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: plegwatch-summaries
  validationActions: [Deny]
