# For medik8s' Node Health Check operator. Five minutes lets plegwatch's repair come first.
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: pleg-stalled
spec:
  selector:
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  # A bad runtime version stalls many nodes at once, and rebooting them all cures none.
  minHealthy: 80%
  unhealthyConditions:
    - {type: PLEGStalled, status: "True", duration: 300s}
  # Name a template that your cluster has.
  remediationTemplate:
    apiVersion: self-node-remediation.medik8s.io/v1alpha1
    kind: SelfNodeRemediationTemplate
    namespace: openshift-workload-availability
    name: self-node-remediation-automatic-strategy-template
