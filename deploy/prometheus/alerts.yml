groups:
  - name: herdgate
    rules:
      - alert: HerdgateNodeDown
        expr: up{job=~".*herdgate.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: HerdgateClientsGetErrors
        expr: |
          sum by (job, route) (rate(herdgate_requests_total{result="error"}[5m]))
            / sum by (job, route) (rate(herdgate_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests on {{ $labels.route }} get a failure of the origin."

      - alert: HerdgateOriginFailing
        expr: |
          sum by (job, route) (rate(herdgate_origin_failures_total[5m]))
            / sum by (job, route) (rate(herdgate_origin_requests_total[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of origin requests on {{ $labels.route }} fail. Stale entries may be hiding it."

      - alert: HerdgateRejectingRequests
        expr: |
          sum by (job, route) (rate(herdgate_requests_total{result="rejected"}[5m]))
            / sum by (job, route) (rate(herdgate_requests_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests on {{ $labels.route }} are turned away. The rejections metric says why."

      - alert: HerdgateRedisDown
        expr: herdgate_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is cut off from Redis: it fetches for itself and hears of no purges."

      - alert: HerdgateRedisMasterDown
        expr: herdgate_redis_masters_down > 0 and herdgate_redis_up == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $value }} of the Cluster's masters, and fetches their entries for itself."

      - alert: HerdgateNotListening
        expr: sum by (job, database) (herdgate_database_listening) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "No node hears the notifications of {{ $labels.database }}, so its changes purge nothing."

      - alert: HerdgateConfigBad
        expr: herdgate_config_ok == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its config file, and would not survive a restart."

      - alert: HerdgateRefreshesLate
        expr: max by (job, queue) (herdgate_queue_age_seconds) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Refreshes in the {{ $labels.queue }} queue are {{ $value | humanizeDuration }} late."

      - alert: HerdgatePurgesSlow
        expr: histogram_quantile(0.9, sum by (job, le) (rate(herdgate_purge_lag_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Purges take over a second to reach every node."
