apiVersion: apps/v1
kind: Deployment
metadata:
  name: tillwatch-web
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: tillwatch, role: web}
  template:
    metadata:
      labels: {app: tillwatch, role: web}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tillwatch, role: web}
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
        - name: web
          image: tillwatch
          args: [web]
          envFrom: *settings
          securityContext: *confined
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
          ports:
            - {name: http, containerPort: 8000}
            - {name: monitoring, containerPort: 9464}
          startupProbe:
            httpGet: {path: /livez, port: http}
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
---
apiVersion: v1
kind: Service
metadata:
  name: tillwatch-web
spec:
  selector: {app: tillwatch, role: web}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tillwatch-web
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tillwatch, role: web}
