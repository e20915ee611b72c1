apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {herdgate: sidecar}
    spec:
      initContainers:
        - name: herdgate
          image: herdgate
          imagePullPolicy: IfNotPresent
          # A native sidecar: it starts before the application and stops after it.
          restartPolicy: Always
          env:
            - {name: HERDGATE_CONFIG, value: /etc/herdgate/herdgate.yaml}
            - {name: HERDGATE_LOG_FORMAT, value: json}
            # Not 8080, which the application in the same pod may have.
            - {name: HERDGATE_LISTEN, value: "0.0.0.0:9281"}
            # Probes and scrapes come to the pod's address, so the admin API needs its token.
            - {name: HERDGATE_ADMIN_LISTEN, value: "0.0.0.0:9280"}
            - name: HERDGATE_TOKEN
              valueFrom: {secretKeyRef: {name: herdgate, key: token}}
            - name: HERDGATE_REDIS
              valueFrom: {secretKeyRef: {name: herdgate, key: redis-url}}
          ports:
            - {name: herdgate, containerPort: 9281}
            - {name: herdgate-admin, containerPort: 9280}
          # None of these needs the application or Redis.
          startupProbe:
            httpGet: {path: /readyz, port: 9280}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: 9280}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 9280}
            timeoutSeconds: 3
          # Memory is 1.5 times memory.max_size, plus 192 MiB. The CPU limit sets the number of threads.
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {cpu: "1", memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # No subPath: such a mount never sees a change.
            - {name: herdgate, mountPath: /etc/herdgate, readOnly: true}
      volumes:
        - name: herdgate
          configMap: {name: herdgate}
