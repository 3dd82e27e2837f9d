{{- if include "joiner.admissionPolicy" . }}
{{- $leases := concat (list (include "joiner.leaderLease" .) "joiner-no-pool" "joiner-prices") ((.Values.admissionPolicy).leases | default list) }}
{{- $metadata := include "joiner.metadata" (dict "root" . "namespace" "") -}}
# RBAC grants a verb on a whole resource. This narrows Joiner's writes to the names and fields that its job needs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [karpenter.sh, karpenter.k8s.aws]
        apiVersions: ["*"]
        resources: [nodepools, ec2nodeclasses]
        operations: [UPDATE]
      - apiGroups: [autoscaling.x-k8s.io, scheduling.k8s.io]
        apiVersions: ["*"]
        resources: [provisioningrequests, podgroups]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: joiner
      expression: {{ printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace (include "joiner.serviceAccount" .) | quote }}
  variables:
    - name: target
      expression: "request.resource.resource + (has(request.subResource) && request.subResource != '' ? '/' + request.subResource : '')"
    - name: name
      expression: "oldObject == null ? object.metadata.name : oldObject.metadata.name"
    # A write to a status can change these as well.
    - name: keepsMetadata
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
  validations:
    - message: Joiner may write only its own Leases
      reason: Forbidden
      expression: >-
        variables.target != 'leases' || variables.name in {{ toJson $leases }} ||
        variables.name.startsWith('joiner-member-') || variables.name.startsWith('joiner-pool-')
    - message: Joiner may not change a spec
      reason: Forbidden
      expression: >-
        !(variables.target in ['nodepools', 'ec2nodeclasses', 'pods', 'provisioningrequests', 'podgroups']) ||
        object.spec == oldObject.spec
    - message: Joiner may only nominate a node for a pod
      reason: Forbidden
      expression: >-
        variables.target != 'pods/status' || (variables.keepsMetadata &&
        ['phase', 'conditions', 'podIP', 'podIPs', 'hostIP', 'hostIPs', 'containerStatuses'].all(field,
        dyn(object.status)[?field] == dyn(oldObject.status)[?field]))
    - message: Joiner may only close a draining Node to pods
      reason: Forbidden
      expression: >-
        variables.target != 'nodes/status' || (variables.keepsMetadata &&
        object.spec.?taints.orValue([]).exists(taint, taint.key == 'karpenter.sh/disrupted') &&
        ['conditions', 'addresses', 'capacity', 'daemonEndpoints', 'volumesInUse', 'volumesAttached'].all(field,
        dyn(object.status)[?field] == dyn(oldObject.status)[?field]))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ include "joiner.fullname" . | quote }}
  validationActions: [Deny]
{{- end }}
