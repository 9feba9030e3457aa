# promtool test rules alerts.test.yml. A check without exp_alerts expects no alert.
rule_files: [alerts.yml]

tests:
  - name: a worker that is gone, but not one that restarts
    interval: 1m
    input_series:
      - series: coclick_last_step_timestamp_seconds{worker="ingest"}
        values: 0+60x20
      - series: coclick_last_step_timestamp_seconds{worker="learn"}
        values: 0 60 stale _ 240+60x16
      - series: coclick_last_step_timestamp_seconds{worker="retag"}
        values: 0+60x9 stale
    alert_rule_test:
      - {alertname: CoclickWorkerMissing, eval_time: 4m}
      - alertname: CoclickWorkerMissing
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, worker: retag}
            exp_annotations:
              summary: No retag worker is running.
              runbook: docs/monitoring.md#coclickworkermissing

  - name: one replica stalls while another works
    interval: 1m
    input_series:
      - series: coclick_last_step_timestamp_seconds{worker="ingest", instance="a"}
        values: 0+60x20
      - series: coclick_last_step_timestamp_seconds{worker="ingest", instance="b"}
        values: 0+60x5 300x15
    alert_rule_test:
      - {alertname: CoclickWorkerStalled, eval_time: 7m}
      - alertname: CoclickWorkerStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, worker: ingest, instance: b}
            exp_annotations:
              summary: ingest on b has stopped finishing steps.
              runbook: docs/monitoring.md#coclickworkerstalled

  - name: an outage, but not a single failure
    interval: 1m
    input_series:
      - series: coclick_retries_total{job="outage", worker="ingest"}
        values: 0+4x10
      - series: coclick_retries_total{job="blip", worker="ingest"}
        values: 0 0 0 0 0 3x5
    alert_rule_test:
      - alertname: CoclickWorkerRetrying
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: outage, worker: ingest}
            exp_annotations:
              summary: Kafka or Redis keeps failing ingest.
              runbook: docs/monitoring.md#coclickworkerretrying

  - name: a lag that grows, but not a backfill that drains
    interval: 1m
    input_series:
      - series: coclick_lag_records{job="growing", worker="ingest"}
        values: 0+500x30
      - series: coclick_lag_records{job="draining", worker="ingest"}
        values: 900000-10000x30
    alert_rule_test:
      - alertname: CoclickFallingBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: growing, worker: ingest}
            exp_annotations:
              summary: The lag of ingest keeps growing.
              runbook: docs/monitoring.md#coclickfallingbehind

  - name: slow results, but not quick ones or none
    interval: 1m
    input_series:
      - series: coclick_result_delay_seconds_bucket{job="slow", le="60"}
        values: 0+80x30
      - series: coclick_result_delay_seconds_bucket{job="slow", le="120"}
        values: 0+100x30
      - series: coclick_result_delay_seconds_bucket{job="slow", le="+Inf"}
        values: 0+100x30
      - series: coclick_result_delay_seconds_bucket{job="quick", le="60"}
        values: 0+99x30
      - series: coclick_result_delay_seconds_bucket{job="quick", le="120"}
        values: 0+100x30
      - series: coclick_result_delay_seconds_bucket{job="quick", le="+Inf"}
        values: 0+100x30
      - series: coclick_result_delay_seconds_bucket{job="idle", le="60"}
        values: 0x30
      - series: coclick_result_delay_seconds_bucket{job="idle", le="120"}
        values: 100x30
      - series: coclick_result_delay_seconds_bucket{job="idle", le="+Inf"}
        values: 100x30
    alert_rule_test:
      - alertname: CoclickResultsDelayed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations:
              summary: Over 5% of results come more than a minute after their click.
              runbook: docs/monitoring.md#coclickresultsdelayed

  - name: rejects that are many or have risen, but not a low steady rate or a small count
    interval: 1m
    input_series:
      - series: coclick_events_total{job="many", outcome="accepted"}
        values: 0+900x150
      - series: coclick_events_total{job="many", outcome="rejected"}
        values: 0+100x150
      - series: coclick_events_total{job="risen", outcome="accepted"}
        values: 0+980x150
      - series: coclick_events_total{job="risen", outcome="rejected"}
        values: 0+1x120 140+20x29
      - series: coclick_events_total{job="steady", outcome="accepted"}
        values: 0+980x150
      - series: coclick_events_total{job="steady", outcome="rejected"}
        values: 0+20x150
      - series: coclick_events_total{job="handful", outcome="accepted"}
        values: 0+1x150
      - series: coclick_events_total{job="handful", outcome="rejected"}
        values: 0+0.25x150
    alert_rule_test:
      - alertname: CoclickRejectsRising
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, job: many}
            exp_annotations:
              summary: 10% of events are rejected.
              runbook: docs/monitoring.md#coclickrejectsrising
          - exp_labels: {severity: warning, job: risen}
            exp_annotations:
              summary: 2% of events are rejected.
              runbook: docs/monitoring.md#coclickrejectsrising

  - name: a topic that stays paused
    interval: 1m
    input_series:
      - series: coclick_topic_paused{topic="avro"}
        values: 0 1x10
      - series: coclick_topic_paused{topic="burst"}
        values: 0 0 0 0 1 1 0x5
    alert_rule_test:
      - alertname: CoclickTopicPaused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, topic: avro}
            exp_annotations:
              summary: avro is paused, because its records cannot be read.
              runbook: docs/monitoring.md#coclicktopicpaused

  - name: input that stays unusable, but not a catalogue that came a little late
    interval: 1m
    input_series:
      - series: coclick_input_problem{problem="no_tags"}
        values: 0 1x20
      - series: coclick_input_problem{problem="unmet_clicks"}
        values: 0 1 1 0x20
    alert_rule_test:
      - alertname: CoclickInputUnusable
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, problem: no_tags}
            exp_annotations:
              summary: "Little can be learnt from the input: no_tags."
              runbook: docs/monitoring.md#coclickinputunusable

  - name: input that waits for a model, but not an idle site's old model
    interval: 1m
    input_series:
      - series: coclick_unlearnt_input_age_seconds{job="stuck"}
        values: 0+60x90
      - series: coclick_unlearnt_input_age_seconds{job="idle"}
        values: 0x90
      - series: coclick_model_timestamp_seconds{job="idle"}
        values: 0x90
    alert_rule_test:
      - {alertname: CoclickModelStale, eval_time: 55m}
      - alertname: CoclickModelStale
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck}
            exp_annotations:
              summary: Input has waited over an hour for a new model.
              runbook: docs/monitoring.md#coclickmodelstale

  - name: a Redis that is nearly full, or will be within a day
    interval: 1m
    input_series:
      - series: coclick_redis_memory_used_ratio{job="full"}
        values: 0.9x100
      - series: coclick_redis_memory_used_ratio{job="filling"}
        values: 0.5+0.001x100
      - series: coclick_redis_memory_used_ratio{job="steady"}
        values: 0.7x100
      - series: coclick_redis_memory_used_ratio{job="new"}
        values: 0+0.002x100
    alert_rule_test:
      - alertname: CoclickRedisFilling
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: warning, job: full}
            exp_annotations:
              summary: Redis has used 90% of its maxmemory.
              runbook: docs/monitoring.md#coclickredisfilling
          - exp_labels: {severity: warning, job: filling}
            exp_annotations:
              summary: Redis has used 60% of its maxmemory.
              runbook: docs/monitoring.md#coclickredisfilling

  - name: a long replay, but not a short one
    interval: 1m
    input_series:
      - series: coclick_waiting_for_replay{job="long"}
        values: 1x15
      - series: coclick_waiting_for_replay{job="short"}
        values: 0x9 1x5
    alert_rule_test:
      - alertname: CoclickWaitingForReplay
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: long}
            exp_annotations:
              summary: Redis lost data, and no result is published until it is replayed.
              runbook: docs/monitoring.md#coclickwaitingforreplay

  - name: precision that drops, but not precision that fluctuates or is not measured
    interval: 1m
    input_series:
      - series: coclick_blend_precision_ratio{job="dropped"}
        values: NaN NaN 0.5x100 0.3x40
      - series: coclick_blend_precision_ratio{job="wavering"}
        values: 0.5x102 0.45x40
      - series: coclick_blend_precision_ratio{job="unmeasured"}
        values: 0.5x102 NaN+0x40
    alert_rule_test:
      - alertname: CoclickPrecisionDropped
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: warning, job: dropped}
            exp_annotations:
              summary: The blend's held-out precision is a fifth below its median of the week.
              runbook: docs/monitoring.md#coclickprecisiondropped

  - name: a tag that more than doubles its reach
    interval: 1m
    input_series:
      - series: coclick_tag_spread_ratio{job="spam"}
        values: 0.1 0.4 1.5
      - series: coclick_tag_spread_ratio{job="calm"}
        values: 0.1 0.4 0.9
    alert_rule_test:
      - alertname: CoclickTagSpreading
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, job: spam}
            exp_annotations:
              summary: One added tag has more than doubled its reach within an hour.
              runbook: docs/monitoring.md#coclicktagspreading
