# For `promtool test rules`, which deploy/test runs.
rule_files: [helm/plegwatch/alerts.yaml]
evaluation_interval: 30s
tests:
  - name: a stall that lasts pages with its own node's culprit, and one that is repaired does not
    interval: 30s
    input_series:
      - {series: 'plegwatch_status{instance="a", status="stalled"}', values: 0 1x9 0x5}
      - {series: 'plegwatch_status{instance="repaired", status="stalled"}', values: 0 1 1 1 0x12}
      - series: 'plegwatch_culprit_age_seconds{instance="a", blocks_pleg="true", cause="pipe-deadlock", container_id="3f2a9c01d4e7", pod_namespace="shop", pod_name="db-2"}'
        values: _ 5+30x9 stale
      - series: 'plegwatch_culprit_age_seconds{instance="repaired", blocks_pleg="true", cause="cni-hung", container_id="0", pod_name="other"}'
        values: _ 900x2 stale
    alert_rule_test:
      - {alertname: PLEGStalled, eval_time: 90s}
      - alertname: PLEGStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, status: stalled}
            exp_annotations:
              summary: PLEG is stalled on a
              description: "Cause: pipe-deadlock. Culprit: container 3f2a9c01d4e7 of pod shop/db-2. kubectl describe node gives the next step."
      - {alertname: PLEGStalled, eval_time: 6m}

  - name: a stall of the whole runtime names no container
    interval: 1m
    input_series:
      - {series: 'plegwatch_status{instance="a", status="stalled"}', values: 1x5}
      - {series: 'plegwatch_culprit_age_seconds{instance="a", blocks_pleg="true", cause="runtime-down"}', values: 30+60x5}
    alert_rule_test:
      - alertname: PLEGStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, status: stalled}
            exp_annotations:
              summary: PLEG is stalled on a
              description: "Cause: runtime-down. kubectl describe node gives the next step."

  - name: a hung container that spares PLEG is only a warning
    interval: 1m
    input_series:
      - {series: 'plegwatch_status{instance="a", status="stalled"}', values: 0x10}
      - series: 'plegwatch_culprit_age_seconds{instance="a", blocks_pleg="false", cause="storage-wait", container_id="3f2a9c01d4e7", pod_namespace="shop", pod_name="db-2"}'
        values: 0+60x10
    alert_rule_test:
      - {alertname: PLEGStalled, eval_time: 6m}
      - {alertname: ContainerHung, eval_time: 4m}
      - alertname: ContainerHung
        eval_time: 6m
        exp_alerts:
          - exp_labels:
              {severity: warning, instance: a, blocks_pleg: "false", cause: storage-wait, container_id: 3f2a9c01d4e7, pod_namespace: shop, pod_name: db-2}
            exp_annotations:
              summary: Container 3f2a9c01d4e7 is hung on a
              description: "Cause: storage-wait. PLEG still runs. kubectl describe pod -n shop db-2 gives the next step."

  - name: the third stall warns, whatever the causes
    interval: 1m
    input_series:
      - {series: 'plegwatch_stalls_total{instance="a", cause="cni-hung"}', values: 0x400 1x50 2x200}
      - {series: 'plegwatch_stalls_total{instance="a", cause="helper-hung"}', values: 0x500 1x150}
    alert_rule_test:
      - {alertname: PLEGStallsRecur, eval_time: 490m}
      - alertname: PLEGStallsRecur
        eval_time: 510m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: PLEG keeps stalling on a
              description: Three or more stalls in six hours. plegwatch incidents, on the node, gives the lasting fix.

  - name: a near limit, a blind agent and a dead agent warn only when they last
    interval: 1m
    input_series:
      - {series: 'plegwatch_limit_near{instance="a", limit="pipe-pages"}', values: 1x20}
      - {series: 'plegwatch_status{instance="b", status="unknown"}', values: 1x20}
      - {series: 'up{instance="c", job="plegwatch/plegwatch"}', values: 0x20}
      - {series: 'up{instance="d", job="kubelet"}', values: 0x20}
    alert_rule_test:
      - {alertname: PLEGAtRisk, eval_time: 14m}
      - {alertname: PlegwatchCannotLook, eval_time: 9m}
      - {alertname: PlegwatchDown, eval_time: 9m}
      - alertname: PLEGAtRisk
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, limit: pipe-pages}
            exp_annotations:
              summary: a is near its limit of pipe-pages
              description: The condition PLEGAtRisk in kubectl describe node says how near.
      - alertname: PlegwatchCannotLook
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, status: unknown}
            exp_annotations:
              summary: plegwatch cannot judge the runtime on b
              description: A stall would go unnoticed. The conditions in kubectl describe node say what is in the way.
      - alertname: PlegwatchDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: c, job: plegwatch/plegwatch}
            exp_annotations:
              summary: plegwatch does not answer on c
              description: Its conditions on that node are stale, and a remediator still believes them.
