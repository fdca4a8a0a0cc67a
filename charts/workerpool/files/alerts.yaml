# A plain Prometheus rule file. The chart wraps it in a PrometheusRule.
groups:
  - name: workerpool
    rules:
      - alert: WorkerPoolOperatorDown
        expr: absent(workerpool_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the operator leads
          description: Pools keep serving, but lost pods are not replaced and edits wait. Read the operator's logs.
      - alert: WorkerPoolStalled
        expr: max by (namespace, pool, reason) (workerpool_condition{type="Stalled"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} is stalled: {{ $labels.reason }}"
          description: "For the cause and the fix: kubectl workerpool status -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolGroupDown
        # A large model takes half an hour to load, so only a group that was up lately counts. A pool that is Ready
        # can spare the group: it is a canary, or the engines or the empty routers of a model that sleeps.
        expr: |
          max by (namespace, pool, group) (workerpool_cells{state="ready"}) == 0
          and sum by (namespace, pool, group) (workerpool_cells{state=~"starting|failed|missing"}) > 0
          and max by (namespace, pool, group) (max_over_time(workerpool_cells{state="ready"}[6h])) > 0
          unless on (namespace, pool) workerpool_condition{type="Ready"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.pool }} has no ready cell"
          description: "For the cause: kubectl workerpool status -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolNotWaking
        expr: |
          max by (namespace, pool, group) (workerpool_autoscaling_cells) > 0
          and max by (namespace, pool, group) (workerpool_cells{state="ready"}) == 0
          and on (namespace, pool) workerpool_condition{type="Ready"} == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} of {{ $labels.namespace }}/{{ $labels.pool }} is wanted and has no ready cell"
          description: "For the cause: kubectl workerpool status -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolNoRoom
        expr: max by (namespace, pool) (workerpool_condition{type="Scaling", reason="NoRoom"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has more demand than there is room for"
          description: Add nodes or quota, or lower autoscale.max. The pool's Scaling condition names the group.
      - alert: WorkerPoolCellsRestarting
        expr: sum by (namespace, pool, group) (increase(workerpool_cell_restarts_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Cells of {{ $labels.group }} in {{ $labels.namespace }}/{{ $labels.pool }} keep restarting"
          description: The cause is in the group's lastFailure, in the pool's status.
      - alert: WorkerPoolReconcileFailing
        # Retries back off, so the window is wide, and the wait is longer so that one burst does not fire it.
        expr: sum by (namespace, pool) (increase(workerpool_reconcile_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The operator keeps failing on {{ $labels.namespace }}/{{ $labels.pool }}"
          description: Read the leader's logs.
      - alert: WorkerPoolPortsRunningOut
        expr: max by (node) (workerpool_ports_free / (workerpool_ports_free + workerpool_ports_held)) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Less than a tenth of the port range is free on {{ $labels.node }}"
          description: Add to the chart's portRanges. That restarts no worker.
      - alert: WorkerPoolPortsQuarantined
        # A node's counter first appears at 1, which increase() does not see as a rise.
        expr: |
          sum by (node) (
            increase(workerpool_quarantines_total[1h]) > 0
            or (workerpool_quarantines_total > 0 unless workerpool_quarantines_total offset 1h)
          )
        labels: {severity: info}
        annotations:
          summary: "A process outside Kubernetes listens in the port range on {{ $labels.node }}"
          description: Workers have moved to other blocks. The pool's events name the port.
  - name: workerpool-endpoints
    rules:
      - alert: WorkerPoolRequestsFailing
        # A stream that fails after its first byte has the status 200. A client's own mistakes and limits do not count.
        expr: |
          sum by (namespace, pool, model) (rate(workerpool_endpoint_requests_total{code=~"5.."}[5m]))
            / sum by (namespace, pool, model) (rate(workerpool_endpoint_requests_total{code!~"4.."}[5m])) > 0.05
          or
          sum by (namespace, pool, model) (rate(workerpool_endpoint_errors_total{reason=~"engine_error|reply_cut"}[5m]))
            / sum by (namespace, pool, model) (rate(workerpool_endpoint_requests_total{code!~"4.."}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} in {{ $labels.namespace }}/{{ $labels.pool }} fail"
          description: "For each request's error: kubectl workerpool logs -n {{ $labels.namespace }} {{ $labels.pool }} endpoint"
      - alert: WorkerPoolRequestsHeld
        # The wait is longer than a usual wake from sleep.
        expr: sum by (namespace, pool, model) (max_over_time(workerpool_endpoint_requests_held[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Requests for {{ $labels.model }} in {{ $labels.namespace }}/{{ $labels.pool }} find no ready engine"
          description: "For the cause: kubectl workerpool status -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolRequestsQueued
        # The mean wait is the queue's length over the rate of requests. Unlike the histogram of waits, that counts
        # those which did not wait, and shows a queue that none leaves.
        expr: |
          sum by (namespace, pool, model, key) (avg_over_time(workerpool_endpoint_requests_queued[5m])) > 0
          unless
          sum by (namespace, pool, model, key) (avg_over_time(workerpool_endpoint_requests_queued[5m]))
            <= 5 * sum by (namespace, pool, model, key) (rate(workerpool_endpoint_requests_total{code!="429"}[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.model }} in {{ $labels.namespace }}/{{ $labels.pool }} wait over 5 s for room"
          description: "Add engines, or limit a client. For the load: kubectl workerpool top -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolFirstTokenSlow
        # The engines' own time, without the waits that the two alerts above report.
        expr: |
          histogram_quantile(
            0.95,
            sum by (namespace, pool, model, le) (rate(workerpool_endpoint_engine_time_to_first_token_seconds_bucket[5m]))
          ) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The engines of {{ $labels.model }} in {{ $labels.namespace }}/{{ $labels.pool }} are slow to begin"
          description: "For each engine's time: kubectl workerpool top -n {{ $labels.namespace }} {{ $labels.pool }}"
      - alert: WorkerPoolReplicasApart
        expr: max by (namespace, pool) (workerpool_endpoint_replicas_found - workerpool_endpoint_replicas_heard) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The endpoint's replicas in {{ $labels.namespace }}/{{ $labels.pool }} do not hear each other"
          description: Clients' limits and the choice of engines are less exact. Let the replicas reach each other on port 8001.
