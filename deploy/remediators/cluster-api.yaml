# For Cluster API's management cluster; put in your own cluster and MachineDeployment.
# Five minutes lets plegwatch's repair come first.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: pleg-stalled
spec:
  clusterName: example
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: example-workers
  checks:
    unhealthyNodeConditions:
      - {type: PLEGStalled, status: "True", timeoutSeconds: 300}
  remediation:
    triggerIf:
      # A bad runtime version stalls many nodes at once, and their replacements would run it too.
      unhealthyLessThanOrEqualTo: 20%
