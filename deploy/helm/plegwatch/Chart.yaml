apiVersion: v2
name: plegwatch
description: Names the hung container that stalls kubelet's PLEG, shows why, and can free it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.20.0-0"
