# promtool test rules alerts.test.yml
# Each test has a series that must fire, beside a healthy one that must not.
rule_files: [alerts.yml]

tests:
  - name: a node is down
    interval: 1m
    input_series:
      - {series: 'up{job="shop/herdgate", instance="a"}', values: 1 0x5}
      - {series: 'up{job="shop/herdgate", instance="restarted"}', values: 1 1 0 1 1}
      - {series: 'up{job="other", instance="c"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: HerdgateNodeDown}
      - eval_time: 4m
        alertname: HerdgateNodeDown
        exp_alerts:
          - exp_labels: {severity: warning, job: shop/herdgate, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: clients get errors or refusals
    interval: 1m
    input_series:
      - {series: 'herdgate_requests_total{job="herdgate", route="bad", result="error"}', values: 0+10x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="bad", result="rejected"}', values: 0+50x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="bad", result="miss"}', values: 0+40x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="good", result="error"}', values: 0+1x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="good", result="rejected"}', values: 0+9x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="good", result="miss"}', values: 0+90x20}
      - {series: 'herdgate_requests_total{job="herdgate", route="idle", result="error"}', values: 0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: HerdgateClientsGetErrors
        exp_alerts:
          - exp_labels: {severity: critical, job: herdgate, route: bad}
            exp_annotations: {summary: 10% of requests on bad get a failure of the origin.}
      - eval_time: 15m
        alertname: HerdgateRejectingRequests
        exp_alerts:
          - exp_labels: {severity: warning, job: herdgate, route: bad}
            exp_annotations: {summary: 50% of requests on bad are turned away. The rejections metric says why.}

  - name: the origin fails
    interval: 1m
    input_series:
      - {series: 'herdgate_origin_failures_total{job="herdgate", route="bad"}', values: 0+5x20}
      - {series: 'herdgate_origin_requests_total{job="herdgate", route="bad"}', values: 0+10x20}
      - {series: 'herdgate_origin_failures_total{job="herdgate", route="good"}', values: 0+1x20}
      - {series: 'herdgate_origin_requests_total{job="herdgate", route="good"}', values: 0+10x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: HerdgateOriginFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: herdgate, route: bad}
            exp_annotations: {summary: 50% of origin requests on bad fail. Stale entries may be hiding it.}

  - name: nobody listens to a database
    interval: 1m
    input_series:
      - {series: 'herdgate_database_listening{job="herdgate", instance="a", database="deaf"}', values: 0x5}
      - {series: 'herdgate_database_listening{job="herdgate", instance="a", database="heard"}', values: 0x5}
      - {series: 'herdgate_database_listening{job="herdgate", instance="b", database="heard"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: HerdgateNotListening
        exp_alerts:
          - exp_labels: {severity: warning, job: herdgate, database: deaf}
            exp_annotations: {summary: "No node hears the notifications of deaf, so its changes purge nothing."}

  - name: a node is cut off and has a bad config
    interval: 1m
    input_series:
      - {series: 'herdgate_redis_up{instance="a"}', values: 0x5}
      - {series: 'herdgate_redis_up{instance="failover"}', values: 1 1 1 0 1}
      - {series: 'herdgate_redis_up{instance="b"}', values: 1x5}
      - {series: 'herdgate_redis_masters_down{instance="a"}', values: 3x5}
      - {series: 'herdgate_redis_masters_down{instance="b"}', values: 1x5}
      - {series: 'herdgate_config_ok{instance="a"}', values: 0x5}
      - {series: 'herdgate_config_ok{instance="b"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: HerdgateRedisDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is cut off from Redis: it fetches for itself and hears of no purges."}
      - eval_time: 3m
        alertname: HerdgateRedisMasterDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b cannot use 1 of the Cluster's masters, and fetches their entries for itself."}
      - eval_time: 3m
        alertname: HerdgateConfigBad
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a refused its config file, and would not survive a restart."}

  - name: background work is late
    interval: 1m
    input_series:
      - {series: 'herdgate_queue_age_seconds{job="herdgate", queue="fleet"}', values: 120x20}
      - {series: 'herdgate_queue_age_seconds{job="herdgate", queue="node"}', values: 2x20}
      - {series: 'herdgate_purge_lag_seconds_bucket{job="slow", le="1"}', values: 0+1x20}
      - {series: 'herdgate_purge_lag_seconds_bucket{job="slow", le="2.5"}', values: 0+10x20}
      - {series: 'herdgate_purge_lag_seconds_bucket{job="slow", le="+Inf"}', values: 0+10x20}
      - {series: 'herdgate_purge_lag_seconds_bucket{job="quick", le="1"}', values: 0+10x20}
      - {series: 'herdgate_purge_lag_seconds_bucket{job="quick", le="+Inf"}', values: 0+10x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: HerdgateRefreshesLate
        exp_alerts:
          - exp_labels: {severity: warning, job: herdgate, queue: fleet}
            exp_annotations: {summary: Refreshes in the fleet queue are 2m 0s late.}
      - eval_time: 15m
        alertname: HerdgatePurgesSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations: {summary: Purges take over a second to reach every node.}
