# Each worker keeps its tally on a volume of its own, so the ceilings hold for each of them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tillwatch-worker
spec:
  replicas: 2
  serviceName: tillwatch-worker
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: tally}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
  selector:
    matchLabels: {app: tillwatch, role: worker}
  template:
    metadata:
      labels: {app: tillwatch, role: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tillwatch, role: worker}
      volumes:
        - {name: scratch, emptyDir: {}}
      initContainers:
        # Several at once take turns.
        - name: migrate
          image: tillwatch
          args: [migrate]
          envFrom: &settings
            - configMapRef: {name: tillwatch}
            - secretRef: {name: tillwatch}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: tillwatch
          args: [worker, --monitoring-port=9464]
          envFrom: *settings
          env:
            # No other role gets it.
            - name: TILLWATCH_SIGNING_KEY
              valueFrom:
                secretKeyRef: {name: tillwatch-signing, key: TILLWATCH_SIGNING_KEY}
          securityContext: *confined
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: tally, mountPath: /data/tally}
          ports:
            - {name: monitoring, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: monitoring}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: monitoring}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: monitoring}
            periodSeconds: 5
            timeoutSeconds: 4
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
