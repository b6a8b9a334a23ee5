# Every key is optional. `plegwatch config show` prints them all, and `plegwatch config check` finds mistakes.
# After a change: systemctl restart plegwatch

# Without a kubeconfig, findings go to the journal, `plegwatch status` and the metrics.
# With one, they become events and node conditions too.
#kubeconfig: /etc/kubernetes/kubelet.conf

# If Kubernetes knows this node by another name than the host's.
#node_name: worker-3

# If the runtime's socket is not found by itself.
#endpoint: /run/k3s/containerd/containerd.sock

# Serves /metrics to the network, without authentication.
#metrics_listen: 0.0.0.0:20281
