{{- /* The operator makes a pool's HTTPRoute with its own rights, which the pool's author may not have. */ -}}
{{- if ne (toString .Values.rbac.checkRoutes) "false" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "workerpool.clusterName" . }}-routes
  labels:
    {{- include "workerpool.labels" . | nindent 4 }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "workerpool.clusterName" . }}-routes
  labels:
    {{- include "workerpool.labels" . | nindent 4 }}
spec:
  policyName: {{ include "workerpool.clusterName" . }}-routes
  validationActions: [Deny]
  {{- with .Values.namespaces }}
  matchResources:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
  {{- end }}
{{- end }}
