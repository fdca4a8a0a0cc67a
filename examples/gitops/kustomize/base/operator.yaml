# Written by render.sh.
---
# Source: workerpool/templates/disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: workerpool
  namespace: "workerpool-system"
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: workerpool
      app.kubernetes.io/instance: "workerpool"

---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: workerpool
  namespace: "workerpool-system"
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-pool
rules:
  - apiGroups: [workerpool.dev]
    resources: [workerpools]
    verbs: [get, list, watch]
  - apiGroups: [workerpool.dev]
    resources: [workerpools/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, services, configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    # A Role allows this for its own namespace alone.
    resources: [pods/log, namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [delete]
---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-cluster
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
# Source: workerpool/templates/user-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: workerpool-workerpool-system-view
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [workerpool.dev]
    resources: [workerpools, workerpools/status, workerpools/scale]
    verbs: [get, list, watch]
---
# Source: workerpool/templates/user-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: workerpool-workerpool-system-edit
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [workerpool.dev]
    resources: [workerpools]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [workerpool.dev]
    resources: [workerpools/scale]
    verbs: [update, patch]

---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-pool
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: workerpool-workerpool-system-pool
subjects:
  - kind: ServiceAccount
    name: workerpool
    namespace: "workerpool-system"
---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: workerpool-workerpool-system-cluster
subjects:
  - kind: ServiceAccount
    name: workerpool
    namespace: "workerpool-system"

---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-election
  namespace: workerpool-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [workerpool]
    verbs: [get, update]
---
# Source: workerpool/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: workerpool
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/version: 0.2.0
  name: workerpool-workerpool-system-election
  namespace: workerpool-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workerpool-workerpool-system-election
subjects:
  - kind: ServiceAccount
    name: workerpool
    namespace: "workerpool-system"
---
# Source: workerpool/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: workerpool
  namespace: "workerpool-system"
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
      protocol: TCP

---
# Source: workerpool/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: workerpool
  namespace: "workerpool-system"
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: workerpool
      app.kubernetes.io/instance: "workerpool"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: workerpool
        app.kubernetes.io/name: workerpool
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: workerpool
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "workerpool:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --leader-elect
            - --metrics-port=8080
            - --log-level=info
            - --log-format=json
            - --port-range=20000-21999
            - --weights-cache-directory=/var/lib/workerpool
            - --weights-cache-size=500Gi
          ports:
            - name: metrics
              containerPort: 8080
              protocol: TCP
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: workerpool
              app.kubernetes.io/instance: "workerpool"

---
# Source: workerpool/templates/route-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: workerpool-workerpool-system-routes
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  # The defaults are written out, or a GitOps tool would find a difference.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [workerpool.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [workerpools]
        scope: "*"
  matchConditions:
    - name: has-a-route
      expression: has(object.spec) && has(object.spec.endpoint) && has(object.spec.endpoint.gateway)
  variables:
    - name: had
      expression: oldObject != null && has(oldObject.spec) && has(oldObject.spec.endpoint)
    # These are all the fields that the HTTPRoute is made of.
    - name: untouched
      expression: >-
        variables.had
        && object.spec.endpoint.?gateway == oldObject.spec.endpoint.?gateway
        && object.spec.endpoint.?host == oldObject.spec.endpoint.?host
        && object.spec.endpoint.?serviceName == oldObject.spec.endpoint.?serviceName
        && object.spec.endpoint.?annotations.orValue({}) == oldObject.spec.endpoint.?annotations.orValue({})
  validations:
    - expression: >-
        variables.untouched
        || authorizer.group('gateway.networking.k8s.io').resource('httproutes')
        .namespace(request.namespace).check('create').allowed()
      reason: Forbidden
      message: >-
        spec.endpoint.gateway: this would create or change an HTTPRoute, and you may not create
        httproutes.gateway.networking.k8s.io in this namespace; ask for that right, or leave the endpoint's gateway,
        host, serviceName and annotations as they are
---
# Source: workerpool/templates/route-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: workerpool-workerpool-system-routes
  labels:
    app.kubernetes.io/name: workerpool
    app.kubernetes.io/instance: "workerpool"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: workerpool-workerpool-system-routes
  validationActions: [Deny]
