groups:
  - name: plegwatch
    rules:
      # Long enough for a repair to come first, and well before kubelet gives up after three minutes.
      - alert: PLEGStalled
        expr: plegwatch_status{status="stalled"} == 1
        for: 90s
        labels:
          severity: critical
        annotations:
          summary: PLEG is stalled on {{ $labels.instance }}
          description: >-
            {{ range printf "topk(1, plegwatch_culprit_age_seconds{instance=%q, blocks_pleg='true'})" $labels.instance | query -}}
            Cause: {{ .Labels.cause }}.
            {{- if .Labels.container_id }} Culprit: container {{ .Labels.container_id }}
            {{- if .Labels.pod_name }} of pod {{ .Labels.pod_namespace }}/{{ .Labels.pod_name }}{{ end }}.{{ end }}
            {{ end }}kubectl describe node gives the next step.

      - alert: ContainerHung
        expr: plegwatch_culprit_age_seconds{blocks_pleg="false", container_id!=""}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Container {{ $labels.container_id }} is hung on {{ $labels.instance }}
          description: >-
            Cause: {{ $labels.cause }}. PLEG still runs.
            kubectl describe pod -n {{ $labels.pod_namespace }} {{ $labels.pod_name }} gives the next step.

      - alert: PLEGStallsRecur
        expr: sum without (cause) (increase(plegwatch_stalls_total[6h])) >= 3
        labels:
          severity: warning
        annotations:
          summary: PLEG keeps stalling on {{ $labels.instance }}
          description: Three or more stalls in six hours. plegwatch incidents, on the node, gives the lasting fix.

      - alert: PLEGAtRisk
        expr: plegwatch_limit_near == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is near its limit of {{ $labels.limit }}"
          description: The condition PLEGAtRisk in kubectl describe node says how near.

      - alert: PlegwatchCannotLook
        expr: plegwatch_status{status="unknown"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: plegwatch cannot judge the runtime on {{ $labels.instance }}
          description: A stall would go unnoticed. The conditions in kubectl describe node say what is in the way.

      - alert: PlegwatchDown
        expr: up{job=~"(.*/)?plegwatch"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: plegwatch does not answer on {{ $labels.instance }}
          description: Its conditions on that node are stale, and a remediator still believes them.
