{{- /*
The API server evaluates these itself, so they hold while our pods are down. Each has match conditions that keep it away
from everybody else's requests. Objects are read through dyn(), since one expression serves several kinds.

The API server converts a pod once for a policy's conditions, and three times more if they match. So the policies that
every GPU pod meets match only what they may deny: see `./dev bench scale throughput`.
*/}}
{{- define "gpuslice.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ . }}
spec:
  failurePolicy: Fail
{{- end }}

{{- /* CEL: the maps `new` and `old` differ only under keys `k` for which `free` holds. */}}
{{- define "gpuslice.sameBut" -}}
({{ .new }}.all(k, {{ .free }} || (k in {{ .old }} && {{ .new }}[k] == {{ .old }}[k])) && {{ .old }}.all(k, {{ .free }} || k in {{ .new }}))
{{- end }}

{{- /* CEL: the same for a map that is a field of the object, and may be missing. */}}
{{- define "gpuslice.changesOnly" -}}
{{- $path := .in | replace "." ".?" }}
{{- include "gpuslice.sameBut" (dict "new" (printf "dyn(object).?%s.orValue({})" $path) "old" (printf "dyn(oldObject).?%s.orValue({})" $path) "free" .free) }}
{{- end }}

{{- $account := printf "system:serviceaccount:%s:gpuslice-" .Release.Namespace }}
{{- $record := "metadata.?annotations[?'gpuslice.io/allocation']" }}
{{- $bookkeeping := "'managedFields', 'resourceVersion', 'generation'" }}
{{- $extended := "(k.contains('/') && k != 'gpuslice.io/slot')" }}
{{ include "gpuslice.policy" "gpuslice-records" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - name: changes-a-record
      expression: >-
        object.{{ $record }} !=
        (oldObject == null ? optional.none() : oldObject.{{ $record }})
    - name: is-not-the-scheduler
      expression: request.userInfo.username != '{{ $account }}scheduler'
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        metadata.annotations[gpuslice.io/allocation]: only the gpuslice scheduler adds, changes or removes this; leave it
        as it is, or out of a new pod. To change a running container's amounts, use gpuslice resize
---
# A pod that took slots without passing our scheduler would get no GPU, but kubelet would fail others for want of them.
{{ include "gpuslice.policy" "gpuslice-slots" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  {{- $containers := "(dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))" }}
  {{- $slots := "c.?resources.?limits[?'gpuslice.io/slot']" }}
  matchConditions:
    - name: takes-slots
      expression: {{ $containers }}.exists(c, {{ $slots }}.hasValue())
    - name: is-not-as-the-webhook-leaves-it
      expression: >-
        object.spec.?schedulerName.orValue('') != 'gpuslice' || object.spec.?nodeName.orValue('') != '' ||
        {{ $containers }}.exists(c, {{ $slots }}.orValue('1') != '1')
  validations:
    - expression: "false"
      reason: Forbidden
      message: >-
        resources.limits[gpuslice.io/slot]: gpuslice sets this itself, on the pods that it places; remove it, and leave
        spec.schedulerName out
---
# What the owner of a GPU pod could otherwise do to it later.
{{ include "gpuslice.policy" "gpuslice-edits" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  {{- $mayWriteStatus := "['patch', 'update'].exists(verb, authorizer.group('').resource('pods').subresource('status').check(verb).allowed())" }}
  {{- $rightPhase := printf "(object.?status.?phase == oldObject.?status.?phase || %s)" $mayWriteStatus }}
  matchConditions:
    # One condition, since each is evaluated whatever the others say, and only GPU pods should cost an authorization.
    - name: a-user-changes-annotations-or-phase-of-a-gpu-pod
      expression: >-
        object.spec.?schedulerName.orValue('') == 'gpuslice' && {{ $containers }}.exists(c, {{ $slots }}.hasValue()) &&
        request.userInfo.username != '{{ $account }}scheduler' && !('system:nodes' in request.userInfo.?groups.orValue([])) &&
        (object.metadata.?annotations != oldObject.metadata.?annotations || !{{ $rightPhase }})
  variables:
    - name: bytes
      expression: >-
        [dyn(object), dyn(oldObject)].map(o, o.metadata.?annotations.orValue({})).map(notes,
          notes.map(k, size(k) + size(bytes(string(notes[k])))).sum())
  validations:
    # A Binding's annotations are not checked, and a pod that ends up past Kubernetes' limit cannot even be evicted.
    - expression: variables.bytes[0] <= 196608 || variables.bytes[0] <= variables.bytes[1]
      reason: Forbidden
      message: "metadata.annotations: a GPU pod's may take 192 KiB, which leaves room for the scheduler's; remove some"
    # A pod that is said to have finished is charged nothing, though it still runs.
    - expression: {{ quote $rightPhase }}
      reason: Forbidden
      message: "status.phase: a GPU pod's is for its node to say, and rights in one namespace do not cover it"
---
# The scheduler charges a pod for what its GpuPod holds, so rights in one namespace must not be enough to write one.
{{ include "gpuslice.policy" "gpuslice-reports" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuslice.io], apiVersions: ["*"], resources: [gpupods], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-not-an-agent
      expression: request.userInfo.username != '{{ $account }}agent'
  validations:
    - expression: >-
        authorizer.group('gpuslice.io').resource('gpupods')
        .check(request.operation == 'DELETE' ? 'delete' : 'patch').allowed()
      reason: Forbidden
      message: a GpuPod is its node's report, and rights in one namespace do not cover writing it; it goes with its pod
---
{{ include "gpuslice.policy" "gpuslice-agent" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [gpuslice.io], apiVersions: ["*"], resources: [gpunodes, gpupods], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status, events], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == '{{ $account }}agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - {name: kind, expression: request.resource.resource}
    - {name: versions, expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"}
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: an agent's token must name its node, as the token of a pod does
    - expression: >-
        !(variables.kind in ['gpunodes', 'nodes']) || object.metadata.name == variables.node
      reason: Forbidden
      message: an agent writes only for its own node
    - expression: >-
        variables.kind != 'leases' || variables.versions.all(o, o.metadata.name == 'agent.' + variables.node) &&
        (object == null || dyn(object).?spec.?holderIdentity.orValue('') == variables.node)
      reason: Forbidden
      message: an agent writes only the Lease of its own node
    # One that has lost its owner is never collected, and would stand in the way of the next pod of that name.
    - expression: >-
        variables.kind != 'gpupods' ||
        (object == null || dyn(object).?status.?node.orValue('') == variables.node) &&
        (oldObject == null || dyn(oldObject).?status.?node.orValue('') == variables.node ||
          !has(oldObject.metadata.ownerReferences))
      reason: Forbidden
      message: an agent writes only the GpuPods of its own node
    - expression: >-
        variables.kind != 'events' || variables.versions.all(o, o.involvedObject.kind == 'Pod' ?
          o.?source.?host.orValue('') == variables.node :
          o.involvedObject.kind in ['Node', 'GpuNode'] && o.involvedObject.name == variables.node)
      reason: Forbidden
      message: an agent's Events are about its own node, or about a pod and signed with its own node
    - expression: >-
        variables.kind != 'nodes' ||
        {{ include "gpuslice.changesOnly" (dict "in" "metadata.annotations" "free" "false") }}
      reason: Forbidden
      message: an agent changes no annotation of a node
---
# The right to patch nodes/status covers a node's labels, addresses and conditions too.
{{ include "gpuslice.policy" "gpuslice-node-status" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent-or-compat
      expression: request.userInfo.username in ['{{ $account }}agent', '{{ $account }}compat']
  validations:
    - expression: >-
        {{ include "gpuslice.changesOnly" (dict "in" "metadata" "free" (printf "k in ['annotations', %s]" $bookkeeping)) }} &&
        {{ include "gpuslice.changesOnly" (dict "in" "metadata.annotations" "free" "k.startsWith('hami.io/node-') || k in ['KubeDevice/DeviceInfo', 'gpuslice.io/compat', 'gpuslice.io/published']") }} &&
        {{ include "gpuslice.changesOnly" (dict "in" "status" "free" "k in ['capacity', 'allocatable']") }} &&
        {{ include "gpuslice.changesOnly" (dict "in" "status.capacity" "free" $extended) }} &&
        {{ include "gpuslice.changesOnly" (dict "in" "status.allocatable" "free" $extended) }}
      reason: Forbidden
      message: gpuslice changes only a node's extended resources, and the older GPU systems' annotations
---
# RBAC knows no fields. With these rights whole, the scheduler could swap any pod's image, or have Secrets sent to itself.
{{ include "gpuslice.policy" "gpuslice-scheduler" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-scheduler
      expression: request.userInfo.username == '{{ $account }}scheduler'
  variables:
    - {name: kind, expression: request.resource.resource}
  validations:
    - expression: >-
        variables.kind != 'pods' || dyn(object).spec == dyn(oldObject).spec &&
        {{ include "gpuslice.changesOnly" (dict "in" "metadata" "free" (printf "k in ['annotations', %s]" $bookkeeping)) }}
      reason: Forbidden
      message: the gpuslice scheduler changes only a pod's annotations
    - expression: >-
        variables.kind != 'leases' || request.namespace == '{{ .Release.Namespace }}' && object.metadata.name == 'gpuslice'
      reason: Forbidden
      message: the gpuslice scheduler writes only its own Lease
    - expression: >-
        variables.kind != 'mutatingwebhookconfigurations' ||
        dyn(object).?webhooks.orValue([]).map(w, w.name) == dyn(oldObject).?webhooks.orValue([]).map(w, w.name) &&
        dyn(object).?webhooks.orValue([]).all(w, dyn(oldObject).webhooks.all(was, w.name != was.name ||
          {{ include "gpuslice.sameBut" (dict "new" "w" "old" "was" "free" "k == 'clientConfig'") }} &&
          {{ include "gpuslice.sameBut" (dict "new" "w.clientConfig" "old" "was.clientConfig" "free" "k == 'caBundle'") }}))
      reason: Forbidden
      message: the gpuslice webhook changes only the caBundle of its configuration
