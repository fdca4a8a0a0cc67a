---
apiVersion: v1
kind: Service
metadata:
  name: split-qwen
  namespace: ml
  labels:
    workerpool.dev/pool: split
  annotations:
    workerpool.dev/spec-hash: 17cf1ed04a
spec:
  selector:
    workerpool.dev/pool: split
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
  name: split-qwen-prefill
  namespace: ml
  labels:
    workerpool.dev/pool: split
  annotations:
    workerpool.dev/spec-hash: 41bdee1f44
spec:
  selector:
    matchLabels:
      workerpool.dev/pool: split
      workerpool.dev/group: qwen-prefill
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: split-qwen-decode
  namespace: ml
  labels:
    workerpool.dev/pool: split
  annotations:
    workerpool.dev/spec-hash: 3ccc9f9027
spec:
  selector:
    matchLabels:
      workerpool.dev/pool: split
      workerpool.dev/group: qwen-decode
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: split-qwen-router
  namespace: ml
  labels:
    workerpool.dev/pool: split
  annotations:
    workerpool.dev/spec-hash: c8b26d374d
spec:
  selector:
    matchLabels:
      workerpool.dev/pool: split
      workerpool.dev/group: qwen-router
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
---
apiVersion: v1
kind: Pod
metadata:
  name: split-qwen-prefill-0-0
  namespace: ml
  labels:
    workerpool.dev/pool: split
    workerpool.dev/group: qwen-prefill
    workerpool.dev/cell: '0'
    workerpool.dev/worker: '0'
    workerpool.dev/component: engine
    workerpool.dev/revision: 1310dcd58d
    workerpool.dev/cell-id: split-qwen-prefill-0-8c8576
    workerpool.dev/model: qwen
    workerpool.dev/generation: 25b73a719d
    workerpool.dev/serving: 'true'
  annotations:
    workerpool.dev/record: '{"start":21100,"count":19,"ports":{"http":21100,"internal":21101,"nixl":21117},"role":"prefill","servedName":"qwen","drainSeconds":120,"loadMetrics":["vllm:num_requests_running","vllm:num_requests_waiting"]}'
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
  - maxSkew: 4
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        workerpool.dev/pool: split
        workerpool.dev/group: qwen-prefill
  containers:
  - name: worker
    image: vllm/vllm-openai:v0.32.0
    command:
    - vllm
    - serve
    args:
    - Qwen/Qwen3-32B
    - --served-model-name
    - qwen
    - --host
    - 0.0.0.0
    - --port
    - '21100'
    - --tensor-parallel-size
    - '2'
    - --kv-transfer-config
    - '{"kv_connector": "NixlConnector", "kv_role": "kv_producer"}'
    - --shutdown-timeout
    - '120'
    - --enable-server-load-tracking
    - --enable-log-requests
    - --max-model-len
    - '32768'
    env:
    - name: WORKERPOOL_HOST
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    - name: VLLM_HOST_IP
      value: $(WORKERPOOL_HOST)
    - name: VLLM_NIXL_SIDE_CHANNEL_HOST
      value: $(WORKERPOOL_HOST)
    - name: VLLM_PORT
      value: '21101'
    - name: VLLM_NIXL_SIDE_CHANNEL_PORT
      value: '21117'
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
    - containerPort: 21117
      hostPort: 21117
    - containerPort: 21118
      hostPort: 21118
    resources:
      limits:
        nvidia.com/gpu: '2'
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
    securityContext:
      capabilities:
        add:
        - IPC_LOCK
  initContainers:
  - name: preflight
    image: example/workerpool:1
    command:
    - workerpool
    - preflight
    - 21100-21118
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Pod
metadata:
  name: split-qwen-decode-0-0
  namespace: ml
  labels:
    workerpool.dev/pool: split
    workerpool.dev/group: qwen-decode
    workerpool.dev/cell: '0'
    workerpool.dev/worker: '0'
    workerpool.dev/component: engine
    workerpool.dev/revision: f755a7c556
    workerpool.dev/cell-id: split-qwen-decode-0-9e0fbf
    workerpool.dev/model: qwen
    workerpool.dev/generation: 25b73a719d
    workerpool.dev/serving: 'true'
  annotations:
    workerpool.dev/record: '{"start":21138,"count":21,"ports":{"http":21138,"internal":21139,"nixl":21155},"role":"decode","servedName":"qwen","drainSeconds":120,"loadMetrics":["vllm:num_requests_running","vllm:num_requests_waiting"]}'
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
  - maxSkew: 2
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        workerpool.dev/pool: split
        workerpool.dev/group: qwen-decode
  containers:
  - name: worker
    image: vllm/vllm-openai:v0.32.0
    command:
    - vllm
    - serve
    args:
    - Qwen/Qwen3-32B
    - --served-model-name
    - qwen
    - --host
    - 0.0.0.0
    - --port
    - '21138'
    - --tensor-parallel-size
    - '4'
    - --kv-transfer-config
    - '{"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}'
    - --shutdown-timeout
    - '120'
    - --enable-server-load-tracking
    - --enable-log-requests
    - --max-model-len
    - '32768'
    env:
    - name: WORKERPOOL_HOST
      valueFrom:
        fieldRef:
          fieldPath: status.podIP
    - name: VLLM_HOST_IP
      value: $(WORKERPOOL_HOST)
    - name: VLLM_NIXL_SIDE_CHANNEL_HOST
      value: $(WORKERPOOL_HOST)
    - name: VLLM_PORT
      value: '21139'
    - name: VLLM_NIXL_SIDE_CHANNEL_PORT
      value: '21155'
    ports:
    - name: http
      containerPort: 21138
      hostPort: 21138
    - containerPort: 21139
      hostPort: 21139
    - containerPort: 21140
      hostPort: 21140
    - containerPort: 21141
      hostPort: 21141
    - containerPort: 21142
      hostPort: 21142
    - containerPort: 21143
      hostPort: 21143
    - containerPort: 21144
      hostPort: 21144
    - containerPort: 21145
      hostPort: 21145
    - containerPort: 21146
      hostPort: 21146
    - containerPort: 21147
      hostPort: 21147
    - containerPort: 21148
      hostPort: 21148
    - containerPort: 21149
      hostPort: 21149
    - containerPort: 21150
      hostPort: 21150
    - containerPort: 21151
      hostPort: 21151
    - containerPort: 21152
      hostPort: 21152
    - containerPort: 21153
      hostPort: 21153
    - containerPort: 21154
      hostPort: 21154
    - containerPort: 21155
      hostPort: 21155
    - containerPort: 21156
      hostPort: 21156
    - containerPort: 21157
      hostPort: 21157
    - containerPort: 21158
      hostPort: 21158
    resources:
      limits:
        nvidia.com/gpu: '4'
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /health
        port: 21138
      periodSeconds: 1
      failureThreshold: 3600
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /health
        port: 21138
      periodSeconds: 2
      failureThreshold: 5
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /health
        port: 21138
      periodSeconds: 10
      failureThreshold: 18
      timeoutSeconds: 10
    lifecycle:
      preStop:
        sleep:
          seconds: 5
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      capabilities:
        add:
        - IPC_LOCK
  initContainers:
  - name: preflight
    image: example/workerpool:1
    command:
    - workerpool
    - preflight
    - 21138-21158
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: v1
kind: Pod
metadata:
  name: split-qwen-router-0-0
  namespace: ml
  labels:
    workerpool.dev/pool: split
    workerpool.dev/group: qwen-router
    workerpool.dev/cell: '0'
    workerpool.dev/worker: '0'
    workerpool.dev/component: router
    workerpool.dev/revision: 8fae31ad3a
    workerpool.dev/cell-id: split-qwen-router-0-e41954
    workerpool.dev/model: qwen
    workerpool.dev/generation: 25b73a719d
    workerpool.dev/serving: 'true'
  annotations:
    workerpool.dev/record: '{"start":21159,"count":2,"ports":{"http":21159,"metrics":21160},"drainSeconds":120,"admin":"static","upstreams":["http://split-qwen-prefill-0-0:21100","http://split-qwen-prefill-1-0:21119","http://split-qwen-decode-0-0:21138"]}'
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
        workerpool.dev/pool: split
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
    - '21159'
    - --prometheus-port
    - '21160'
    - --prometheus-host
    - 0.0.0.0
    - --policy
    - round_robin
    - --prefill
    - http://split-qwen-prefill-0-0:21100
    - --prefill
    - http://split-qwen-prefill-1-0:21119
    - --decode
    - http://split-qwen-decode-0-0:21138
    - --vllm-pd-disaggregation
    - --kv-connector
    - nixl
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
    ports:
    - name: http
      containerPort: 21159
      hostPort: 21159
    - name: metrics
      containerPort: 21160
      hostPort: 21160
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /liveness
        port: 21159
      periodSeconds: 1
      failureThreshold: 300
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /readiness
        port: 21159
      periodSeconds: 1
      failureThreshold: 2
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /liveness
        port: 21159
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
    - 21159-21160
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
