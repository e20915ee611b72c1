apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: herdgate
    files: [herdgate.yaml]
    # Under a fixed name a change is reloaded in place, and the cache stays warm.
    options: {disableNameSuffixHash: true}
  - name: app
    files: [app.py]
