apiVersion: apps/v1
kind: Deployment
metadata:
  name: adsight
spec:
  selector:
    matchLabels: {app: adsight}
  # Longer than the start-up probe waits.
  progressDeadlineSeconds: 1800
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: adsight}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: adsight
          image: adsight:cpu
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # Threads and decoders are counted from the CPU limit. Memory includes /dev/shm.
          # `compact` stays within 2.25 GB on two cores. Each further core adds 400 MB for decoding, and its own graphs.
          resources:
            limits: {cpu: "2", memory: 3Gi}
          # The first start compiles the graphs, or builds the engines.
          startupProbe:
            grpc: {port: 8001}
            periodSeconds: 5
            failureThreshold: 240
          readinessProbe:
            grpc: {port: 8001}
            periodSeconds: 5
            timeoutSeconds: 5
          # Overload alone should not restart a replica, so it takes two minutes without an answer.
          livenessProbe:
            exec: {command: [/opt/adsight/deploy/probe.sh]}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          # Connections last 30 s. By the end of this, every client has looked the Service up again and left.
          lifecycle:
            preStop:
              exec: {command: [sleep, "60"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
        - {name: tmp, emptyDir: {}}
        # With a ReadWriteMany claim here, new pods skip the build.
        - {name: cache, emptyDir: {}}
---
# Headless, so that a client sees every replica. A ClusterIP would pin its one connection to one of them.
apiVersion: v1
kind: Service
metadata:
  name: adsight
spec:
  clusterIP: None
  selector: {app: adsight}
  ports:
    - {name: http, port: 8000, appProtocol: http}
    - {name: grpc, port: 8001, appProtocol: grpc}
    - {name: metrics, port: 8002}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: adsight
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: adsight}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        # From prometheus-adapter.yaml.
        metric: {name: adsight_queue_milliseconds}
        target: {type: AverageValue, averageValue: "50"}
  behavior:
    # Queue time explodes near saturation, and would otherwise ask for every replica at once.
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 120}]
    scaleDown:
      stabilizationWindowSeconds: 600
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adsight
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: adsight}
---
# Pods of this cluster may call in, and the server may call nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: adsight
spec:
  podSelector:
    matchLabels: {app: adsight}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{namespaceSelector: {}}]
      ports: [{port: 8000}, {port: 8001}, {port: 8002}]
