# Adds the condition to a draino that is installed. Five minutes lets plegwatch's repair come first.
# The bare name PLEGStalled would cordon at once.
#   kubectl -n kube-system patch deployment draino --type json --patch-file draino.yaml
- op: add
  path: /spec/template/spec/containers/0/command/-
  value: PLEGStalled=True,5m
