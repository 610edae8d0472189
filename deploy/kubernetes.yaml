# Two replicas, each on two GPUs of one node. It needs NVIDIA's device plugin, the image of deploy/Dockerfile, and:
#   kubectl create secret generic tandem --from-literal=TANDEM_API_KEY=... --from-literal=TANDEM_MODEL=owner/repo:quant
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tandem
spec:
  replicas: 2
  serviceName: tandem-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: tandem }
  template:
    metadata:
      labels: { app: tandem }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Or the Service named tandem would set TANDEM_PORT to a URL.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tandem
          image: tandem:0.1.0
          args: [serve, --log-format, json, --cache-dir, /data/conversations, --worker-metrics-host, 0.0.0.0]
          envFrom:
            - secretRef: { name: tandem }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: rank-0, containerPort: 8081 }
            - { name: rank-1, containerPort: 8082 }
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { nvidia.com/gpu: "2" }
          # An hour, since the first start downloads the model.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            failureThreshold: 360
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
          # Not /health: that is 503 during a recovery, and a restart would cut the streams that are about to go on.
          livenessProbe:
            tcpSocket: { port: http }
            periodSeconds: 30
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # Until the Service sends nothing new.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: shared-memory, emptyDir: { medium: Memory, sizeLimit: 1Gi } }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 80Gi }
---
# Names each replica, as tandem-0.tandem-replicas, for deploy/nginx.conf and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: tandem-replicas
spec:
  clusterIP: None
  selector: { app: tandem }
  ports:
    - { name: http, port: 8080 }
    - { name: rank-0, port: 8081 }
    - { name: rank-1, port: 8082 }
---
# Keeps each client's address on one replica, whose cache has its conversations.
apiVersion: v1
kind: Service
metadata:
  name: tandem
spec:
  selector: { app: tandem }
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8080 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tandem
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: tandem }
