# Apart from the kustomization, since only a cluster with the Prometheus Operator knows this kind.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: herdgate
spec:
  selector:
    matchLabels: {herdgate: sidecar}
  podMetricsEndpoints:
    - {port: herdgate-admin, path: /metrics, interval: 15s}
