---
apiVersion: v1
kind: Service
metadata:
  name: dense-qwen
  namespace: ml
  labels:
    workerpool.dev/pool: dense
  annotations:
    workerpool.dev/spec-hash: c6eda6dc19
spec:
  selector:
    workerpool.dev/pool: dense
    workerpool.dev/model: qwen
    workerpool.dev/component: router
    workerpool.dev/worker: '0'
    workerpool.dev/serving: 'true'
  ports:
  - name: http
    port: 8000
    targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dense-qwen-engine
  namespace: ml
  labels:
    workerpool.dev/pool: dense
  annotations:
    workerpool.dev/spec-hash: df1f3e0cc5
spec:
  selector:
    matchLabels:
      workerpool.dev/pool: dense
      workerpool.dev/group: qwen-engine
  minAvailable: 6
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dense-qwen-router
  namespace: ml
  labels:
    workerpool.dev/pool: dense
  annotations:
    workerpool.dev/spec-hash: 384e8409d2
spec:
  selector:
    matchLabels:
      workerpool.dev/pool: dense
      workerpool.dev/group: qwen-router
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: v1
kind: Pod
metadata:
  name: dense-qwen-engine-0-0
  namespace: ml
  labels:
    workerpool.dev/pool: dense
    workerpool.dev/group: qwen-engine
    workerpool.dev/cell: '0'
    workerpool.dev/worker: '0'
    workerpool.dev/component: engine
    workerpool.dev/revision: 711e213ba6
    workerpool.dev/cell-id: dense-qwen-engine-0-5b7809
    workerpool.dev/model: qwen
    workerpool.dev/serving: 'true'
  annotations:
    workerpool.dev/record: '{"start":21100,"count":17,"ports":{"http":21100,"internal":21101},"servedName":"qwen","drainSeconds":120,"loadMetrics":["vllm:num_requests_running","vllm:num_requests_waiting"]}'
    workerpool.dev/hash-version: '1'
spec:
  restartPolicy: Always
  enableServiceLinks: false
  volumes:
  - name: shared-memory
    emptyDir:
      medium: Memory
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  terminationGracePeriodSeconds: 135
  topologySpreadConstraints:
  - maxSkew: 8
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        workerpool.dev/pool: dense
        workerpool.dev/group: qwen-engine
  containers:
  - name: worker
    image: vllm/vllm-openai-rocm:v0.32.0
    command:
    - vllm
    - serve
    args:
    - Qwen/Qwen3-8B
    - --served-model-name
    - qwen
    - --host
    - 0.0.0.0
    - --port
    - '21100'
    - --tensor-parallel-size
    - '1'
    - --shutdown-timeout
    - '120'
    - --enable-server-load-tracking
    - --enable-log-requests
    env:
    - name: WORKERPOOL_HOST
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    - name: VLLM_HOST_IP
      value: $(WORKERPOOL_HOST)
    - name: VLLM_PORT
      value: '21101'
    ports:
    - name: http
      containerPort: 21100
      hostPort: 21100
    - containerPort: 21101
      hostPort: 21101
    - containerPort: 21102
      hostPort: 21102
    - containerPort: 21103
      hostPort: 21103
    - containerPort: 21104
      hostPort: 21104
    - containerPort: 21105
      hostPort: 21105
    - containerPort: 21106
      hostPort: 21106
    - containerPort: 21107
      hostPort: 21107
    - containerPort: 21108
      hostPort: 21108
    - containerPort: 21109
      hostPort: 21109
    - containerPort: 21110
      hostPort: 21110
    - containerPort: 21111
      hostPort: 21111
    - containerPort: 21112
      hostPort: 21112
    - containerPort: 21113
      hostPort: 21113
    - containerPort: 21114
      hostPort: 21114
    - containerPort: 21115
      hostPort: 21115
    - containerPort: 21116
      hostPort: 21116
    resources:
      requests:
        cpu: '8'
        memory: 64Gi
      limits:
        amd.com/gpu: '1'
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /health
        port: 21100
      periodSeconds: 1
      failureThreshold: 3600
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /health
        port: 21100
      periodSeconds: 2
      failureThreshold: 5
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /health
        port: 21100
      periodSeconds: 10
      failureThreshold: 18
      timeoutSeconds: 10
    lifecycle:
      preStop:
        sleep:
          seconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
  initContainers:
  - name: preflight
    image: example/workerpool:1
    command:
    - workerpool
    - preflight
    - 21100-21116
    resources:
      requests:
        cpu: '8'
        memory: 64Gi
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
  tolerations:
  - key: amd.com/gpu
    operator: Exists
    effect: NoSchedule
---
apiVersion: v1
kind: Pod
metadata:
  name: dense-qwen-router-0-0
  namespace: ml
  labels:
    workerpool.dev/pool: dense
    workerpool.dev/group: qwen-router
    workerpool.dev/cell: '0'
    workerpool.dev/worker: '0'
    workerpool.dev/component: router
    workerpool.dev/revision: e68bec35a2
    workerpool.dev/cell-id: dense-qwen-router-0-e41954
    workerpool.dev/model: qwen
    workerpool.dev/serving: 'true'
  annotations:
    workerpool.dev/record: '{"start":21236,"count":2,"ports":{"http":21236,"metrics":21237},"drainSeconds":120,"admin":"vllm"}'
    workerpool.dev/hash-version: '1'
    karpenter.sh/do-not-disrupt: 'true'
spec:
  restartPolicy: Always
  enableServiceLinks: false
  volumes:
  - name: shared-memory
    emptyDir:
      medium: Memory
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  terminationGracePeriodSeconds: 135
  topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        workerpool.dev/pool: dense
        workerpool.dev/group: qwen-router
  containers:
  - name: worker
    image: vllm/vllm-router:v0.1.17
    command:
    - vllm-router
    args:
    - --host
    - 0.0.0.0
    - --port
    - '21236'
    - --prometheus-port
    - '21237'
    - --prometheus-host
    - 0.0.0.0
    - --policy
    - power_of_two
    - --service-discovery
    - --selector
    - workerpool.dev/discovered=never
    - --disable-circuit-breaker
    - --retry-max-retries
    - '3'
    - --retry-initial-backoff-ms
    - '1000'
    - --retry-backoff-multiplier
    - '9'
    - --health-check-interval-secs
    - '2'
    - --request-timeout-secs
    - '604800'
    - --balance-abs-threshold
    - '2'
    - --balance-rel-threshold
    - '1.25'
    - --worker-startup-check-interval
    - '1'
    env:
    - name: WORKERPOOL_HOST
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    - name: KUBECONFIG
      value: /dev/null
    - name: KUBERNETES_SERVICE_PORT
      value: none
    ports:
    - name: http
      containerPort: 21236
      hostPort: 21236
    - name: metrics
      containerPort: 21237
      hostPort: 21237
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /liveness
        port: 21236
      periodSeconds: 1
      failureThreshold: 300
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /readiness
        port: 21236
      periodSeconds: 1
      failureThreshold: 2
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /liveness
        port: 21236
      periodSeconds: 10
      failureThreshold: 6
      timeoutSeconds: 5
    lifecycle:
      preStop:
        sleep:
          seconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
  initContainers:
  - name: preflight
    image: example/workerpool:1
    command:
    - workerpool
    - preflight
    - 21236-21237
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
