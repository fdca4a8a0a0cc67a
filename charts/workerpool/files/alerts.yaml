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
