apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {herdgate: sidecar}
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      # The pause below, the application's own stop, and then up to 25 s for herdgate to drain.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: python:3-alpine
          command: [python3, /example/app.py, "0.0.0.0:3000"]
          readinessProbe:
            httpGet: {path: /healthz, port: 3000}
          # Requests keep arriving until every proxy has heard that the pod is going.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: app, mountPath: /example, readOnly: true}
      volumes:
        - name: app
          configMap: {name: app}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
  labels: {herdgate: sidecar}
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: 3000}
