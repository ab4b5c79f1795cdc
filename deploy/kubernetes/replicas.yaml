# Replicas that share a Kafka source's partitions. They form a StatefulSet, because each replica
# must keep its id across restarts. The secret `copy` holds BROKERS and WAYBILL_ADMIN_TOKEN.
#
# An HTTP source runs the same way: pass `--listen 0.0.0.0`, and add port 8443 to the Service.
apiVersion: v1
kind: ConfigMap
metadata: {name: copy}
data:
  pipeline.yaml: |
    name: copy
    source:
      kafka:
        brokers: ["${BROKERS}"]
        topics: [orders]
        start: beginning
    sink:
      kafka:
        brokers: ["${BROKERS}"]
        topic: orders-copy
---
apiVersion: v1
kind: Service
metadata: {name: copy}
spec:
  clusterIP: None
  selector: {app: copy}
  ports:
    - {name: admin, port: 9400}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: copy}
spec:
  serviceName: copy
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: copy}
  template:
    metadata:
      labels: {app: copy}
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: copy}
      containers:
        - name: waybill
          image: waybill   # as built from the Dockerfile
          args: [run, /etc/waybill/pipeline.yaml, --admin, "0.0.0.0:9400", --log-format, json,
                 --instance, $(POD)]
          envFrom:
            - secretRef: {name: copy}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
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
          configMap: {name: copy}
        - name: spill
          emptyDir: {}
