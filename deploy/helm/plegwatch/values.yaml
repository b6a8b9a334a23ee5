image:
  # The name in the archive that deploy/package makes. Push it to your registry, and name that here.
  repository: localhost/plegwatch
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The runtime's socket on the host, such as /run/k3s/containerd/containerd.sock. Empty for the one that kubelet uses.
endpoint: ""

# Further keys of the agent's configuration file; see docs/configuration.md.
config: {}
# The text of a file of further advisories: --set-file advisories=FILE
advisories: ""

# Becomes the `repair:` section of the configuration, and decides what the agent is granted. See docs/repair.md.
repair:
  # "off", "dry-run" or "on", in quotes.
  mode: "off"
# How many nodes may restart a pod or the runtime, or be handed over, at the same time.
repairSlots: 2

metrics:
  # Serves /metrics, which names pods and versions, to the node's network without authentication.
  enabled: false
  # On IPv6 nodes: "[$(HOST_IP)]".
  address: $(HOST_IP)
  port: 20281
  # Both need the Prometheus Operator. The labels are those that your Prometheus selects by.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  alerts:
    enabled: false
    labels: {}

fleet:
  # A CronJob that removes the summaries of nodes that have been gone for a week. See docs/fleet.md.
  prune:
    enabled: true
    schedule: "17 4 * * *"

# Confines each agent to its own node, on Kubernetes 1.30 and later.
admissionPolicy: true
# For clusters that admit node-critical pods only to a namespace with a quota for them.
criticalPodQuota: false

# No CPU limit: a throttled agent would take its own delay for the runtime's.
resources:
  requests:
    cpu: 20m
    memory: 48Mi
  limits:
    memory: 256Mi

priorityClassName: system-node-critical
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
podLabels: {}
podAnnotations: {}
# A stalled node cannot replace its pod, so a rollout of one node at a time would stop at the first sick one.
maxUnavailable: 10%
# The default type of containers may neither read other processes nor connect to the runtime.
seLinuxType: spc_t
