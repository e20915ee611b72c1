# Adds herdgate to each Deployment labelled `herdgate: sidecar`, and sends the first port of each
# Service with that label through it. Needs a ConfigMap and a Secret, both named herdgate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, labelSelector: herdgate=sidecar}
    path: deployment.yaml
  - target: {kind: Service, labelSelector: herdgate=sidecar}
    patch: |
      - {op: add, path: /spec/ports/0/targetPort, value: 9281}
