# Alerts for muster's servers. They expect one job named muster for each cluster, or a `region` label.
groups:
  - name: muster
    rules:
      - alert: MusterServerDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: A server does not answer.}
      - alert: MusterNoLeader
        expr: muster_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: A server knows no leader.}
      - alert: MusterNoFailureTolerance
        # A cluster of one or two servers has none even in good health.
        expr: min without (instance) (muster_failure_tolerance == 0 and muster_unhealthy_servers > 0)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The cluster survives no further failure of a server. See muster status.}
      - alert: MusterFrequentElections
        expr: increase(muster_elections_total[15m]) > 5
        labels: {severity: warning}
        annotations: {summary: The leader keeps changing. Look at the network and the disks.}
      - alert: MusterServerLags
        expr: muster_lag_entries > 10000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A server is far behind the others.}
      - alert: MusterStateDiverged
        expr: muster_state_diverged == 1
        labels: {severity: critical}
        annotations: {summary: A server's state differs from the majority's. Replace its data directory.}
      - alert: MusterStatesDisagree
        expr: increase(muster_state_comparisons_total{outcome="no_majority"}[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The servers' states differ, and no majority shares one."}
      - alert: MusterDiskDamage
        expr: increase(muster_storage_repairs_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: A server has repaired a damaged file. Check its disk.}
      - alert: MusterSlowDisk
        expr: histogram_quantile(0.99, rate(muster_log_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Syncing the log takes over 100 ms.}
      - alert: MusterRequestsFail
        expr: |
          sum without (operation, outcome) (rate(muster_requests_total{outcome=~"internal|not_applied|outcome_unknown|over_limit"}[5m]))
            / sum without (operation, outcome) (rate(muster_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: Over 5% of requests fail through no fault of their own.}
      - alert: MusterNodesDown
        expr: max without (instance) (muster_nodes_down) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Nodes that are not drained are down.}
      - alert: MusterMassSilence
        expr: max without (instance) (muster_silent_nodes_held) > 0
        labels: {severity: critical}
        annotations: {summary: "Many nodes fell silent at once, and are kept ready for now. Check the network around the servers."}
      - alert: MusterPoolNearlyFull
        expr: min without (instance) (muster_pool_numbers_left / muster_pool_numbers) < 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A pool is fenced or has under a tenth of its numbers left.}
      - alert: MusterCertificateExpires
        expr: muster_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations: {summary: A certificate expires within 30 days.}
      - alert: MusterNoRecentBackup
        # A server forgets its last backup when it restarts.
        expr: time() - max without (instance) (max_over_time(muster_last_backup_timestamp_seconds[2d])) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: No backup was saved in two days.}
      - alert: MusterReplicationLags
        expr: muster_replication_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations: {summary: A secondary region lacks changes of its primary.}
      - alert: MusterRegionsDiffer
        expr: max without (instance) (muster_replication_differences) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: A secondary region differs from its primary. See muster status.}
      - alert: MusterServiceDown
        expr: sum without (status) (max without (instance) (muster_service_instances{status!="critical"})) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Every instance of a service is critical. See muster service checks.}
