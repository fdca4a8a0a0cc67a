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
    workerpool.dev/record: '{"start":20000,"count":19,"ports":{"http":20000,"internal":20001,"nixl":20017},"role":"prefill","servedName":"qwen","drainSeconds":120,"loadMetrics":["vllm:num_requests_running","vllm:num_requests_waiting"]}'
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
    - '20000'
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
      value: '20001'
    - name: VLLM_NIXL_SIDE_CHANNEL_PORT
      value: '20017'
    ports:
    - name: http
      containerPort: 20000
      hostPort: 20000
    - containerPort: 20001
      hostPort: 20001
    - containerPort: 20002
      hostPort: 20002
    - containerPort: 20003
      hostPort: 20003
    - containerPort: 20004
      hostPort: 20004
    - containerPort: 20005
      hostPort: 20005
    - containerPort: 20006
      hostPort: 20006
    - containerPort: 20007
      hostPort: 20007
    - containerPort: 20008
      hostPort: 20008
    - containerPort: 20009
      hostPort: 20009
    - containerPort: 20010
      hostPort: 20010
    - containerPort: 20011
      hostPort: 20011
    - containerPort: 20012
      hostPort: 20012
    - containerPort: 20013
      hostPort: 20013
    - containerPort: 20014
      hostPort: 20014
    - containerPort: 20015
      hostPort: 20015
    - containerPort: 20016
      hostPort: 20016
    - containerPort: 20017
      hostPort: 20017
    - containerPort: 20018
      hostPort: 20018
    resources:
      limits:
        nvidia.com/gpu: '2'
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /health
        port: 20000
      periodSeconds: 1
      failureThreshold: 3600
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /health
        port: 20000
      periodSeconds: 2
      failureThreshold: 5
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /health
        port: 20000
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
    - 20000-20018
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
    workerpool.dev/record: '{"start":20038,"count":21,"ports":{"http":20038,"internal":20039,"nixl":20055},"role":"decode","servedName":"qwen","drainSeconds":120,"loadMetrics":["vllm:num_requests_running","vllm:num_requests_waiting"]}'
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
    - '20038'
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
      value: '20039'
    - name: VLLM_NIXL_SIDE_CHANNEL_PORT
      value: '20055'
    ports:
    - name: http
      containerPort: 20038
      hostPort: 20038
    - containerPort: 20039
      hostPort: 20039
    - containerPort: 20040
      hostPort: 20040
    - containerPort: 20041
      hostPort: 20041
    - containerPort: 20042
      hostPort: 20042
    - containerPort: 20043
      hostPort: 20043
    - containerPort: 20044
      hostPort: 20044
    - containerPort: 20045
      hostPort: 20045
    - containerPort: 20046
      hostPort: 20046
    - containerPort: 20047
      hostPort: 20047
    - containerPort: 20048
      hostPort: 20048
    - containerPort: 20049
      hostPort: 20049
    - containerPort: 20050
      hostPort: 20050
    - containerPort: 20051
      hostPort: 20051
    - containerPort: 20052
      hostPort: 20052
    - containerPort: 20053
      hostPort: 20053
    - containerPort: 20054
      hostPort: 20054
    - containerPort: 20055
      hostPort: 20055
    - containerPort: 20056
      hostPort: 20056
    - containerPort: 20057
      hostPort: 20057
    - containerPort: 20058
      hostPort: 20058
    resources:
      limits:
        nvidia.com/gpu: '4'
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /health
        port: 20038
      periodSeconds: 1
      failureThreshold: 3600
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /health
        port: 20038
      periodSeconds: 2
      failureThreshold: 5
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /health
        port: 20038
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
    - 20038-20058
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
    workerpool.dev/record: '{"start":20059,"count":2,"ports":{"http":20059,"metrics":20060},"drainSeconds":120,"admin":"static","upstreams":["http://split-qwen-prefill-0-0:20000","http://split-qwen-prefill-1-0:20019","http://split-qwen-decode-0-0:20038"]}'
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
    - '20059'
    - --prometheus-port
    - '20060'
    - --prometheus-host
    - 0.0.0.0
    - --policy
    - round_robin
    - --prefill
    - http://split-qwen-prefill-0-0:20000
    - --prefill
    - http://split-qwen-prefill-1-0:20019
    - --decode
    - http://split-qwen-decode-0-0:20038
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
      containerPort: 20059
      hostPort: 20059
    - name: metrics
      containerPort: 20060
      hostPort: 20060
    volumeMounts:
    - name: shared-memory
      mountPath: /dev/shm
    startupProbe:
      httpGet:
        path: /liveness
        port: 20059
      periodSeconds: 1
      failureThreshold: 300
      timeoutSeconds: 5
    readinessProbe:
      httpGet:
        path: /readiness
        port: 20059
      periodSeconds: 1
      failureThreshold: 2
      timeoutSeconds: 5
    livenessProbe:
      httpGet:
        path: /liveness
        port: 20059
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
    - 20059-20060
    resources: {}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities:
        drop:
        - ALL
    terminationMessagePolicy: FallbackToLogsOnError
