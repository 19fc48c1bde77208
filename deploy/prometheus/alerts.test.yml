# For `promtool test rules`. Each alert fires in the sick region, and not in the sound one.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="a",region="sick"}', values: 0x20}
      - {series: 'up{job="muster",instance="a",region="sound"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterServerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: muster, instance: a, region: sick, severity: warning}
            exp_annotations: {summary: A server does not answer.}
  - interval: 1m
    input_series:
      - {series: 'muster_has_leader{instance="a",region="sick"}', values: 0x20}
      - {series: 'muster_has_leader{instance="a",region="sound"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: critical}
            exp_annotations: {summary: A server knows no leader.}
  - interval: 1m
    input_series:
      - {series: 'muster_elections_total{instance="a",region="sick"}', values: 0+1x20}
      - {series: 'muster_elections_total{instance="a",region="sound"}', values: 3x20}
    alert_rule_test:
      - alertname: MusterFrequentElections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: The leader keeps changing. Look at the network and the disks.}
  - interval: 1m
    input_series:
      - {series: 'muster_lag_entries{instance="a",region="sick"}', values: 20000x20}
      - {series: 'muster_lag_entries{instance="a",region="sound"}', values: 5x20}
    alert_rule_test:
      - alertname: MusterServerLags
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: A server is far behind the others.}
  - interval: 1m
    input_series:
      - {series: 'muster_log_sync_seconds_bucket{le="0.1",instance="a",region="sick"}', values: 0x20}
      - {series: 'muster_log_sync_seconds_bucket{le="0.1",instance="a",region="sound"}', values: 0+60x20}
      - {series: 'muster_log_sync_seconds_bucket{le="1",instance="a",region="sick"}', values: 0+60x20}
      - {series: 'muster_log_sync_seconds_bucket{le="1",instance="a",region="sound"}', values: 0+60x20}
      - {series: 'muster_log_sync_seconds_bucket{le="+Inf",instance="a",region="sick"}', values: 0+60x20}
      - {series: 'muster_log_sync_seconds_bucket{le="+Inf",instance="a",region="sound"}', values: 0+60x20}
    alert_rule_test:
      - alertname: MusterSlowDisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: Syncing the log takes over 100 ms.}
  - interval: 1m
    input_series:
      - {series: 'muster_requests_total{outcome="ok",instance="a",region="sick"}', values: 0+60x20}
      - {series: 'muster_requests_total{outcome="ok",instance="a",region="sound"}', values: 0+60x20}
      - {series: 'muster_requests_total{outcome="not_applied",instance="a",region="sick"}', values: 0+9x20}
      - {series: 'muster_requests_total{outcome="not_applied",instance="a",region="sound"}', values: 0+1x20}
    alert_rule_test:
      - alertname: MusterRequestsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: Over 5% of requests fail through no fault of their own.}
  - interval: 1m
    input_series:
      - {series: 'muster_nodes_down{instance="a",region="sick"}', values: 1x20}
      - {series: 'muster_nodes_down{instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterNodesDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {region: sick, severity: warning}
            exp_annotations: {summary: Nodes that are not drained are down.}
  - interval: 1m
    input_series:
      - {series: 'muster_pool_numbers{instance="a",region="sick"}', values: 100x20}
      - {series: 'muster_pool_numbers{instance="a",region="sound"}', values: 100x20}
      - {series: 'muster_pool_numbers_left{instance="a",region="sick"}', values: 9x20}
      - {series: 'muster_pool_numbers_left{instance="a",region="sound"}', values: 11x20}
    alert_rule_test:
      - alertname: MusterPoolNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {region: sick, severity: warning}
            exp_annotations: {summary: A pool is fenced or has under a tenth of its numbers left.}
  - interval: 1m
    input_series:
      - {series: 'muster_certificate_expiry_timestamp_seconds{instance="a",region="sick"}', values: 2000000x20}
      - {series: 'muster_certificate_expiry_timestamp_seconds{instance="a",region="sound"}', values: 3000000x20}
    alert_rule_test:
      - alertname: MusterCertificateExpires
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: A certificate expires within 30 days.}
  - interval: 1m
    input_series:
      - {series: 'muster_last_backup_timestamp_seconds{instance="a",region="sick"}', values: 0x3000}
      - {series: 'muster_last_backup_timestamp_seconds{instance="a",region="sound"}', values: 0x2000 120000 0x999}
    alert_rule_test:
      - alertname: MusterNoRecentBackup
        eval_time: 50h
        exp_alerts:
          - exp_labels: {region: sick, severity: warning}
            exp_annotations: {summary: No backup was saved in two days.}
  - interval: 1m
    input_series:
      - {series: 'muster_replication_lag_seconds{instance="a",region="sick"}', values: 90x20}
      - {series: 'muster_replication_lag_seconds{instance="a",region="sound"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterReplicationLags
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: critical}
            exp_annotations: {summary: A secondary region lacks changes of its primary.}
  - interval: 1m
    input_series:
      - {series: 'muster_replication_differences{instance="a",region="sick"}', values: 1x20}
      - {series: 'muster_replication_differences{instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterRegionsDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: {region: sick, severity: warning}
            exp_annotations: {summary: A secondary region differs from its primary. See muster status.}
  - interval: 1m
    input_series:
      - {series: 'muster_state_diverged{instance="a",region="sick"}', values: 1x20}
      - {series: 'muster_state_diverged{instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterStateDiverged
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: critical}
            exp_annotations: {summary: A server's state differs from the majority's. Replace its data directory.}
  - interval: 1m
    input_series:
      - {series: 'muster_state_comparisons_total{outcome="no_majority",instance="a",region="sick"}', values: 0+1x20}
      - {series: 'muster_state_comparisons_total{outcome="no_majority",instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterStatesDisagree
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, outcome: no_majority, severity: critical}
            exp_annotations: {summary: "The servers' states differ, and no majority shares one."}
  - interval: 1m
    input_series:
      - {series: 'muster_storage_repairs_total{instance="a",region="sick"}', values: 0x10 1x10}
      - {series: 'muster_storage_repairs_total{instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterDiskDamage
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, region: sick, severity: warning}
            exp_annotations: {summary: A server has repaired a damaged file. Check its disk.}
  - interval: 1m
    input_series:
      - {series: 'muster_failure_tolerance{instance="a",region="sick"}', values: 0x20}
      - {series: 'muster_unhealthy_servers{instance="a",region="sick"}', values: 1x20}
      - {series: 'muster_failure_tolerance{instance="a",region="sound"}', values: 1x20}
      - {series: 'muster_unhealthy_servers{instance="a",region="sound"}', values: 1x20}
      - {series: 'muster_failure_tolerance{instance="a",region="lone"}', values: 0x20}
      - {series: 'muster_unhealthy_servers{instance="a",region="lone"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterNoFailureTolerance
        eval_time: 20m
        exp_alerts:
          - exp_labels: {region: sick, severity: critical}
            exp_annotations: {summary: The cluster survives no further failure of a server. See muster status.}
  - interval: 1m
    input_series:
      - {series: 'muster_silent_nodes_held{instance="a",region="sick"}', values: 40x20}
      - {series: 'muster_silent_nodes_held{instance="a",region="sound"}', values: 0x20}
    alert_rule_test:
      - alertname: MusterMassSilence
        eval_time: 20m
        exp_alerts:
          - exp_labels: {region: sick, severity: critical}
            exp_annotations: {summary: "Many nodes fell silent at once, and are kept ready for now. Check the network around the servers."}
  - interval: 1m
    input_series:
      - {series: 'muster_service_instances{instance="a",service="db",status="passing"}', values: 0x20}
      - {series: 'muster_service_instances{instance="a",service="db",status="warning"}', values: 0x20}
      - {series: 'muster_service_instances{instance="a",service="db",status="critical"}', values: 2x20}
      - {series: 'muster_service_instances{instance="a",service="web",status="passing"}', values: 0x20}
      - {series: 'muster_service_instances{instance="a",service="web",status="warning"}', values: 1x20}
    alert_rule_test:
      - alertname: MusterServiceDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: db, severity: critical}
            exp_annotations: {summary: Every instance of a service is critical. See muster service checks.}
