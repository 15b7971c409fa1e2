# One Deployment for each network: copy this file, and replace "base" throughout.
# One of its pods leads, and the other stands by.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tillwatch-watch-base
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: tillwatch, role: watch, network: base}
  template:
    metadata:
      labels: {app: tillwatch, role: watch, network: base}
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
            matchLabels: {app: tillwatch, role: watch, network: base}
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
        - name: watch
          image: tillwatch
          args: [watch, base, --monitoring-port=9464]
          envFrom: *settings
          securityContext: *confined
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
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
