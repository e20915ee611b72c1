# A slow application with the sidecar, and a Redis to try it with: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../example, app.yaml, redis.yaml]
components: [sidecar]
