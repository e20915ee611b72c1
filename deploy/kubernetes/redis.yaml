# One Redis with no disk, to try herdgate with.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  # Two at once behind the Service would split the fleet.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: redis:7-alpine
          args: [--save, "", --maxmemory, 256mb, --maxmemory-policy, volatile-lru, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: herdgate, key: redis-password}}
          readinessProbe:
            tcpSocket: {port: 6379}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports:
    - {name: redis, port: 6379}
