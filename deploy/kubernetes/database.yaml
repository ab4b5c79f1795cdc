# One active instance and one standby. The secret `shop` holds DATABASE_URL, BROKERS and
# WAYBILL_ADMIN_TOKEN.
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data:
  pipeline.yaml: |
    name: shop
    source:
      postgres:
        url: ${DATABASE_URL}
        tables: [public.orders]
    sink:
      kafka:
        brokers: ["${BROKERS}"]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: shop}
      containers:
        - name: waybill
          image: waybill   # as built from the Dockerfile
          args: [run, /etc/waybill/pipeline.yaml, --admin, "0.0.0.0:9400", --log-format, json]
          envFrom:
            - secretRef: {name: shop}
          ports:
            - {name: admin, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pipeline, mountPath: /etc/waybill}
            - {name: spill, mountPath: /tmp}
      volumes:
        - name: pipeline
          configMap: {name: shop}
        - name: spill
          emptyDir: {}
